//! Starts servers on a host that cannot run the keeper, which is a Linux program.
//!
//! Each server joins the process group of a watchdog shell, which kills the group when its stdin closes. That happens
//! when napbox exits, even by SIGKILL. A process that leaves the group escapes.

use std::io;
use std::process::{ExitStatus, Stdio};

use anyhow::Result;
use async_trait::async_trait;
use napbox_shared::mcp::Launch;
use napbox_shared::mcp::upstream::{Ending, Launcher, ProcessControl, ServerProcess, inherited_environment};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// Ignores the signals that a server may send to its own process group.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

pub struct ProcessGroups;

struct Group {
    server: Child,
    /// Dropping this closes the watchdog's stdin, which kills the group.
    _watchdog: Child,
}

impl Launcher for ProcessGroups {
    fn launch(&self, launch: &Launch) -> Result<ServerProcess, Ending> {
        start(launch).map_err(|error| {
            let (place, or_place) = match &launch.cwd {
                Some(cwd) => (format!(" in {cwd}"), " or `cwd`"),
                None => (String::new(), ""),
            };
            Ending::because(format!("cannot start {}{place}: {error}; correct its `command`{or_place}", launch.command))
        })
    }
}

fn start(launch: &Launch) -> io::Result<ServerProcess> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG]).env_clear().current_dir("/").process_group(0);
    let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;

    let mut command = Command::new(&launch.command);
    command.args(&launch.args).env_clear().envs(inherited_environment()).envs(&launch.env);
    command.process_group(watchdog.id().expect("it has not been waited for").cast_signed());
    if let Some(cwd) = &launch.cwd {
        command.current_dir(cwd);
    }
    napbox_base::open_files::restore_for(&mut command);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    Ok(ServerProcess {
        stdin: Box::new(server.stdin.take().expect("it is piped")),
        stdout: Box::new(server.stdout.take().expect("it is piped")),
        stderr: Box::new(server.stderr.take().expect("it is piped")),
        control: Box::new(Group { server, _watchdog: watchdog }),
    })
}

#[async_trait]
impl ProcessControl for Group {
    async fn wait(&mut self) -> ExitStatus {
        self.server.wait().await.unwrap_or_default()
    }

    async fn terminate(&mut self) {
        // There is no id once the server has been reaped, so this never signals a reused pid.
        if let Some(server) = self.server.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(server, Signal::TERM).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use tokio::io::AsyncReadExt;

    use super::*;

    fn launch(command: &str, script: &str) -> Result<ServerProcess, Ending> {
        let args = vec!["-c".into(), script.into()];
        ProcessGroups.launch(&Launch { command: command.into(), args, env: Default::default(), cwd: None })
    }

    #[tokio::test]
    async fn what_a_server_started_ends_with_it() {
        let script = "(sleep 60; printf survived) & printf .; wait";
        let ServerProcess { mut stdout, mut control, .. } = launch("sh", script).ok().unwrap();
        assert_eq!(stdout.read_u8().await.unwrap(), b'.');
        control.terminate().await;
        assert_eq!(control.wait().await.signal(), Some(libc::SIGTERM));
        drop(control);
        let mut rest = String::new();
        stdout.read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, "");
    }

    #[tokio::test]
    async fn a_missing_program_is_named() {
        let ending = launch("no-such-server", "").err().unwrap().to_string();
        assert!(ending.starts_with("cannot start no-such-server: No such file"), "{ending}");
    }
}
