//! The options of `napbox mcp add`, as an `mcpServers` entry.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").args(["command", "url"]).required(true).multiple(true))]
pub struct ServerFlags {
    /// The program and its arguments, after `--`; no shell reads them
    #[arg(last = true)]
    command: Vec<String>,
    /// Where to dial it
    #[arg(long)]
    url: Option<String>,
    /// A variable for the program; write '${NAME}' or '${secret:NAME}' to keep a key out of the command line
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for each request, likewise
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The folder to start the program in
    #[arg(long)]
    cwd: Option<String>,
    /// Where it runs or is dialled from [default: sandbox for a command, host for a URL alone]
    #[arg(long, value_parser = ["sandbox", "host"])]
    location: Option<String>,
    /// How to talk to it
    #[arg(long, value_parser = ["stdio", "http", "sse"])]
    transport: Option<String>,
    /// Its tools appear as PREFIX__TOOL [default: its name]
    #[arg(long)]
    prefix: Option<String>,
    /// With `deferred`, the sandbox is never woken in order to list its tools
    #[arg(long, value_parser = ["once", "deferred"])]
    discovery: Option<String>,
}

impl ServerFlags {
    pub fn into_json(self) -> Result<Value> {
        let Self { command, url, env, header, cwd, location, transport, prefix, discovery } = self;
        ensure!(url.is_some() || header.is_empty(), "--header is for a server with a --url");
        ensure!(
            !command.is_empty() || (env.is_empty() && cwd.is_none()),
            "--env and --cwd are for a server with a command"
        );
        let env = pairs(&env, '=').context("write each --env as NAME=VALUE")?;
        let headers = pairs(&header, ':').context("write each --header as 'NAME: VALUE'")?;
        Ok(json!({
            "command": (!command.is_empty()).then_some(command), "env": env, "cwd": cwd, "url": url, "headers": headers,
            "location": location, "type": transport, "prefix": prefix, "discovery": discovery,
        }))
    }
}

fn pairs(texts: &[String], separator: char) -> Option<Map<String, Value>> {
    texts.iter().map(|text| text.split_once(separator).map(|(name, value)| (name.into(), value.into()))).collect()
}
