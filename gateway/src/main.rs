//! The program inside a napbox sandbox: it supervises processes, serves files and multiplexes MCP servers.
//!
//! It knows neither which backend it runs on nor what a skill is.

mod blocking;
mod exec;
mod files;
mod hold;
mod image_env;
mod keep;
mod lease;
mod listen;
mod lookalikes;
mod mcp;
mod network;
mod occupy;
mod paths;
mod process;
mod reply;
mod search;
mod serve;
mod standard_streams;
mod supervisor;
mod trees;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

const USAGE: &str = "\
Usage:
  napbox-gateway --mcp-config FILE...        serve the MCP servers of these files as one, on stdio
  napbox-gateway call [--text] TOOL [JSON]   in a sandbox: call one of its MCP tools; JSON may be - for stdin
  napbox-gateway tools                       in a sandbox: list those tools as JSON";
const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let outcome = match words.as_slice() {
        ["link"] => block_on(serve::serve_standard_streams(None)),
        ["link", "--lease", lease] => block_on(async { serve::serve_standard_streams(Some(seconds(lease)?)).await }),
        ["link", "--lease", lease, "--hold"] => block_on(async {
            let _hold = hold::connect()?;
            serve::serve_standard_streams(Some(seconds(lease)?)).await
        }),
        ["link", "--lease", lease, "--port", port, "--secret-digest", digest] => block_on(async {
            occupy::end_with_parent()?;
            listen::serve_port(port.parse()?, digest, seconds(lease)?).await
        }),
        ["occupy", lock, ..] => block_on(occupy::occupy(lock.as_ref(), &arguments[2..])),
        ["hold", timeout] => block_on(async { hold::hold(seconds(timeout)?).await }),
        ["keep", ..] => keep::run(&arguments[1..]),
        ["guard", _, _] => guard(arguments[1].as_ref(), arguments[2].as_ref()),
        ["pdf", _, first, last] => files::pdf::print_pages(arguments[1].as_ref(), first, last),
        ["terminal", _, ..] => exec::become_program_on_terminal(&arguments[1..]),
        ["call", rest @ ..] => {
            let operands: Vec<_> = rest.iter().copied().filter(|word| *word != "--text").collect();
            let text_only = operands.len() < rest.len();
            match operands[..] {
                [tool] if !tool.starts_with('-') => block_on(mcp::script::call(tool, "{}", text_only)),
                [tool, json] => block_on(mcp::script::call(tool, json, text_only)),
                _ => return refuse_usage(),
            }
        }
        ["tools"] => block_on(mcp::script::list()),
        ["--help" | "-h" | "help"] => return print(USAGE),
        ["--version" | "-V"] => return print(concat!("napbox-gateway ", env!("CARGO_PKG_VERSION"))),
        _ => match config_files(&arguments) {
            Some(files) => block_on(mcp::standalone::serve(&files)),
            None => return refuse_usage(),
        },
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("napbox-gateway: {error:#}");
        ExitCode::FAILURE
    })
}

/// On the host: checks a sandbox's protected files one last time, should napbox die before it can.
fn guard(state_dir: &Path, sandbox: &Path) -> anyhow::Result<ExitCode> {
    // A client that kills napbox's whole process group must not take this with it.
    rustix::process::setsid().ok();
    napbox_protect::recovery::keep(state_dir, sandbox, std::io::stdin().lock()).map(|()| ExitCode::SUCCESS)
}

/// The files of `--mcp-config A B`, `--mcp-config A --mcp-config B` or `--mcp-config=A`.
fn config_files(arguments: &[OsString]) -> Option<Vec<&Path>> {
    arguments.first()?.to_str().filter(|first| first.starts_with("--mcp-config"))?;
    let files = arguments.iter().filter(|word| *word != "--mcp-config").map(|word| match word.to_str() {
        Some(flag) if flag.starts_with('-') => flag.strip_prefix("--mcp-config=").map(Path::new),
        _ => Some(Path::new(word)),
    });
    files.collect::<Option<Vec<_>>>().filter(|files| !files.is_empty())
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::from_secs(text.parse()?))
}

fn print(text: &str) -> ExitCode {
    use std::io::Write;
    writeln!(std::io::stdout(), "{text}").ok();
    ExitCode::SUCCESS
}

fn refuse_usage() -> ExitCode {
    eprintln!("{USAGE}");
    USAGE_ERROR.into()
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A search or a read of a FIFO may still hold a thread, and nobody is left to want its result.
    runtime.shutdown_background();
    outcome
}
