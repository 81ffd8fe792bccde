//! The `bubblewrap` backend: one long-lived sandbox in namespaces of its own.

use std::process::Stdio;

use anyhow::{Context, Result};
use async_trait::async_trait;
use napbox_shared::protocol::Settings;

use super::{Backend, Spec, Started};

pub struct Bubblewrap;

#[async_trait]
impl Backend for Bubblewrap {
    async fn start(&self, spec: &Spec) -> Result<Started> {
        let mut command = tokio::process::Command::new("/usr/bin/bwrap");
        command.args([
            "--unshare-all",
            "--as-pid-1",
            "--new-session",
            "--die-with-parent",
            "--cap-drop",
            "ALL",
        ]);
        command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
        for system in ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"] {
            command.args(["--ro-bind-try", system, system]);
        }
        command.arg("--bind").arg(&spec.workdir).arg("/workspace");
        command.arg("--bind").arg(&spec.home).arg("/home/agent");
        command.args([
            "--ro-bind",
            env!("NAPBOX_GATEWAY_PATH"),
            "/napbox-gateway",
            "/napbox-gateway",
            "link",
        ]);
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().context("cannot start bwrap")?;
        let (output, input) =
            process.stdout.take().zip(process.stdin.take()).context("bwrap has no pipes")?;
        let mut env = spec.env.clone();
        env.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
        env.insert("HOME".into(), "/home/agent".into());
        let settings =
            Settings { start_dir: "/workspace".into(), scratch_dir: "/tmp/napbox".into(), env };
        Ok(Started {
            sandbox_id: napbox_shared::names::random_token(),
            stream: Box::new(tokio::io::join(output, input)),
            settings,
            instance: Box::new(process),
        })
    }
}

#[async_trait]
impl super::Instance for tokio::process::Child {
    async fn ended(&mut self) {
        self.wait().await.ok();
    }

    async fn stop(mut self: Box<Self>) -> String {
        self.kill().await.ok();
        "bwrap ended".into()
    }
}
