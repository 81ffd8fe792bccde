//! The program inside a napbox sandbox: it supervises processes, serves files and multiplexes MCP servers.
//!
//! It knows neither which backend it runs on nor what a skill is.

mod blocking;
mod exec;
mod files;
mod keep;
mod paths;
mod process;
mod search;
mod serve;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let outcome = match words.as_slice() {
        ["link"] => block_on(serve::serve_link()),
        ["keep", ..] => keep::run(&arguments[1..]),
        _ => Err(anyhow::anyhow!("usage: napbox-gateway link")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("napbox-gateway: {error:#}");
        ExitCode::FAILURE
    })
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A search or a read of a FIFO may still hold a thread, and nobody is left to want its result.
    runtime.shutdown_background();
    outcome
}
