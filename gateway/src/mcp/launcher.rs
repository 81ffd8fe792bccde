//! Starts MCP servers under the gateway's supervisor.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::time::Duration;

use async_trait::async_trait;
use napbox_shared::mcp::Launch;
use napbox_shared::mcp::upstream::{Ending, Launcher, ProcessControl, ServerProcess};
use napbox_shared::protocol::Settings;
use napbox_shared::task;
use rustix::process::Signal;

use crate::paths;
use crate::process::{self, ProcessTree, Program, Spawned};

/// Servers start in the same folder as commands, and with the same base environment.
pub struct Supervised {
    pub settings: Settings,
    /// Put in front of each command where no sandbox would end the servers of a killed gateway.
    pub keeper: Vec<OsString>,
}

impl Launcher for Supervised {
    fn launch(&self, launch: &Launch) -> Result<ServerProcess, Ending> {
        let cwd = paths::working_folder(&self.settings, launch.cwd.as_deref())
            .map_err(|error| Ending::because(format!("it {error:#}; correct its `cwd`")))?;
        let env = self.settings.env_with(&launch.env);
        let command = [&launch.command].into_iter().chain(&launch.args).map(Into::into);
        let argv = self.keeper.iter().cloned().chain(command).collect();
        let spawned = process::spawn(&Program { argv, env: &env, cwd: &cwd, pipe_stdin: true });
        let Spawned { tree, stdin, stdout, stderr } = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Ending {
                is_missing: true,
                ..Ending::because(format!("its command `{}` was not found", launch.command))
            },
            _ => Ending::because(format!("its command `{}` cannot be started: {error}", launch.command)),
        })?;
        Ok(ServerProcess {
            stdin: Box::new(stdin.expect("it is piped")),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            control: Box::new(Tree { tree, is_kept: !self.keeper.is_empty() }),
        })
    }
}

struct Tree {
    tree: ProcessTree,
    is_kept: bool,
}

#[async_trait]
impl ProcessControl for Tree {
    async fn wait(&mut self) -> std::process::ExitStatus {
        self.tree.wait().await
    }

    async fn terminate(&mut self) {
        if self.is_kept {
            self.tree.signal_root(Signal::USR1);
        } else {
            self.tree.signal(Signal::TERM).await;
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let tree = self.tree.clone();
        task::spawn(async move { tree.end(Duration::ZERO).await });
    }
}
