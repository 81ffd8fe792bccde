//! Gets the gateway into a running sandbox and starts it, through the vendor's daemon.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use napbox_base::{first_chars, shell_quoted};
use napbox_sandbox::backend::{Gateways, Identity, SandboxPaths, Spec, View, environment};
use napbox_shared::protocol::Settings;
use napbox_shared::{random_token, sha256_hex};

use super::vendor::{Daemon, Params};

const PREPARE: &str = include_str!("prepare.sh");
const FACTS: &str = "napbox-facts\t";
/// The last line of the log of a gateway that has ended.
const ENDED: &str = "its gateway ended with exit code";
/// Bounded, since the facts are stored and shown, and the sandbox can forge them.
const MAX_FACTS_BYTES: usize = 4096;
const MAX_LOG_BYTES: usize = 2000;

/// What `prepare.sh` reports about a sandbox.
pub struct Facts {
    architecture: String,
    has_gateway: bool,
    /// Differs if the files were lost.
    pub marker: String,
    /// Stamped into the files, for the next wake to find.
    pub wake: String,
    /// Whether they lack the last wake's stamp.
    pub are_files_older: bool,
    /// The folder of the gateway, its log and the home.
    base_dir: String,
    temporary: String,
    pub workdir: String,
    gateway_dir: String,
}

impl Facts {
    /// Idempotent.
    pub async fn prepare(daemon: &dyn Daemon, params: &Params, gateways: &Gateways) -> Result<Self> {
        let workdir = shell_quoted(params.common.workdir.as_deref().unwrap_or_default());
        let last_wake = params.identity.storage.as_deref().and_then(Identity::wake_in).unwrap_or_default();
        let (last_wake, wake) = (shell_quoted(last_wake), random_token());
        let stamps = format!("fresh_marker={} last_wake={last_wake} this_wake={wake}", random_token());
        let variables = format!("{}\n{stamps} workdir={workdir}", choose_digest(gateways));
        let output = daemon.run(&format!("{variables}\n{PREPARE}")).await?;
        let facts = output.lines().find_map(|line| line.strip_prefix(FACTS));
        let facts = facts.filter(|facts| facts.len() <= MAX_FACTS_BYTES).unwrap_or_default();
        match facts.split('\t').collect::<Vec<_>>()[..] {
            [architecture, gateway, marker, age, base_dir, temporary, workdir]
                if marker.bytes().all(|letter| letter.is_ascii_hexdigit()) && workdir.starts_with('/') =>
            {
                let digest = &gateways.find(architecture).unwrap_or(gateways.preferred()).digest;
                Ok(Self {
                    architecture: architecture.into(),
                    has_gateway: gateway == "present",
                    marker: marker.into(),
                    wake,
                    are_files_older: age == "older",
                    base_dir: base_dir.into(),
                    temporary: temporary.into(),
                    workdir: workdir.into(),
                    gateway_dir: format!("{base_dir}/bin/{digest}"),
                })
            }
            _ => bail!("cannot make its folders: {}", first_chars(output.trim(), MAX_LOG_BYTES)),
        }
    }

    pub async fn install(&self, daemon: &dyn Daemon, spec: &Spec, gateways: &Gateways) -> Result<()> {
        let gateway = gateways.for_processor("the sandbox", &self.architecture)?;
        if !self.has_gateway {
            let _stage = spec.activity.begin("Uploading the gateway".into());
            daemon.upload(&self.program(), gateway.content.clone()).await.context("cannot upload the gateway")?;
        }
        Ok(())
    }

    /// The gateway gets only the digest of `secret`, which may therefore be seen in the vendor's logs.
    pub async fn launch(&self, daemon: &dyn Daemon, port: u16, lease: Duration, secret: &str) -> Result<()> {
        let program = shell_quoted(&self.program());
        let base_dir = shell_quoted(&self.base_dir);
        let digest = sha256_hex(secret);
        // Its output stays off the daemon's stream, which may stall after a resume.
        let script = format!(
            "exec >{base_dir}/log 2>&1 </dev/null; cd /; [ -x {program} ] || chmod +x {program}; \
             {program} occupy {base_dir}/lock link --lease {} --port {port} --secret-digest {digest}; echo {ENDED} $?",
            lease.as_secs()
        );
        daemon.spawn(&script).await.context("cannot start the gateway")
    }

    /// The end of the gateway's log, and whether that says it has ended.
    pub async fn log(&self, daemon: &dyn Daemon) -> Result<(String, bool)> {
        let log =
            daemon.run(&format!("tail -c {MAX_LOG_BYTES} {}/log 2>/dev/null", shell_quoted(&self.base_dir))).await?;
        let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        Ok((first_chars(&lines.join("; "), 2 * MAX_LOG_BYTES), log.contains(ENDED)))
    }

    pub fn settings(&self, spec: &Spec) -> Result<Settings> {
        // A home of its own keeps the image's files and the gateway out of exports.
        let home = format!("{}/home", self.base_dir);
        let paths = SandboxPaths {
            workdir: self.workdir.as_ref(),
            home: home.as_ref(),
            temporary: self.temporary.as_ref(),
            gateway_dir: self.gateway_dir.as_ref(),
        };
        environment::settings_for_image(spec, &View::without_system(spec)?, &paths)
    }

    pub fn prepared_dir(&self) -> String {
        format!("{}/prepared", self.base_dir)
    }

    fn program(&self) -> String {
        format!("{}/napbox-gateway", self.gateway_dir)
    }
}

/// Shell code that sets `digest` to that of the gateway for the sandbox's processor, which saves a round trip.
fn choose_digest(gateways: &Gateways) -> String {
    let arms = gateways
        .all()
        .iter()
        .filter_map(|gateway| Some(format!("{}) digest={} ;; ", gateway.processor_names()?.join("|"), gateway.digest)));
    format!("case $(uname -m) in {}*) digest={} ;; esac", arms.collect::<String>(), gateways.preferred().digest)
}
