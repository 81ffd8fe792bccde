//! Serves the host over the link, until the link closes.

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use napbox_shared::link::{self, ByteStream, Channel, End, Link, LinkError};
use napbox_shared::protocol::{Failure, Ready, Reply, Request, Settings};
use serde::Serialize;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use crate::exec::{self, Commands};
use crate::{blocking, files, mcp, process, search};

/// What every operation shares.
struct Gateway {
    settings: Settings,
    commands: Commands,
    servers: Arc<mcp::Servers>,
    link: Link,
}

/// Serves the link on the standard streams.
pub async fn serve_link() -> anyhow::Result<ExitCode> {
    // Otherwise a command could open the link, or read servers' secrets, through /proc.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let mut stream = take_standard_streams().context("the standard streams must be pipes from napbox")?;
    blocking::release_large_buffers_promptly();
    let mut settings: Settings = link::receive_hello(&mut stream).await?;
    settings.env.insert(mcp::script::FOLDER_VARIABLE.into(), format!("{}/mcp", settings.scratch_dir));
    process::start_reaper().context("cannot supervise processes")?;
    let mut terminate = signal(SignalKind::terminate())?;

    link::send_hello(&mut stream, &Reply::Ok(Ready {})).await?;

    let (link, mut incoming) = Link::start(stream, End::Gateway);
    let (commands, servers) = (Commands::new(&settings), Arc::new(mcp::Servers::new(&settings)));
    let gateway = Arc::new(Gateway { settings, commands, servers, link });
    while let Some(channel) = tokio::select! {
        channel = incoming.recv() => channel,
        _ = terminate.recv() => None,
    } {
        let gateway = gateway.clone();
        tokio::spawn(async move { gateway.answer(channel).await });
    }
    gateway.servers.stop().await;
    // This blocks the only thread, so nothing new can start meanwhile.
    process::kill_descendants();
    Ok(ExitCode::SUCCESS)
}

impl Gateway {
    async fn answer(&self, mut channel: Channel) -> Result<(), LinkError> {
        let settings = &self.settings;
        match channel.receive::<Request>().await? {
            Request::Shell(shell) => reply(channel, self.commands.run(settings, shell)).await,
            Request::Job(request) => reply(channel, self.commands.act_on_job(request)).await,
            Request::ListJobs => channel.send(&Reply::Ok(self.commands.list_jobs())).await,
            Request::Exec(program) => exec::relay(settings, program, channel).await,
            Request::ReadFile(request) => reply(channel, files::read(settings, request)).await,
            Request::WriteFile(request) => {
                let content = channel.receive_bytes().await?.into();
                reply(channel, files::write(settings, request, content)).await
            }
            Request::EditFile(request) => reply(channel, files::edit(settings, request)).await,
            Request::Glob(request) => reply(channel, search::glob(settings, request)).await,
            Request::Grep(request) => reply(channel, search::grep(settings, request)).await,
            Request::UseServer(request) => {
                self.servers.relay(*request, channel).await;
                Ok(())
            }
            Request::ForgetServer(request) => {
                self.servers.forget(*request).await;
                channel.send(&Reply::Ok(())).await
            }
            Request::OfferTools => {
                let folder = settings.env[mcp::script::FOLDER_VARIABLE].as_ref();
                reply(channel, async { mcp::offer_tools(folder, self.servers.clone(), self.link.clone()) }).await
            }
        }
    }
}

/// Sends the outcome of `work` as the one reply. If the host drops the channel first, `work` is dropped.
async fn reply<T: Serialize>(
    mut channel: Channel,
    work: impl Future<Output = anyhow::Result<T>>,
) -> Result<(), LinkError> {
    let outcome = tokio::select! {
        biased;
        () = channel.closed() => return Ok(()),
        outcome = work => outcome,
    };
    channel.send(&outcome.map_err(|error| Failure { message: format!("{error:#}") })).await
}

/// Moves the link off descriptors 0 and 1, so that no child inherits it and no stray print corrupts it.
fn take_standard_streams() -> io::Result<impl ByteStream> {
    let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let output = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    release_standard_streams()?;
    Ok(tokio::io::join(input, output))
}

/// Puts /dev/null on descriptors 0 and 1.
pub fn release_standard_streams() -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}
