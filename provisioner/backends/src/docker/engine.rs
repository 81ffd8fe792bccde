//! Finds the engine as the `docker` command does, and explains its errors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Error, Result, anyhow, bail};
use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, Docker};
use http::Uri;
use napbox_mcp_config::document::Document;
use napbox_sandbox::backend::Spec;
use napbox_shared::sha256_hex;
use parking_lot::Mutex;
use serde_json::Value;

use crate::variable;

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
/// The `docker` command takes it with TLS too.
const DEFAULT_PORT: u16 = 2375;
/// In the user's runtime folder: rootless Docker's, and Podman's.
const USER_SOCKETS: [&str; 2] = ["docker.sock", "podman/podman.sock"];

/// Cached by address, since this request takes longer than all the others of a start.
static FACTS: Mutex<BTreeMap<String, Facts>> = Mutex::new(BTreeMap::new());

pub struct Endpoint {
    pub address: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    certificates: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Engine {
    pub api: Docker,
    pub address: String,
}

#[derive(Clone)]
pub struct Facts {
    pub architecture: String,
    /// Root in a container is the user on the host.
    pub is_rootless: bool,
    /// No user in a container is the user on the host.
    pub remaps_users: bool,
    /// It labels containers, which then cannot use the host's files.
    pub has_selinux: bool,
    /// The limits that it would ignore with only a warning.
    pub lacks: Vec<&'static str>,
    /// The bytes that its machine has.
    pub memory: Option<u64>,
}

impl Endpoint {
    pub fn find(spec: &Spec) -> Result<Self> {
        let folder = settings_folder();
        if let Some(address) = spec.options.container.docker.host.clone().or_else(|| variable("DOCKER_HOST")) {
            let certificates = variable("DOCKER_CERT_PATH").map_or(folder, PathBuf::from);
            return Ok(Self { address, certificates: variable("DOCKER_TLS_VERIFY").map(|_| certificates) });
        }
        let context = variable("DOCKER_CONTEXT").map_or_else(|| current_context(&folder), |name| Ok(Some(name)))?;
        if let Some(name) = context.filter(|name| !name.is_empty() && name != "default") {
            return Self::of_context(&folder.join("contexts"), &name);
        }
        let runtime = variable("XDG_RUNTIME_DIR").map(PathBuf::from);
        let others = runtime.iter().flat_map(|runtime| USER_SOCKETS.map(|socket| runtime.join(socket)));
        let socket = [SYSTEM_SOCKET.into()].into_iter().chain(others).find(|socket: &PathBuf| socket.exists());
        Ok(Self { address: format!("unix://{}", socket.unwrap_or(SYSTEM_SOCKET.into()).display()), certificates: None })
    }

    fn of_context(contexts: &Path, name: &str) -> Result<Self> {
        let id = sha256_hex(name);
        let meta = fs::read(contexts.join("meta").join(&id).join("meta.json")).unwrap_or_default();
        let meta: Value = serde_json::from_slice(&meta).unwrap_or_default();
        let address = meta["Endpoints"]["docker"]["Host"].as_str();
        let address =
            address.with_context(|| format!("there is no Docker context {name:?}; see `docker context ls`"))?;
        let certificates = Some(contexts.join("tls").join(id).join("docker")).filter(|folder| folder.is_dir());
        Ok(Self { address: address.into(), certificates })
    }

    /// If it has been asked before.
    pub fn known_facts(&self) -> Option<Facts> {
        FACTS.lock().get(&self.address).cloned()
    }

    pub fn socket(&self) -> Option<&Path> {
        self.address.strip_prefix("unix://").map(Path::new)
    }

    pub fn check(&self) -> Result<()> {
        let Some(socket) = self.socket() else { return Ok(()) };
        match rustix::fs::access(socket, rustix::fs::Access::WRITE_OK) {
            Ok(()) => Ok(()),
            Err(rustix::io::Errno::ACCESS) => {
                bail!("you may not use {}; join the group that owns it, or run rootless Docker", socket.display())
            }
            Err(_) => bail!("no Docker engine listens at {}; start one, or set DOCKER_HOST", socket.display()),
        }
    }

    pub fn connect(&self, spec: &Spec) -> Result<Engine> {
        self.check()?;
        let address = &in_full(&self.address);
        let seconds = spec.options.timeout.as_secs().max(1);
        let api = match (address.split_once("://").map(|(scheme, _)| scheme), &self.certificates) {
            (Some("unix"), _) => Docker::connect_with_unix(address, seconds, API_DEFAULT_VERSION),
            (Some("tcp" | "http"), None) => Docker::connect_with_http(address, seconds, API_DEFAULT_VERSION),
            (Some("tcp" | "https"), Some(folder)) => {
                napbox_sandbox::http_client::choose_tls_provider();
                let [key, certificate, authority] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                Docker::connect_with_ssl(address, &key, &certificate, &authority, seconds, API_DEFAULT_VERSION)
            }
            _ => bail!(
                "napbox cannot dial the Docker engine at {address}; give a unix:// or tcp:// address. For ssh://, \
                 forward the engine's socket with `ssh -L`"
            ),
        };
        let api = api.with_context(|| format!("cannot use the Docker engine at {address}"))?;
        Ok(Engine { api, address: self.address.clone() })
    }
}

/// With the scheme and the port that the `docker` command assumes. bollard would take the web's ports.
fn in_full(address: &str) -> String {
    let address = if address.contains("://") { address.into() } else { format!("tcp://{address}") };
    let url = address.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("tcp") && url.port().is_none());
    url.and_then(|url| Some(format!("tcp://{}:{DEFAULT_PORT}", url.host()?))).unwrap_or(address)
}

/// Where the `docker` command keeps `config.json`.
pub fn settings_folder() -> PathBuf {
    let named = variable("DOCKER_CONFIG").map(PathBuf::from);
    named.unwrap_or_else(|| env::home_dir().unwrap_or_else(|| "/".into()).join(".docker"))
}

fn current_context(folder: &Path) -> Result<Option<String>> {
    let path = folder.join("config.json");
    if !path.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(None);
    }
    let document = Document::read(&path)?;
    Ok(document.root().get("currentContext").map(|name| name.text().map(Into::into)).transpose()?)
}

impl Engine {
    pub async fn facts(&self) -> Result<Facts> {
        if let Some(known) = FACTS.lock().get(&self.address) {
            return Ok(known.clone());
        }
        let info = self.api.info().await.map_err(self.failure("describe itself"))?;
        if info.os_type.as_deref().is_some_and(|system| system != "linux") {
            bail!("the Docker engine at {} does not run Linux containers; switch it to those", self.address);
        }
        let has =
            |name| info.security_options.iter().flatten().any(|option| option.split(',').any(|part| part == name));
        let limits = [("memory", info.memory_limit), ("cpus", info.cpu_cfs_quota), ("pids", info.pids_limit)];
        let facts = Facts {
            architecture: info.architecture.clone().unwrap_or_default(),
            is_rootless: has("name=rootless"),
            remaps_users: has("name=userns"),
            has_selinux: has("name=selinux"),
            memory: info.mem_total.map(i64::unsigned_abs).filter(|bytes| *bytes > 0),
            lacks: limits.into_iter().filter(|(_, has)| *has == Some(false)).map(|(name, _)| name).collect(),
        };
        FACTS.lock().insert(self.address.clone(), facts.clone());
        Ok(facts)
    }

    /// `task` completes "Docker could not".
    pub fn failure(&self, task: impl std::fmt::Display) -> impl Fn(ApiError) -> Error {
        move |error| match error {
            ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
                anyhow!("Docker could not {task}: {}", message.trim())
            }
            other => anyhow!(
                "cannot reach the Docker engine at {} ({:#}); start it, or set DOCKER_HOST",
                self.address,
                Error::new(other).root_cause()
            ),
        }
    }
}

pub fn is_missing(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { status_code: 404, .. })
}
