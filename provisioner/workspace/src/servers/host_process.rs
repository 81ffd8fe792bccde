//! Starts servers on the host, each under a keeper, so that none outlives napbox.

use std::path::PathBuf;

use anyhow::Result;
use napbox_sandbox::backend::keeper::{Keeper, Kept, Streams};
use napbox_shared::mcp::Launch;
use napbox_shared::mcp::upstream::{Ending, Launcher, ServerProcess, inherited_environment};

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
