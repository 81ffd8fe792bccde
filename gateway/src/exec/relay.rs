//! Runs a program for the host, passing on its streams as fast as each side takes them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use bytes::{Buf, Bytes};
use napbox_shared::link::{Channel, Failure, LinkError, Reply};
use napbox_shared::protocol::{Exec, FromProgram, Settings, Stream, ToProgram};
use napbox_shared::{Signal, task};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::command::KILL_GRACE;
use super::output_file::OutputFiles;
use super::pipes::OutputPipes;
use super::shell;
use crate::paths;
use crate::process::{self, ProcessTree, Program, Spawned};

pub async fn relay(
    settings: &Settings,
    exec: Exec,
    files: &OutputFiles,
    mut channel: Channel,
) -> Result<(), LinkError> {
    let mut env = settings.env_with(&exec.env);
    let prepared = paths::working_folder(settings, exec.cwd.as_deref()).and_then(|cwd| match &exec.command {
        Some(command) => Ok((shell::invocation(command, &mut env, &cwd, files)?, cwd)),
        None => Ok(((exec.argv.into_iter().map(OsString::from_vec).collect(), None), cwd)),
    });
    let ((argv, _script), cwd) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return channel.send(&Reply::<()>::Err(Failure::because(error))).await,
    };
    channel.send(&Reply::Ok(())).await?;
    let program = Program { argv, env: &env, cwd: &cwd, pipe_stdin: true };
    let Spawned { tree, stdin, stdout, stderr } = match process::spawn(&program) {
        Ok(spawned) => spawned,
        Err(error) => return fail_as_a_shell_would(&mut channel, &program, &error).await,
    };
    let mut pipes = OutputPipes::new(stdout, Some(stderr));
    let passing = pass_streams(&mut channel, &tree, stdin, &mut pipes);
    let outcome = tokio::try_join!(passing, async { Ok::<_, LinkError>(end_if_late(&tree, exec.timeout).await) });
    let (code, is_late) = match outcome {
        Ok(ended) => ended,
        Err(error) => {
            tree.end(KILL_GRACE).await;
            return Err(error);
        }
    };
    // Its children would die of SIGPIPE if nobody read on.
    task::spawn(async move { while pipes.next().await.is_some() {} });
    if is_late {
        channel.send(&FromProgram::TimedOut).await?;
    }
    channel.send(&FromProgram::Exited(code)).await?;
    // The host may still be sending input, which must not fail before it has read the exit code.
    channel.closed().await;
    Ok(())
}

/// Returns once the program has ended, and says whether `limit` ended it.
async fn end_if_late(tree: &ProcessTree, limit: Option<Duration>) -> bool {
    let Some(limit) = limit else { return false };
    let is_late = tokio::time::timeout(limit, tree.wait()).await.is_err();
    if is_late {
        tree.end(KILL_GRACE).await;
    }
    is_late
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
    pipes: &mut OutputPipes,
) -> Result<u8, LinkError> {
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
    Ok(process::exit_code(status) as u8)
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
