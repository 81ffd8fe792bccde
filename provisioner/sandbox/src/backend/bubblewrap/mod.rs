//! The `bubblewrap` backend: one long-lived sandbox in namespaces of its own.

mod diagnosis;
mod etc;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use napbox_config::{BackendKind, Network};
use napbox_shared::protocol::{SYSTEM_PATH, Settings};
use napbox_shared::task;
use rustix::process::getuid;
use tokio::process::Command;

use super::keeper::{Keeper, KeptSandbox};
use super::layout::{GATEWAY, HOME, HOSTNAME, Layout, Step, WORKDIR, free_path};
use super::{
    Allowance, Backend, Enforcement, Gateways, Loopback, Properties, SandboxPaths, Spec, Started, View, environment,
    gateway_file, limits, mount_point, new_sandbox_id,
};

pub struct Bubblewrap;

#[async_trait]
impl Backend for Bubblewrap {
    fn kind(&self) -> BackendKind {
        BackendKind::Bubblewrap
    }

    fn special_settings(&self) -> &'static [&'static str] {
        &["project", "mounts", "writable", "read_only", "hide", "allow_hosts", "memory", "pids", "temporary"]
    }

    fn check_settings(&self, spec: &Spec) -> Result<()> {
        limits::check(self.kind(), &spec.options.container, limits::namespace_counts_processes())
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        diagnosis::check_namespaces(&diagnosis::find_bwrap(spec)?)
    }

    fn workdir(&self, spec: &Spec) -> Option<String> {
        Some(free_path(&View::without_system(spec).ok()?, WORKDIR).display().to_string())
    }

    fn enforcement(&self, spec: &Spec) -> Enforcement {
        let mut enforcement = Enforcement::from(Properties::of_namespaces(spec));
        if getuid().is_root() {
            enforcement.add_gap("device_modes", "It can change the mode of /dev/null and the like, which root owns.");
        }
        enforcement
    }

    fn allowance(&self, spec: &Spec) -> Allowance {
        let wanted = &spec.options.container;
        let needs_bwrap = wanted.defaults.is_some() || wanted.temporary.is_some();
        let bwrap = needs_bwrap.then(|| diagnosis::find_bwrap(spec).ok()).flatten();
        limits::allowance(
            wanted,
            counts_processes(spec, bwrap.as_deref()),
            bwrap.as_deref().is_some_and(diagnosis::takes_size),
        )
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let loopback = if spec.options.network == Network::Open { Loopback::Host } else { Loopback::Own };
        let spec = spec.clone();
        let (command, settings) = task::spawn_blocking(move || prepare(&spec)).await??;
        let (mut sandbox, stream) = KeptSandbox::spawn(command, leave_session_keyring, diagnosis::advise, false)?;
        sandbox.loopback = loopback;
        let instance = Box::new(sandbox);
        Ok(Started { sandbox_id: new_sandbox_id(), stream, settings, instance, remote: None, lease: None })
    }
}

/// That takes a user namespace. A setuid bwrap may be unable to make one, which no default may turn into a failure.
fn counts_processes(spec: &Spec, bwrap: Option<&Path>) -> bool {
    limits::namespace_counts_processes()
        && (spec.options.container.pids.is_some() || bwrap.is_some_and(|bwrap| !diagnosis::is_setuid(bwrap)))
}

fn prepare(spec: &Spec) -> Result<(Command, Settings)> {
    let bwrap = diagnosis::find_bwrap(spec)?;
    let mut view = View::new(spec)?;
    // The workdir is named before the wake, and looking through the system's files would slow every handshake.
    let workdir = free_path(&View::without_system(spec)?, WORKDIR);
    let home = free_path(&view, HOME);
    let temporary = view.temporary_folder();
    let gateway = Path::new(GATEWAY);
    let user = if getuid().is_root() { "root" } else { "agent" };

    let Allowance { pids, temporary: temporary_limit, .. } = Bubblewrap.allowance(spec);
    let max_processes = pids.filter(|_| counts_processes(spec, Some(&bwrap))).map(|limit| limit.max);
    let temporary_bytes = temporary_limit.filter(|limit| !limit.is_watched()).map(|limit| limit.max);

    let mut layout = Layout::default();
    layout.make(Step::Processes, "/proc");
    if getuid().is_root() {
        // Root needs no capability to write the kernel's settings, and bwrap leaves /proc/sys open.
        layout.seal("/proc");
    }
    layout.make(Step::Devices, "/dev");
    spec.limits.devices.iter().for_each(|device| layout.make(Step::Device, device));
    if temporary_bytes.is_some() {
        // bwrap's /dev is a folder in memory too, and takes no size.
        layout.make(Step::Empty, "/dev/shm");
        layout.seal("/dev");
    }
    layout.make(Step::Empty, temporary);
    layout.make(Step::Empty, "/var/tmp");
    layout.bind(&spec.workdir, &workdir, true);
    layout.bind(&spec.home, &home, true);
    layout.bind(&gateway_file::install(&spec.state_dir, Gateways::of(spec)?.preferred())?, gateway, false);
    layout.bind_prepared(spec);
    etc::add(&mut layout, &mut view, spec, user, &home)?;
    for mount in &spec.options.mounts {
        mount_point::make_bindable(&spec.workdir, &mount.name)?;
    }
    layout.show(&view, &workdir, spec)?;

    let mut command = Keeper::install(&spec.state_dir)?.command(bwrap);
    spec.limits.apply_to(&mut command);
    command.args(["--unshare-all", "--as-pid-1", "--new-session", "--die-with-parent"]);
    // Started by root without this, the sandbox could make a read-only bind writable.
    command.args(["--cap-drop", "ALL", "--hostname", HOSTNAME]);
    if spec.options.network == Network::Open {
        command.arg("--share-net");
    }
    // Otherwise a setuid bwrap may go without the namespace that does the counting.
    command.args(max_processes.map(|_| "--unshare-user"));
    command.args(arguments_for(layout, temporary_bytes)).arg("--").arg(gateway).arg("link");

    let paths = SandboxPaths::in_own_root(&workdir, &home, temporary);
    let path = environment::toolchain_path(&view);
    let defaults = [("USER", user), ("LOGNAME", user)];
    let settings = environment::settings(spec, &view, &paths, &path, SYSTEM_PATH, &defaults)?;
    Ok((command, Settings { max_processes, ..settings }))
}

fn arguments_for(layout: Layout, temporary_bytes: Option<u64>) -> Vec<OsString> {
    let (steps, sealed) = layout.into_steps();
    let mut arguments = Vec::new();
    for (destination, step) in steps {
        if let Some(bytes) = temporary_bytes.filter(|_| step == Step::Empty) {
            // bwrap refuses the largest numbers.
            arguments.extend(["--size".into(), bytes.min(1 << 60).to_string().into()]);
        }
        let (option, source) = match step {
            Step::Bind { source, writable } => (if writable { "--bind" } else { "--ro-bind" }, Some(source)),
            Step::Link(target) => ("--symlink", Some(target)),
            Step::Empty => ("--tmpfs", None),
            Step::Processes => ("--proc", None),
            Step::Devices => ("--dev", None),
            Step::Device => ("--dev-bind", Some(destination.clone())),
        };
        arguments.push(option.into());
        arguments.extend(source.into_iter().chain([destination]).map(OsString::from));
    }
    for destination in sealed.into_iter().chain(["/".into()]) {
        arguments.extend(["--remount-ro".into(), destination.into()]);
    }
    arguments
}

/// No namespace covers the session keyring, which may hold the user's credentials.
#[allow(unsafe_code)]
fn leave_session_keyring() -> Result<()> {
    // SAFETY: a null name asks for a new, empty keyring. Where the call is refused, the sandbox's are too.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) };
    Ok(())
}
