//! Output and exit codes.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use napbox_shared::atomic::Draft;
use serde::Serialize;

/// For a flag, variable or file that is wrong. clap uses it too.
const USAGE_ERROR: u8 = 2;

pub fn failure(error: &Error) -> ExitCode {
    print_notice(format_args!("{error:#}"));
    ExitCode::FAILURE
}

pub fn usage_error(error: &Error) -> ExitCode {
    failure(error);
    USAGE_ERROR.into()
}

/// Writes a line to the standard error. With that closed, the exit code is all that can be said.
pub fn print_notice(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "napbox: {message}");
}

/// Writes to the standard output. A reader that leaves early, as `head` does, is no failure.
pub fn print(output: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to the standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

/// Renames a complete file into place, and so never writes through a link that a sandbox may have left at `path`.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let draft = Draft::beside(path)?;
    draft.file().write_all(content)?;
    draft.file().set_permissions(Permissions::from_mode(mode))?;
    draft.replace()
}
