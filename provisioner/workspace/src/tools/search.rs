//! The `glob` and `grep` tools.

use anyhow::{Result, bail, ensure};
use napbox_shared::protocol::Request;
use napbox_shared::protocol::search::{self, GrepOutput, LineStyle, Scope};
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::encoding_named;
use crate::{Call, ToolOutput};

const DEFAULT_RESULTS: u64 = 250;
const MAX_CONTEXT_LINES: u64 = 1000;
const MAX_PATTERN_BYTES: usize = 64 << 10;

/// List the files that match a pattern such as src/**/*.{ts,tsx}, in path order.
#[derive(Deserialize, JsonSchema)]
pub struct Glob {
    pattern: String,
    /// Where to search; default: where commands start
    path: Option<String>,
    /// How many results; default 250, 0 for all that fit
    #[schemars(extend("aliases" = ["limit"]))]
    head_limit: Option<u64>,
    /// How many results to pass over
    offset: Option<u64>,
    /// Also the files that .gitignore names
    #[schemars(extend("aliases" = ["no_ignore"]))]
    include_ignored: Option<bool>,
}

pub async fn glob(call: Call, search: Glob) -> Result<ToolOutput> {
    search.check(&call)?;
    let sandbox = call.wake(&[&search.pattern, search.path.as_deref().unwrap_or_default()]).await?;
    let request = Request::Glob(search::Glob { scope: search.scope(&call).await, pattern: search.pattern });
    Ok(ToolOutput::text(call.during("Searching", sandbox.ask::<String>(&request)).await?))
}

/// Search files' contents for a regular expression, in ripgrep's syntax. Results are in path order.
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    #[serde(flatten)]
    search: Glob,
    /// Only these files, such as *.{ts,tsx}; ! excludes
    #[schemars(extend("aliases" = ["include"]))]
    glob: Option<String>,
    /// Only this ripgrep file type, such as py or rust
    r#type: Option<String>,
    /// Default: files_with_matches, or content if context is given
    #[schemars(extend("enum" = ["files_with_matches", "content", "count"]))]
    output_mode: Option<String>,
    /// Lines around each match; -B and -A set one side
    #[schemars(extend("aliases" = ["-C"]))]
    context: Option<u64>,
    #[serde(rename = "-B")]
    #[schemars(extend("hidden" = true))]
    before: Option<u64>,
    #[serde(rename = "-A")]
    #[schemars(extend("hidden" = true))]
    after: Option<u64>,
    #[serde(rename = "-n")]
    #[schemars(extend("hidden" = true, "aliases" = ["n"]))]
    numbered: Option<bool>,
    #[serde(default)]
    #[schemars(extend("aliases" = ["-i", "i"]))]
    case_insensitive: bool,
    /// Let a match, and the dot, span lines
    #[serde(default)]
    multiline: bool,
    /// For files that are not UTF-8, such as shift_jis
    encoding: Option<String>,
}

pub async fn grep(call: Call, arguments: Grep) -> Result<ToolOutput> {
    arguments.search.check(&call)?;
    let output = arguments.output()?;
    let Grep { search, glob, r#type, case_insensitive, multiline, encoding, .. } = arguments;
    let encoding = encoding_named(&call, encoding)?;
    let mentions = [Some(search.pattern.as_str()), search.path.as_deref(), glob.as_deref()];
    let sandbox = call.wake(&mentions.into_iter().flatten().collect::<Vec<_>>()).await?;
    let scope = search.scope(&call).await;
    let file_type = r#type.filter(|name| !name.is_empty());
    let request =
        search::Grep { pattern: search.pattern, scope, glob, file_type, case_insensitive, multiline, output, encoding };
    Ok(ToolOutput::text(call.during("Searching", sandbox.ask::<String>(&Request::Grep(request))).await?))
}

impl Glob {
    fn check(&self, Call { tool, .. }: &Call) -> Result<()> {
        ensure!(!self.pattern.is_empty(), "{tool}: `pattern` is empty; say what to look for");
        ensure!(
            self.pattern.len() <= MAX_PATTERN_BYTES,
            "{tool}: `pattern` is over the limit of {} KiB; search for a part of it",
            MAX_PATTERN_BYTES >> 10
        );
        Ok(())
    }

    /// On some backends the mounts are symlinks. Their paths are only certain once the sandbox is awake.
    async fn scope(&self, Call { workspace, .. }: &Call) -> Scope {
        let workdir = workspace.site.workdir().await;
        let config = workspace.config();
        let mounts = config.sandbox.mounts.iter();
        Scope {
            path: self.path.clone(),
            mounts: mounts.filter_map(|mount| Some(format!("{}/{}", workdir.as_ref()?, mount.name))).collect(),
            limit: self.head_limit.unwrap_or(DEFAULT_RESULTS),
            offset: self.offset.unwrap_or(0),
            include_ignored: self.include_ignored.unwrap_or(false),
        }
    }
}

impl Grep {
    fn output(&self) -> Result<GrepOutput> {
        let [before, after] = [self.before, self.after].map(|lines| lines.or(self.context).unwrap_or(0));
        ensure!(
            before.max(after) <= MAX_CONTEXT_LINES,
            "grep: `context` is over the limit of {MAX_CONTEXT_LINES} lines; use `read` for more"
        );
        let style =
            LineStyle { before: before as usize, after: after as usize, numbered: self.numbered.unwrap_or(true) };
        Ok(match self.output_mode.as_deref() {
            Some("content") => GrepOutput::Lines(style),
            None if before + after > 0 || self.numbered == Some(true) => GrepOutput::Lines(style),
            Some("files_with_matches") | None => GrepOutput::Files,
            Some("count") => GrepOutput::Counts,
            Some(other) => {
                bail!("grep: `output_mode` must be files_with_matches, content or count, not {other:?}")
            }
        })
    }
}
