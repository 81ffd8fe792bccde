//! `napbox gateway`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use napbox_sandbox::backend::Gateways;

use super::output::{print, write_atomically};

#[derive(clap::Args)]
#[command(after_help = examples!["napbox gateway --output ./napbox-gateway"])]
pub struct Arguments {
    /// The file to write, or - for the standard output
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The processor that is to run it, such as amd64 or arm64 [default: this machine's]
    #[arg(long, value_name = "NAME")]
    processor: Option<String>,
}

pub fn run(Arguments { output, processor }: Arguments) -> Result<()> {
    let gateways = Gateways::embedded();
    let Some(gateway) = processor.as_ref().map_or(Some(gateways.preferred()), |name| gateways.find(name)) else {
        bail!(
            "this napbox carries a gateway for {} only; run this with a napbox for the processor that you want",
            gateways.architectures()?
        );
    };
    if output == Path::new("-") {
        return print(&gateway.content);
    }
    if output.is_dir() {
        let example = output.join("napbox-gateway");
        bail!("--output names the folder {}; name a file, such as {}", output.display(), example.display());
    }
    write_program(&output, &gateway.content)
        .with_context(|| format!("cannot write the gateway to {}", output.display()))
}

/// Renames a new file into place, so that a gateway that is running can be replaced and none is ever half written.
fn write_program(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.exists() && !path.is_file() {
        return fs::write(path, content);
    }
    write_atomically(&path.canonicalize().or_else(|_| std::path::absolute(path))?, content, 0o755)
}
