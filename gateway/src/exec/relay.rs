//! Runs a program for `napbox exec`, passing on its streams as fast as each side takes them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use bytes::{Buf, Bytes};
use napbox_shared::Signal;
use napbox_shared::link::{Channel, Failure, LinkError, Reply};
use napbox_shared::protocol::{Exec, FromProgram, Settings, Stream, ToProgram};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::command::KILL_GRACE;
use super::pipes::OutputPipes;
use crate::paths;
use crate::process::{self, ProcessTree, Program, Spawned};

pub async fn relay(settings: &Settings, exec: Exec, mut channel: Channel) -> Result<(), LinkError> {
    let cwd = match paths::working_folder(settings, None) {
        Ok(cwd) => cwd,
        Err(error) => return channel.send(&Reply::<()>::Err(Failure::because(error))).await,
    };
    channel.send(&Reply::Ok(())).await?;
    let argv = exec.argv.into_iter().map(OsString::from_vec).collect();
    let env = settings.env_with(&exec.env);
    let program = Program { argv, env: &env, cwd: &cwd, pipe_stdin: true };
    let Spawned { tree, stdin, stdout, stderr } = match process::spawn(&program) {
        Ok(spawned) => spawned,
        Err(error) => return fail_as_a_shell_would(&mut channel, &program, &error).await,
    };
    let outcome = pass_streams(&mut channel, &tree, stdin, OutputPipes::new(stdout, Some(stderr))).await;
    if outcome.is_err() {
        tree.end(KILL_GRACE).await;
    }
    outcome
}

async fn fail_as_a_shell_would(
    channel: &mut Channel,
    program: &Program<'_>,
    error: &io::Error,
) -> Result<(), LinkError> {
    let name = program.argv.first().cloned().unwrap_or_default();
    let (code, cause) = match error.kind() {
        io::ErrorKind::NotFound => (127, "command not found in the sandbox".to_owned()),
        _ => (126, error.to_string()),
    };
    let message = format!("napbox: {}: {cause}\n", name.display());
    send_output(channel, (Stream::Stderr, message.into())).await?;
    channel.send(&FromProgram::Exited(code)).await
}

async fn pass_streams(
    channel: &mut Channel,
    tree: &ProcessTree,
    mut stdin: Option<pipe::Sender>,
    mut pipes: OutputPipes,
) -> Result<(), LinkError> {
    let mut input = Bytes::new();
    let status = loop {
        tokio::select! {
            status = tree.wait() => break status,
            Some(output) = pipes.next() => send_output(channel, output).await?,
            Some(written) = async { Some(stdin.as_mut()?.write(&input).await) }, if !input.is_empty() => {
                match written {
                    Ok(count) => input.advance(count),
                    // It wants no more, so the host is not asked for any.
                    Err(_) => stdin = None,
                }
                if input.is_empty() {
                    channel.send(&FromProgram::InputTaken).await?;
                }
            }
            message = channel.receive() => match message? {
                ToProgram::Input => input = channel.receive_bytes().await?,
                ToProgram::InputEnd => stdin = None,
                ToProgram::Close(stream) => pipes.close(stream),
                ToProgram::Signal(signal) => tree.signal(system_signal(signal)).await,
            },
        }
    };
    let mut rest = pipes.after_exit();
    while let Some(output) = rest.next().await {
        send_output(channel, output).await?;
    }
    channel.send(&FromProgram::Exited(process::exit_code(status) as u8)).await?;
    // The host may still be sending input, which must not fail before it has read the exit code.
    channel.closed().await;
    Ok(())
}

async fn send_output(channel: &mut Channel, (stream, bytes): (Stream, Vec<u8>)) -> Result<(), LinkError> {
    channel.send(&FromProgram::Output(stream)).await?;
    channel.send_bytes(bytes.into()).await
}

fn system_signal(signal: Signal) -> rustix::process::Signal {
    match signal {
        Signal::Hangup => rustix::process::Signal::HUP,
        Signal::Interrupt => rustix::process::Signal::INT,
        Signal::Terminate => rustix::process::Signal::TERM,
    }
}
