//! The `local` backend: processes on this host, confined by Landlock and seccomp. It needs nothing installed.

mod files;
mod supervision;
mod system_calls;
mod temporary;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use landlock::{ABI, RulesetCreated, RulesetStatus};
use napbox_base::{host_path, path_text};
use napbox_config::{BackendKind, Network};
use napbox_shared::protocol::{SYSTEM_PATH, Settings, loopback_addresses};
use napbox_shared::task;
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::BpfProgram;
use tokio::process::Command;

use super::keeper::{Keeper, KeptSandbox};
use super::view::{Origin, resolve};
use super::{
    Allowance, Backend, Enforcement, Gateways, Loopback, Properties, SandboxPaths, Spec, Started, View, environment,
    gateway_file, limits, mount_point, new_sandbox_id,
};
use temporary::TemporaryDir;

pub struct Local;

#[async_trait]
impl Backend for Local {
    fn kind(&self) -> BackendKind {
        BackendKind::Local
    }

    fn special_settings(&self) -> &'static [&'static str] {
        &["project", "mounts", "writable", "read_only", "allow_hosts", "memory", "pids", "temporary"]
    }

    fn check_settings(&self, spec: &Spec) -> Result<()> {
        let wanted = &spec.options.container;
        ensure!(
            spec.options.confine_local || Allowance::new(wanted, None).limits().next().is_none(),
            "an unconfined sandbox could lift `memory`, `pids`, `temporary` and `disk`; remove those, or `confine = false`"
        );
        let options = &spec.options;
        ensure!(
            options.confine_local || options.allow_hosts.is_empty(),
            "an unconfined sandbox reaches every host; remove `allow_hosts`, or `confine = false`"
        );
        let is_used =
            [("allow_hosts", !options.allow_hosts.is_empty()), ("credentials", !options.credentials.is_empty())];
        if let Some((setting, _)) = is_used.iter().find(|(_, is_used)| *is_used && !self.has_loopback(spec)) {
            bail!(
                "the backend `local` cannot honour `{setting}` here: a closed network with a proxy takes Linux 6.7 \
                 with Landlock, kernel.yama.ptrace_scope below 2, and no container or sandbox around napbox that \
                 filters its calls. Remove that setting, or use bubblewrap"
            );
        }
        limits::check(self.kind(), wanted, false)
    }

    fn has_loopback(&self, spec: &Spec) -> bool {
        shares_network(spec) || landlock_abi() >= ABI::V4 && supervision::reaches_sockets()
    }

    fn refuses_moves(&self, spec: &Spec) -> bool {
        spec.options.confine_local && landlock_abi() == ABI::V1
    }

    fn check(&self, spec: &Spec) -> Result<()> {
        check_landlock(spec)?;
        ensure!(
            !self.refuses_moves(spec) || spec.options.backend == Some(self.kind()),
            "before Linux 5.19 Landlock lets no file move to another folder, which breaks `git mv`, `uv sync` and many \
             builds. Install bubblewrap or a newer kernel, or accept that by naming `local` as the backend."
        );
        Ok(())
    }

    fn workdir(&self, spec: &Spec) -> Option<String> {
        resolve(&spec.workdir).real.into_os_string().into_string().ok()
    }

    fn enforcement(&self, spec: &Spec) -> Enforcement {
        let abi = landlock_abi();
        if !spec.options.confine_local || abi == ABI::Unsupported {
            return Properties::default().into();
        }
        Enforcement::from(Properties {
            files: true,
            file_metadata: supervision::gap().is_none(),
            file_metadata_caveat: supervision::gap(),
            truncation: abi >= ABI::V3,
            environment: true,
            network: spec.options.network == Network::None,
            unix_sockets: true,
            signals: abi >= ABI::V6,
            terminals: !spec.options.local_ptys,
            memory: spec.options.container.memory.is_some(),
            processes: spec.options.container.pids.is_some(),
            ..Properties::default()
        })
    }

    fn allowance(&self, spec: &Spec) -> Allowance {
        match spec.options.confine_local {
            true => limits::allowance(&spec.options.container, false, false),
            false => Allowance::default(),
        }
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        check_landlock(spec)?;
        let (shares_network, has_loopback) = (shares_network(spec), self.has_loopback(spec));
        let spec = spec.clone();
        let sandbox_id = new_sandbox_id();
        let id = sandbox_id.clone();
        let Prepared { command, confinement, temporary, settings } =
            task::spawn_blocking(move || prepare(&spec, &id, has_loopback && !shares_network)).await??;
        let confine = || confinement.map_or(Ok(()), Confinement::apply_to_this_thread);
        let advise = |_: &str| "Run `napbox doctor` to try `local` and the other backends.";
        let (mut sandbox, stream) = KeptSandbox::spawn(command, confine, advise, true)?;
        sandbox.loopback = match sandbox.keeper_id().filter(|_| has_loopback) {
            _ if shares_network => Loopback::Host,
            Some(keeper) => Loopback::At(loopback_addresses(keeper)[0]),
            None => Loopback::Missing,
        };
        sandbox.after_stop = Some(Box::new(|| temporary.remove()));
        Ok(Started { sandbox_id, stream, settings, instance: Box::new(sandbox), remote: None, lease: None })
    }
}

fn check_landlock(spec: &Spec) -> Result<()> {
    ensure!(
        !spec.options.confine_local || landlock_abi() != ABI::Unsupported,
        "this kernel has no Landlock, or a container forbids it. Boot Linux 5.19 or later with `landlock` in its \
         `lsm=` list, or use `--backend bubblewrap`. To run commands with no isolation at all, set \
         `confine = false` under [sandbox.local]."
    );
    Ok(())
}

fn shares_network(spec: &Spec) -> bool {
    spec.options.network == Network::Open || !spec.options.confine_local
}

struct Prepared {
    command: Command,
    confinement: Option<Confinement>,
    temporary: TemporaryDir,
    settings: Settings,
}

fn prepare(spec: &Spec, sandbox_id: &str, has_own_loopback: bool) -> Result<Prepared> {
    let view = View::new(spec)?;
    let keeper = Keeper::install(&spec.state_dir)?;
    let gateway = gateway_file::install(&spec.state_dir, Gateways::of(spec)?.preferred())?;
    let gateway_dir = gateway.parent().unwrap_or(&gateway);
    let temporary = TemporaryDir::create(&resolve(&spec.private_dir).real.join("tmp"), sandbox_id)?;
    let workdir = resolve(&spec.workdir).real;
    let home = resolve(&spec.home).real;

    let (mut command, confinement, path) = if spec.options.confine_local {
        let abi = landlock_abi();
        let own = [&workdir, &home, temporary.path()];
        let files = files::ruleset(abi, spec, &view, &own, &[keeper.path(), gateway_dir])?;
        let mut filters = system_calls::filters(abi, spec.options.network, has_own_loopback)?;
        if spec.limits.has_cgroup() {
            filters.push(system_calls::stay_in_cgroup()?);
        }
        let confinement = Confinement { files, filters };
        let supervised = if supervision::gap().is_none() { files::writable(&view, &own) } else { Vec::new() };
        let command = keeper.shielded_command(&gateway, &supervised, files::shared_memory(&view), has_own_loopback);
        (command, Some(confinement), environment::toolchain_path(&view))
    } else {
        (keeper.command(&gateway), None, host_path())
    };
    command.arg("link");
    spec.limits.apply_to(&mut command);
    for grant in &view.grants {
        if let Origin::Mount(name) = &grant.origin {
            mount_point::make_link(&workdir, name, &grant.source)?;
        }
    }

    let paths = SandboxPaths { workdir: &workdir, home: &home, temporary: temporary.short_path(), gateway_dir };
    // Git gives up on a system configuration that it can see and cannot read. LibreOffice ignores `TMPDIR` for its socket.
    let defaults = [("GIT_CONFIG_NOSYSTEM", "1"), ("OSL_SOCKET_PATH", path_text(paths.temporary)?)];
    let settings = environment::settings(spec, &view, &paths, &path, SYSTEM_PATH, &defaults)?;
    Ok(Prepared { command, confinement, temporary, settings: Settings { is_sent_terminals: true, ..settings } })
}

struct Confinement {
    files: RulesetCreated,
    filters: Vec<BpfProgram>,
}

impl Confinement {
    fn apply_to_this_thread(self) -> Result<()> {
        // This also sets no_new_privs, without which root would get its capabilities back with the next program.
        let status = self.files.restrict_self().context("cannot apply Landlock")?;
        ensure!(
            status.ruleset != RulesetStatus::NotEnforced && status.no_new_privs,
            "the kernel did not apply Landlock"
        );
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .context("cannot drop capabilities")?;
        for filter in &self.filters {
            seccompiler::apply_filter(filter).context("cannot apply a seccomp filter; use `--backend bubblewrap`")?;
        }
        Ok(())
    }
}

#[allow(unsafe_code)]
fn landlock_abi() -> ABI {
    const ASK_FOR_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and creates nothing.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0_usize, ASK_FOR_VERSION) };
    ABI::from(version as i32)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

    use super::*;

    /// The tests of the whole program meet only this machine's kernel, which may leave this to Landlock.
    #[test]
    fn seccomp_keeps_outside_sockets_from_kernels_whose_landlock_cannot() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let _listener = UnixListener::bind(&path).unwrap();
        let attempts = |abi| {
            let attempt = || {
                for filter in system_calls::filters(abi, Network::Open, false).unwrap() {
                    seccompiler::apply_filter(&filter).unwrap();
                }
                [UnixStream::connect(&path).is_ok(), UnixDatagram::pair().is_ok(), UnixStream::pair().is_ok()]
            };
            std::thread::scope(|scope| scope.spawn(attempt).join().unwrap())
        };
        assert_eq!(attempts(ABI::V8), [false, false, true]);
        assert_eq!(attempts(ABI::V9), [true, true, true]);
    }
}
