//! What `POST …/exec` takes.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::Request;
use http::header::ACCEPT;
use napbox_workspace::Command;
use schemars::JsonSchema;
use serde::Deserialize;

use super::encoding::Encoding;
use crate::body::Body;
use crate::rest::input::{Input, Json};
use crate::rest::openapi::Operation;
use crate::rest::route::Answer;
use crate::{Failure, events};

/// Room for 64 MiB of input as base64, and the largest command.
const MAX_MIB: u64 = 96;
/// More words and variables than the kernel passes to a program.
const MAX_VALUES: usize = 250_000;

/// Give `command` or `argv`. With `Accept: text/event-stream` the answer is the events `stdout` and `stderr`, each
/// `{"data": …}`, and last `exit` or `error`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "command": "echo hello" }))]
struct Fields {
    /// For the shell.
    command: Option<String>,
    /// A program and its arguments, which no shell reads.
    argv: Option<Vec<String>>,
    /// The folder to start in; by default the project, or else the workdir.
    cwd: Option<String>,
    /// More variables, for this command alone.
    env: Option<BTreeMap<String, String>>,
    /// Its whole standard input; by default none.
    stdin: Option<String>,
    /// The same for any bytes.
    stdin_base64: Option<String>,
    /// Kill it, and all that it started, after this long. By default, or with 0, there is no limit.
    timeout_ms: Option<u64>,
    #[serde(default)]
    encoding: Encoding,
}

pub struct ExecRequest {
    pub command: Command,
    pub stdin: Vec<u8>,
    pub encoding: Encoding,
    pub wants_events: bool,
}

impl Input for ExecRequest {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_json::<Fields>(true);
    }

    async fn read(request: Request<Body>) -> Answer<Self> {
        let wants_events = accepts_only_events(&request);
        let Json(fields) = Json::<Fields, MAX_MIB, MAX_VALUES>::read(request).await?;
        let mut command = match (fields.command, fields.argv) {
            (Some(command), None) => Command::shell(command),
            (None, Some(argv)) => Command::program(argv),
            _ => return Err(Failure::invalid("give either `command`, for the shell, or `argv`, a list of words")),
        };
        command.cwd = fields.cwd;
        command.env = fields.env.unwrap_or_default();
        command.timeout = fields.timeout_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
        let stdin = match (fields.stdin, fields.stdin_base64) {
            (text, None) => text.unwrap_or_default().into_bytes(),
            (None, Some(mut encoded)) => {
                encoded.retain(|letter| !letter.is_ascii_whitespace());
                let why = "`stdin_base64` is not base64; use the standard alphabet, with + and /";
                STANDARD_PAD_INDIFFERENT.decode(encoded).map_err(|_| Failure::invalid(why))?
            }
            _ => return Err(Failure::invalid("give either `stdin` or `stdin_base64`, and not both")),
        };
        Ok(Self { command, stdin, encoding: fields.encoding, wants_events })
    }
}

fn accepts_only_events(request: &Request<Body>) -> bool {
    let lists = request.headers().get_all(ACCEPT).into_iter().map(|list| list.to_str().unwrap_or_default());
    let mut kinds = lists.flat_map(|list| list.split(',')).filter_map(|kind| kind.split(';').next()).peekable();
    kinds.peek().is_some() && kinds.all(|kind| kind.trim().eq_ignore_ascii_case(events::MEDIA_TYPE))
}
