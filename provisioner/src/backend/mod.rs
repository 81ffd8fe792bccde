//! Backends: each makes a sandbox from a [`Spec`], starts the gateway in it and returns one byte stream.
//!
//! Everything else goes over that stream, so a backend knows no workspace, skill or tool.

mod bubblewrap;
mod enforcement;
pub mod environment;
mod gateway_file;
pub mod keeper;
mod limits;
mod local;
mod mount_point;
pub mod view;

use std::path::PathBuf;

use anyhow::{Result, bail};
use async_trait::async_trait;
use napbox_shared::link::ByteStream;
use napbox_shared::protocol::Settings;

pub use enforcement::Enforcement;
pub use gateway_file::EMBEDDED_GATEWAY;
pub use limits::{Limits, MemoryLimit};

use crate::config::{BackendKind, SandboxConfig};

/// Every backend, in the order in which `auto` prefers them.
pub static ALL: &[&dyn Backend] = &[&bubblewrap::Bubblewrap, &local::Local];

/// What a sandbox is built from.
#[derive(Clone)]
pub struct Spec {
    pub options: SandboxConfig,
    /// Never shown to the sandbox. The gateway is cached in it.
    pub state_dir: PathBuf,
    /// A host folder for the backend's own files.
    pub private_dir: PathBuf,
    /// The host folder behind the workdir.
    pub workdir: PathBuf,
    /// The host folder behind the home.
    pub home: PathBuf,
    /// Host files that the sandbox should not be able to change.
    pub protected_files: Vec<PathBuf>,
    pub limits: Limits,
}

/// All but [`Backend::start`] spawn nothing and create nothing.
#[async_trait]
pub trait Backend: Send + Sync {
    fn kind(&self) -> BackendKind;

    /// Fails, with the cause and the fix, where it can be foreseen that this machine cannot run the backend.
    fn check(&self, spec: &Spec) -> Result<()>;

    /// The workdir as commands will see it, if that can be known without starting.
    fn workdir(&self, spec: &Spec) -> Option<String>;

    fn enforcement(&self, spec: &Spec) -> Enforcement;

    /// Starts a sandbox with the gateway in it. Dropping the future, or the result, leaves nothing running.
    async fn start(&self, spec: &Spec) -> Result<Started>;
}

/// A sandbox whose gateway is waiting for its hello.
pub struct Started {
    pub sandbox_id: String,
    pub stream: Box<dyn ByteStream>,
    pub settings: Settings,
    pub instance: Box<dyn Instance>,
    /// Those of [`Spec::protected_files`] that the sandbox can change nonetheless.
    pub exposed_files: Vec<PathBuf>,
}

/// What a backend holds of a running sandbox. Dropping it ends the sandbox in the background.
#[async_trait]
pub trait Instance: Send {
    /// Waits until the backend sees the sandbox end, which the link need not show. Cancel-safe.
    async fn ended(&mut self);

    /// Ends the sandbox, whose stream has been closed, and returns when its processes are gone.
    ///
    /// The text says how it ended, with the cause and the fix where it could not start.
    async fn stop(self: Box<Self>) -> String;
}

/// The backend that `spec` names or, for `auto`, the first that passes its check.
pub fn choose(spec: &Spec) -> Result<&'static dyn Backend> {
    let mut refusals = String::new();
    for backend in ALL {
        match spec.options.backend {
            // A check can only foresee. What the operator named is really tried.
            Some(kind) if kind == backend.kind() => return Ok(*backend),
            Some(_) => {}
            None => match backend.check(spec) {
                Ok(()) => return Ok(*backend),
                Err(error) => refusals += &format!("\n- {}: {error:#}", backend.kind().name()),
            },
        }
    }
    bail!("no backend works on this machine:{refusals}")
}

fn new_sandbox_id() -> String {
    napbox_shared::names::random_token()[..12].to_owned()
}
