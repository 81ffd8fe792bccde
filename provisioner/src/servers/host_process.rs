//! Starts servers on the host, each under a keeper, so that none outlives napbox.

use std::path::PathBuf;
use std::process::ExitStatus;

use async_trait::async_trait;
use napbox_shared::mcp::Launch;
use napbox_shared::mcp::upstream::{Ending, Launcher, ProcessControl, ServerProcess, inherited_environment};

use crate::backend::keeper::{Keeper, Kept, Streams};

pub struct HostProcesses {
    pub state_dir: PathBuf,
}

impl Launcher for HostProcesses {
    fn launch(&self, launch: &Launch) -> Result<ServerProcess, Ending> {
        let keeper = Keeper::install(&self.state_dir).map_err(|error| Ending::because(format!("{error:#}")))?;
        let mut command = keeper.command(&launch.command);
        command.args(&launch.args).envs(inherited_environment()).envs(&launch.env);
        if let Some(cwd) = &launch.cwd {
            command.current_dir(cwd);
        }
        let (kept, Streams { stdin, stdout, stderr }) = Kept::spawn(&mut command).map_err(|error| {
            Ending::because(match &launch.cwd {
                Some(cwd) => format!("it cannot start in {cwd}: {error}; correct its `cwd`"),
                None => format!("it cannot be started: {error}"),
            })
        })?;
        Ok(ServerProcess {
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            control: Box::new(kept),
        })
    }
}

#[async_trait]
impl ProcessControl for Kept {
    async fn wait(&mut self) -> ExitStatus {
        Kept::wait(self).await.unwrap_or_default()
    }

    async fn terminate(&mut self) {
        self.ask_to_leave();
    }
}
