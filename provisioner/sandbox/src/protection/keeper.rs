//! The process that makes a guard's last check if napbox dies first: `napbox-gateway guard`.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use napbox_protect::Guard;

use crate::backend::host_gateway;

pub struct GuardKeeper(Child);

impl GuardKeeper {
    /// `None` where the gateway cannot run on the host. There the next wake makes the check.
    pub fn start(state_dir: &Path, guard: &Guard) -> Result<Option<Self>> {
        if !cfg!(target_os = "linux") {
            return Ok(None);
        }
        let program = host_gateway(state_dir)?;
        let (sandbox, lock) = guard.for_keeper()?;
        let mut command = Command::new(&program);
        command.arg("guard").arg(state_dir).arg(sandbox).env_clear().current_dir("/");
        // Its stdin closes when this process exits. Its stdout only holds the lock on the registry's file.
        let child = command.stdin(Stdio::piped()).stdout(lock).stderr(Stdio::null()).spawn().with_context(|| {
            format!("cannot run {}; if its file system is mounted noexec, name another --state-dir", program.display())
        })?;
        Ok(Some(Self(child)))
    }

    pub fn follow(&mut self, pid: u32) {
        if let Some(input) = &mut self.0.stdin {
            writeln!(input, "{pid}").ok();
        }
    }

    /// Closes its stdin, and waits for it to do any check that the guard left undone.
    pub fn wait(mut self) {
        self.0.wait().ok();
    }
}
