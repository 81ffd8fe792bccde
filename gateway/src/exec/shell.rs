//! Starts the shell for a command, on pipes or on a terminal.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use napbox_shared::is_program;
use napbox_shared::protocol::{Settings, Shell};
use tempfile::TempPath;
use tokio::net::unix::pipe;

use super::output_file::OutputFiles;
use super::pipes::OutputPipes;
use super::terminal;
use crate::paths;
use crate::process::{self, ProcessTree, Program, Spawned};

/// Linux takes no argument or variable over 128 KiB, so a longer command goes through a file.
const MAX_ARGUMENT_BYTES: usize = 127 << 10;
/// Runs the command in the variable `__C`, which its programs do not inherit.
const RUN_VARIABLE: &str = r#"__c=$__C; unset __C; eval " $__c""#;

pub struct Started {
    pub tree: ProcessTree,
    pub stdin: Option<pipe::Sender>,
    pub output: OutputPipes,
    /// The master of its terminal.
    pub terminal: Option<OwnedFd>,
    pub script: Option<TempPath>,
}

pub fn start(settings: &Settings, shell: &Shell, ends: Option<[OwnedFd; 2]>, files: &OutputFiles) -> Result<Started> {
    let cwd = paths::working_folder(settings, shell.cwd.as_deref())?;
    let mut env = settings.env_with(&shell.env);
    if shell.tty && env.get("TERM").is_none_or(|kind| kind == "dumb") {
        env.insert("TERM".into(), "xterm-256color".into());
    }
    let (argv, script) = invocation(&shell.command, &mut env, &cwd, files)?;
    let program = Program { argv, env: &env, cwd: &cwd, pipe_stdin: shell.background || shell.stdin.is_some() };
    let error_context = || format!("cannot start the shell in {}", cwd.display());
    if let Some(ends) = ends {
        let (tree, master) = terminal::spawn(ends, program).with_context(error_context)?;
        let stdin = Some(pipe::Sender::from_owned_fd_unchecked(master.try_clone()?)?);
        let output = OutputPipes::new(pipe::Receiver::from_owned_fd_unchecked(master.try_clone()?)?, None);
        return Ok(Started { tree, stdin, output, terminal: Some(master), script });
    }
    let Spawned { tree, stdin, stdout, stderr } = process::spawn(&program).with_context(error_context)?;
    Ok(Started { tree, stdin, output: OutputPipes::new(stdout, Some(stderr)), terminal: None, script })
}

/// The words that make the shell run `command`, and the file that a long one is in. It may add to `env`.
pub fn invocation(
    command: &str,
    env: &mut BTreeMap<String, String>,
    cwd: &Path,
    files: &OutputFiles,
) -> Result<(Vec<OsString>, Option<TempPath>)> {
    ensure!(
        !command.contains('\0'),
        "the command holds a NUL character, which no shell takes; write it as printf '\\0'"
    );
    let mut argv = vec![find_shell(env, cwd)?];
    let script = (command.len() > MAX_ARGUMENT_BYTES).then(|| write_script(files, command));
    let script = script.transpose().context("cannot put this long command in a file")?;
    match &script {
        Some(script) => argv.push(script.into()),
        // The shell turns into the program of a simple command. Otherwise it stays, and `pgrep -f` would match it.
        None if !command.contains(['|', '&', ';', '(', '<', '>', '`', '!', '\n']) => {
            argv.extend(["-c", "--", command].map(OsString::from));
        }
        None => {
            env.insert("__C".into(), command.into());
            argv.extend(["-c", RUN_VARIABLE].map(OsString::from));
        }
    }
    Ok((argv, script))
}

fn find_shell(env: &BTreeMap<String, String>, cwd: &Path) -> Result<OsString> {
    let is_there = |name: &&str| process::find_program(name.as_ref(), env, cwd).is_some_and(|path| is_program(&path));
    let shell = ["bash", "/bin/bash", "sh", "/bin/sh"]
        .into_iter()
        .find(is_there)
        .context("this sandbox has neither bash nor sh, so it cannot run commands; use an image with a shell")?;
    Ok(shell.into())
}

fn write_script(files: &OutputFiles, command: &str) -> std::io::Result<TempPath> {
    let mut script = files.scratch_file("command-", ".sh")?;
    script.write_all(command.as_bytes())?;
    Ok(script.into_temp_path())
}
