//! Keeps new work from adding to the files of a sandbox that holds too much, and lets it delete them.

use anyhow::{Result, bail};
use napbox_shared::protocol::{Exec, Request, Shell};
use parking_lot::Mutex;

/// Lowers the hard limit too, which no process there can raise. A write then fails, and does not kill.
const NO_WRITES: &str = "trap '' XFSZ; ulimit -f 0; ";

#[derive(Default)]
pub struct WriteBan(Mutex<Option<String>>);

impl WriteBan {
    /// `None` lifts it.
    pub fn set(&self, reason: Option<String>) {
        *self.0.lock() = reason;
    }

    /// What to send in place of `request`, if not that.
    pub(super) fn apply_to(&self, request: &Request) -> Result<Option<Request>> {
        let Some(reason) = self.0.lock().clone() else { return Ok(None) };
        Ok(Some(match request {
            Request::Shell(shell) => Request::Shell(Shell {
                command: format!("{NO_WRITES}{}", shell.command),
                cwd: shell.cwd.clone(),
                env: shell.env.clone(),
                stdin: shell.stdin.clone(),
                ..*shell
            }),
            Request::Exec(Exec { argv, command, cwd, timeout, env }) => {
                let script = format!("{NO_WRITES}exec \"$@\"");
                let wrapper = ["/bin/sh", "-c", &script, "sh"].map(Vec::from);
                Request::Exec(Exec {
                    argv: wrapper.into_iter().filter(|_| command.is_none()).chain(argv.iter().cloned()).collect(),
                    command: command.as_ref().map(|command| format!("{NO_WRITES}{command}")),
                    cwd: cwd.clone(),
                    timeout: *timeout,
                    env: env.clone(),
                })
            }
            // A session would keep the limit after the ban.
            Request::WriteFile(_) | Request::EditFile(_) | Request::Python(_) => {
                bail!("{reason}; first delete files with `bash`")
            }
            _ => return Ok(None),
        }))
    }
}
