//! The `bubblewrap` backend: one long-lived sandbox in namespaces of its own.

mod diagnosis;
mod etc;
mod layout;

use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use napbox_shared::protocol::Settings;
use rustix::process::getuid;
use tokio::process::Command;

use super::enforcement::Properties;
use super::environment::{self, Places};
use super::keeper::{Keeper, KeptSandbox};
use super::view::{Origin, View};
use super::{Backend, Enforcement, Spec, Started, gateway_file, mount_point, new_sandbox_id};
use crate::config::{BackendKind, Network};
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
        let (command, settings, exposed_files) = tokio::task::spawn_blocking(move || prepare(&spec)).await??;
        let (sandbox, stream) = KeptSandbox::spawn(command, leave_session_keyring, diagnosis::advise)?;
        Ok(Started { sandbox_id: new_sandbox_id(), stream, settings, instance: Box::new(sandbox), exposed_files })
    }
}

fn prepare(spec: &Spec) -> Result<(Command, Settings, Vec<PathBuf>)> {
    let bwrap = diagnosis::find_bwrap(spec)?;
    let mut view = View::new(spec)?;
    let (workdir, home) = (place(&view, "/workspace"), place(&view, "/home/agent"));
    // A project in /tmp lies on top of the sandbox's own. One that is /tmp would be littered.
    let temporary = if view.shows(Path::new("/tmp")) { "/.napbox/tmp" } else { "/tmp" };
    let gateway = Path::new(GATEWAY_DIR).join(gateway_file::FILE_NAME);
    let user = if getuid().is_root() { "root" } else { "agent" };

    let mut layout = Layout::default();
    layout.make("--proc", "/proc");
    if getuid().is_root() {
        // Root needs no capability to write the kernel's settings, and bwrap leaves /proc/sys open.
        layout.seal("/proc");
    }
    layout.make("--dev", "/dev");
    spec.limits.devices.iter().for_each(|device| layout.bind_device(device));
    layout.make("--tmpfs", temporary);
    layout.make("--tmpfs", "/var/tmp");
    layout.bind(&spec.workdir, &workdir, true);
    layout.bind(&spec.home, &home, true);
    layout.bind(&gateway_file::install_for(spec)?, &gateway, false);
    etc::add(&mut layout, &mut view, spec, user, &home)?;
    for grant in &view.grants {
        if let Origin::Mount(name) = &grant.origin {
            mount_point::make_bindable(&spec.workdir, name)?;
        }
    }
    let exposed_files = layout.show(&view, &workdir, &spec.protected_files);

    let mut command = Keeper::install(&spec.state_dir)?.command(bwrap);
    spec.limits.impose_on(&mut command);
    command.args(["--unshare-all", "--as-pid-1", "--new-session", "--die-with-parent"]);
    // Started by root without this, the sandbox could make a read-only bind writable.
    command.args(["--cap-drop", "ALL", "--hostname", HOSTNAME]);
    if spec.options.network == Network::Open {
        command.arg("--share-net");
    }
    command.args(layout.into_arguments()).arg("--").arg(&gateway).arg("link");

    let places =
        Places { workdir: &workdir, home: &home, temporary: temporary.as_ref(), gateway_dir: GATEWAY_DIR.as_ref() };
    let (path, defaults) = (environment::toolchain_path(&view), [("USER", user), ("LOGNAME", user)]);
    Ok((command, environment::settings(spec, &view, &places, &path, &defaults)?, exposed_files))
}

/// No namespace covers the session keyring, which may hold the user's credentials.
#[allow(unsafe_code)]
fn leave_session_keyring() -> Result<()> {
    // SAFETY: a null name asks for a new, empty keyring. Where the call is refused, the sandbox's are too.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) };
    Ok(())
}
