//! All that goes into a prepared environment. No agent can change any of it, and equal definitions share one build.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use napbox_config::{Config, SandboxConfig};
use napbox_sandbox::backend::Backend;
use napbox_shared::protocol::SYSTEM_PATH;
use napbox_shared::{resolve, sha256_hex};
use napbox_skills::{NamedSkills, Sources};
use parking_lot::Mutex;
use serde_json::json;

pub struct Definition {
    pub config: Arc<Config>,
    pub backend: &'static dyn Backend,
    /// Those of the sandbox in which it is built.
    pub options: SandboxConfig,
    pub skills: Mutex<NamedSkills>,
    pub key: String,
}

impl Definition {
    /// This blocks.
    pub fn new(
        config: Arc<Config>,
        backend: &'static dyn Backend,
        beside: Option<&str>,
        sources: &Sources,
    ) -> Result<Self> {
        let Config { sandbox, setup, .. } = &*config;
        let is_untouched = |path: &Path| {
            let real = resolve(path).real;
            !sandbox.can_change(path) && !sandbox.writable_folders().any(|folder| folder.starts_with(&real))
        };
        let mut options = sandbox.clone();
        (options.project, options.project_as_named, options.writable, options.writable_as_named) = Default::default();
        options.mounts.retain(|mount| is_untouched(&mount.as_named));
        options.read_only.retain(|path| is_untouched(path));
        setup.apply_network(&mut options);
        if let Some(storage) = beside {
            backend.place_beside(storage, &mut options);
        }

        let commands: Vec<_> = setup.extra_pip.iter().chain(&setup.prepare).map(String::as_str).collect();
        let skills = NamedSkills::find(sources, &commands, is_untouched);
        let mounts = options.mounts.iter().map(|mount| (&mount.name, mount.source.to_string_lossy()));
        // What a key has fetched is only for those who have that key. The rest of the network may close after a build.
        let keys = options.credentials.iter().map(|it| (&it.placeholder.name, it.hosts.entries()));
        let parts = json!([
            Vec::from_iter(keys),
            (&setup.extra_pip, &setup.prepare, skills.fingerprints()?),
            (backend.kind().name(), system(backend, &options), &options.env),
            (Vec::from_iter(options.read_only.iter().map(|path| path.to_string_lossy())), Vec::from_iter(mounts)),
        ]);
        let key = sha256_hex(parts.to_string());
        Ok(Self { config, backend, options, skills: skills.into(), key })
    }
}

/// What names the programs that the sandbox starts with. A venv does not outlive its version of Python.
fn system(backend: &dyn Backend, options: &SandboxConfig) -> serde_json::Value {
    let container = &options.container;
    if !backend.runs_an_image() {
        let python = SYSTEM_PATH.split(':').find_map(|folder| Path::new(folder).join("python3").canonicalize().ok());
        return json!((options.confine_local, python.as_deref().map(Path::to_string_lossy)));
    }
    let (hosted, user) = (&container.hosted, &container.user);
    let places = (&container.docker.host, &container.kubernetes.node_selector);
    let daytona = (&hosted.daytona.snapshot, hosted.daytona.api as u8);
    json!((container.image(), user, places, &hosted.e2b.template, daytona))
}
