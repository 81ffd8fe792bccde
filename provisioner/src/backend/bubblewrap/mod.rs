//! The `bubblewrap` backend: one long-lived sandbox in namespaces of its own.

mod diagnosis;
mod layout;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use napbox_shared::protocol::Settings;
use rustix::process::{getgid, getuid};
use tokio::process::Command;

use super::enforcement::Properties;
use super::environment::{self, Places};
use super::keeper::{Keeper, KeptSandbox};
use super::view::{Origin, View};
use super::{Backend, Enforcement, Spec, Started, gateway_file, mount_point, new_sandbox_id};
use crate::config::{BackendKind, Network};
use crate::store::create_private_dir;
use layout::{Layout, place};

const HOSTNAME: &str = "napbox";
const GATEWAY_DIR: &str = "/.napbox/bin";

pub struct Bubblewrap;

#[async_trait]
impl Backend for Bubblewrap {
    fn kind(&self) -> BackendKind {
        BackendKind::Bubblewrap
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        diagnosis::check_namespaces(&diagnosis::find_bwrap(spec)?)
    }

    fn workdir(&self, spec: &Spec) -> Option<String> {
        Some(place(&View::new(spec).ok()?, "/workspace").display().to_string())
    }

    fn enforcement(&self, spec: &Spec) -> Enforcement {
        let has_own_network = spec.options.network == Network::None;
        Enforcement::from(Properties {
            files: true,
            file_metadata: true,
            truncation: true,
            environment: true,
            network: has_own_network,
            unix_sockets: has_own_network,
            signals: true,
            process_list: true,
            terminals: true,
            shared_memory: true,
        })
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let spec = spec.clone();
        let (command, settings, exposed_files) =
            tokio::task::spawn_blocking(move || prepare(&spec)).await??;
        let (sandbox, stream) =
            KeptSandbox::spawn(command, leave_session_keyring, diagnosis::advise)?;
        Ok(Started {
            sandbox_id: new_sandbox_id(),
            stream,
            settings,
            instance: Box::new(sandbox),
            exposed_files,
        })
    }
}

fn prepare(spec: &Spec) -> Result<(Command, Settings, Vec<PathBuf>)> {
    let bwrap = diagnosis::find_bwrap(spec)?;
    let view = View::new(spec)?;
    let (workdir, home) = (place(&view, "/workspace"), place(&view, "/home/agent"));
    // A project in /tmp lies on top of the sandbox's own. One that is /tmp would be littered.
    let temporary = if view.shows(Path::new("/tmp")) { "/.napbox/tmp" } else { "/tmp" };
    let gateway = Path::new(GATEWAY_DIR).join(gateway_file::FILE_NAME);
    let user = if getuid().is_root() { "root" } else { "agent" };

    let mut layout = Layout::default();
    layout.make("--proc", "/proc");
    layout.make("--dev", "/dev");
    layout.make("--tmpfs", temporary);
    layout.make("--tmpfs", "/var/tmp");
    layout.bind(&spec.workdir, &workdir, true);
    layout.bind(&spec.home, &home, true);
    layout.bind(&gateway_file::install_for(spec)?, &gateway, false);
    for (name, content) in identity_files(spec, user, &home) {
        layout.bind(&write_once(spec, name, &content)?, &Path::new("/etc").join(name), false);
    }
    for grant in &view.grants {
        if let Origin::Mount(name) = &grant.origin {
            mount_point::make_bindable(&spec.workdir, name, &grant.source)?;
        }
    }
    let exposed_files = layout.show(&view, &workdir, &spec.protected_files);

    let mut command = Keeper::install(&spec.state_dir)?.command(bwrap);
    command.args(["--unshare-all", "--as-pid-1", "--new-session", "--die-with-parent"]);
    // Started by root without this, the sandbox could make a read-only bind writable.
    command.args(["--cap-drop", "ALL", "--hostname", HOSTNAME]);
    if spec.options.network == Network::Open {
        command.arg("--share-net");
    }
    command.args(layout.into_arguments()).arg("--").arg(&gateway).arg("link");

    let places = Places {
        workdir: &workdir,
        home: &home,
        temporary: temporary.as_ref(),
        gateway_dir: GATEWAY_DIR.as_ref(),
    };
    let (path, defaults) =
        (environment::toolchain_path(&view), [("USER", user), ("LOGNAME", user)]);
    Ok((command, environment::settings(spec, &view, &places, &path, &defaults)?, exposed_files))
}

/// The files of /etc that name the sandbox's one user and its host.
fn identity_files(spec: &Spec, user: &str, home: &Path) -> [(&'static str, String); 3] {
    let (uid, gid, home) = (getuid().as_raw(), getgid().as_raw(), home.display());
    let mut hosts = format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n");
    if spec.options.network == Network::Open {
        hosts += &String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default());
    }
    [
        (
            "passwd",
            format!("{user}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
        ),
        ("group", format!("{user}:x:{gid}:\nnogroup:x:65534:\n")),
        ("hosts", hosts),
    ]
}

/// Names the file by its content, because replacing one would take it from a sandbox that has it bound.
fn write_once(spec: &Spec, name: &str, content: &str) -> Result<PathBuf> {
    let folder = spec.private_dir.join("etc");
    let path = folder.join(format!("{name}-{}", &napbox_shared::names::sha256_hex(content)[..16]));
    if !fs::metadata(&path).is_ok_and(|file| file.len() == content.len() as u64) {
        create_private_dir(&folder)?;
        let write = || {
            let mut file =
                fs::File::options().write(true).create(true).truncate(false).open(&path)?;
            std::io::Write::write_all(&mut file, content.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

/// No namespace covers the session keyring, which may hold the user's credentials.
#[allow(unsafe_code)]
fn leave_session_keyring() -> Result<()> {
    // SAFETY: a null name asks for a new, empty keyring. Where the call is refused, the sandbox's are too.
    unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>())
    };
    Ok(())
}
