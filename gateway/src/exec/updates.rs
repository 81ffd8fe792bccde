//! Answers a shell command, and meanwhile tells the host's timeline what it has printed.

use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use napbox_shared::link::{Channel, Failure, LinkError};
use napbox_shared::protocol::{Settings, Shell, ShellUpdate};
use tokio::time::sleep;

use super::Commands;
use crate::reply::reply;

const INTERVAL: Duration = Duration::from_secs(1);

impl Commands {
    pub async fn answer(&self, settings: &Settings, shell: Shell, mut channel: Channel) -> Result<(), LinkError> {
        let (has_updates, started, mut seen) = (shell.has_updates, OnceLock::new(), 0);
        let running = self.run(settings, shell, &started);
        if !has_updates {
            return reply(channel, running).await;
        }
        let mut running = pin!(running);
        loop {
            tokio::select! {
                biased;
                () = channel.closed() => return Ok(()),
                outcome = &mut running => {
                    return channel.send(&ShellUpdate::Ended(outcome.map_err(Failure::because))).await;
                }
                () = sleep(INTERVAL) => {}
            }
            if let Some(text) = started.get().and_then(|command| command.peek(&mut seen)) {
                channel.send(&ShellUpdate::SoFar(text)).await?;
            }
        }
    }
}
