//! Serves the host over the link, until the link closes.

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use napbox_shared::link::{self, ByteStream, Channel, End, Link, LinkError};
use napbox_shared::protocol::{Ready, Reply, Request, Settings};
use tokio::net::unix::pipe;

/// What every operation shares.
struct Gateway {
    settings: Settings,
}

/// Serves the link on the standard streams.
pub async fn serve_link() -> anyhow::Result<ExitCode> {
    // Otherwise a command could open the link, or read servers' secrets, through /proc.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let mut stream =
        take_standard_streams().context("the standard streams must be pipes from napbox")?;
    let settings: Settings = link::receive_hello(&mut stream).await?;
    let gateway = Arc::new(Gateway { settings });
    link::send_hello(&mut stream, &Reply::Ok(Ready {})).await?;

    let (_link, mut incoming) = Link::start(stream, End::Gateway);
    while let Some(channel) = incoming.recv().await {
        let gateway = gateway.clone();
        tokio::spawn(async move { gateway.answer(channel).await });
    }
    Ok(ExitCode::SUCCESS)
}

impl Gateway {
    async fn answer(&self, mut channel: Channel) -> Result<(), LinkError> {
        match channel.receive::<Request>().await? {}
    }
}

/// Moves the link off descriptors 0 and 1, so that no child inherits it and no stray print corrupts it.
fn take_standard_streams() -> io::Result<impl ByteStream> {
    let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let output = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(tokio::io::join(input, output))
}
