//! The container that a spec asks for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bollard::models::{ContainerCreateBody, ImageInspect};
use napbox_base::path_text;
use napbox_config::{DockerStorage, Network};
use napbox_sandbox::backend::layout::{GATEWAY, HOME, HOSTNAME, Layout, PREPARED_DIR, Step, WORKDIR, free_path};
use napbox_sandbox::backend::{Allowance, Gateway, SandboxPaths, Spec, View, environment, gateway_file, mount_point};
use napbox_shared::protocol::Settings;
use napbox_shared::{resolve, sha256_hex};
use rustix::process::{getgid, getuid};
use serde_json::{Value, json};

use super::engine::Facts;
use super::volumes;
use crate::owner;

pub struct Plan {
    pub body: ContainerCreateBody,
    pub settings: Settings,
    pub workdir: PathBuf,
    pub home: PathBuf,
    /// Empty for root.
    pub user: String,
}

/// This blocks.
pub fn plan(
    spec: &Spec,
    facts: &Facts,
    image: &ImageInspect,
    gateway: &Gateway,
    storage: DockerStorage,
) -> Result<Plan> {
    let view = View::without_system(spec)?;
    let options = &spec.options.container;
    let workdir = free_path(&view, WORKDIR);
    let home = free_path(&view, HOME);
    let mut layout = Layout::default();
    let mut mounts = Vec::new();
    let mut command = vec![GATEWAY.to_owned(), "link".into()];
    let user = if storage == DockerStorage::Bind {
        layout.bind(&resolve(&spec.workdir).real, &workdir, true);
        layout.bind(&resolve(&spec.home).real, &home, true);
        layout.bind(&gateway_file::install(&spec.state_dir, gateway)?, GATEWAY.as_ref(), false);
        layout.bind_prepared(spec);
        // The engine would make these as root.
        for mount in &spec.options.mounts {
            mount_point::make_bindable(&spec.workdir, &mount.name)?;
        }
        Some(host_user(facts))
    } else {
        // The engine would fill an empty volume with the image's files, at every wake.
        let empty = json!({ "NoCopy": true });
        let volume =
            |(name, target)| json!({ "Type": "volume", "Source": name, "Target": target, "VolumeOptions": empty });
        mounts.extend(volumes::names(&spec.identity).into_iter().zip([&workdir, &home]).map(volume));
        if spec.prepared.is_some() {
            let (name, labels) = (volumes::name_of_prepared(&spec.identity), owner::storage_labels(spec));
            let options = json!({ "Labels": labels, "NoCopy": true });
            mounts.push(json!({ "Type": "volume", "Source": name, "Target": PREPARED_DIR, "VolumeOptions": options }));
        }
        command.extend(["--lease".into(), options.lease.as_secs().to_string()]);
        image.config.as_ref().and_then(|config| config.user.clone())
    };
    let user = options.user.clone().or(user).unwrap_or_default();
    layout.show(&view, &workdir, spec)?;
    refuse_volumes_within(image, [&workdir, &home])?;
    let steps = with_read_only_submounts(layout.into_steps().0);
    for (target, step) in &steps {
        let (source, writable) = match step {
            Step::Bind { source, writable } => (source.clone(), *writable),
            // Podman would fill a tmpfs with what it covers.
            Step::Empty => (empty_folder(&spec.state_dir, target, &steps)?, false),
            _ => continue,
        };
        let target = path_text(target)?;
        let mount = json!({ "Type": "bind", "Source": path_text(&source)?, "Target": target, "ReadOnly": !writable });
        mounts.retain(|lower| lower["Target"] != target);
        mounts.push(mount);
    }

    let temporary = view.temporary_folder();
    let paths = SandboxPaths::in_own_root(&workdir, &home, temporary);
    let body = json!({
        "Image": image.id,
        "Entrypoint": command,
        "Cmd": [],
        "User": user,
        "Hostname": HOSTNAME,
        "WorkingDir": "/",
        "Labels": owner::sandbox_labels(spec),
        "Healthcheck": { "Test": ["NONE"] },
        // The gateway's input then ends with this process, by SIGKILL too.
        "OpenStdin": true,
        "StdinOnce": true,
        "AttachStdin": true,
        "AttachStdout": true,
        "AttachStderr": true,
        "HostConfig": host_config(spec, facts, mounts, temporary),
    });
    let settings = environment::settings_for_image(spec, &view, &paths)?;
    Ok(Plan { body: serde_json::from_value(body)?, settings, workdir, home, user })
}

/// The engine would mount a volume of its own there, and delete that with the container.
fn refuse_volumes_within(image: &ImageInspect, kept: [&Path; 2]) -> Result<()> {
    for volume in image.config.iter().flat_map(|config| config.volumes.iter().flatten()).map(Path::new) {
        ensure!(
            !kept.iter().any(|folder| volume.starts_with(folder) && volume != *folder),
            "the image has `VOLUME {}`, whose files would be lost at each sleep; use an image without that",
            volume.display()
        );
    }
    Ok(())
}

/// What is mounted beneath a read-only bind stays writable before Docker 25 or Linux 5.12, so each gets its own bind.
fn with_read_only_submounts(mut steps: Vec<(PathBuf, Step)>) -> Vec<(PathBuf, Step)> {
    let points = bindable_points(&fs::read_to_string("/proc/self/mountinfo").unwrap_or_default());
    let mut more = Vec::new();
    for (index, (target, step)) in steps.iter().enumerate() {
        let Step::Bind { source, writable: false } = step else { continue };
        for point in points.iter().filter(|point| *point != source && point.exists()) {
            let Ok(inside) = point.strip_prefix(source).map(|rest| target.join(rest)) else { continue };
            // A later step may hide it, or make it writable.
            if !steps[index + 1..].iter().any(|(later, _)| inside.starts_with(later)) {
                more.push((inside, Step::Bind { source: point.clone(), writable: false }));
            }
        }
    }
    steps.append(&mut more);
    steps
}

/// The mount points in a `mountinfo`, but for a user's own FUSE mounts, which the engine may not look at.
fn bindable_points(table: &str) -> Vec<PathBuf> {
    let unescaped = |point: &str| point.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\");
    let mounts = table.lines().filter(|line| !line.contains(" - fuse") || line.contains("allow_other"));
    mounts.filter_map(|line| Some(unescaped(line.split(' ').nth(4)?).into())).collect()
}

/// A folder to mount at `target`, which holds only the mount points of the `steps` beneath that.
fn empty_folder(state_dir: &Path, target: &Path, steps: &[(PathBuf, Step)]) -> Result<PathBuf> {
    let points = steps.iter().filter_map(|(path, step)| match step {
        Step::Bind { source, .. } if path != target => Some((path.strip_prefix(target).ok()?, source.is_dir())),
        _ => None,
    });
    let points = Vec::from_iter(points);
    let folder = state_dir.join("empty").join(&sha256_hex(format!("{points:?}"))[..16]);
    fs::create_dir_all(&folder)?;
    for (path, is_folder) in points {
        let point = folder.join(path);
        fs::create_dir_all(point.parent().filter(|_| !is_folder).unwrap_or(&point))?;
        if !is_folder {
            fs::write(point, "")?;
        }
    }
    Ok(folder)
}

/// The defaults follow the engine's machine once that is known, and leave out what it cannot enforce.
pub fn allowance(spec: &Spec, facts: Option<&Facts>) -> Allowance {
    let options = &spec.options.container;
    let memory = facts.and_then(|facts| facts.memory);
    let mut allowance = Allowance::new(options, options.defaults.map(|it| memory.map_or(it, |all| it.for_memory(all))));
    for (name, limit) in [("memory", &mut allowance.memory), ("pids", &mut allowance.pids)] {
        limit.take_if(|limit| limit.is_default && facts.is_some_and(|facts| facts.lacks.contains(&name)));
    }
    allowance
}

fn host_config(spec: &Spec, facts: &Facts, mounts: Vec<Value>, temporary: &str) -> Value {
    let options = &spec.options.container;
    let allowance = allowance(spec, Some(facts));
    let [memory, pids, size] = [allowance.memory, allowance.pids, allowance.temporary].map(|it| Some(it?.max));
    let size = size.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    // A labelled container can use a host folder only once that is relabelled, which would last, and could lock the
    // folder's other users out.
    let is_unlabelled = facts.has_selinux && mounts.iter().any(|mount| mount["Type"] == "bind");
    let security = [("no-new-privileges", options.docker.no_new_privileges), ("label=disable", is_unlabelled)];
    json!({
        "AutoRemove": true,
        // Any other driver would store all that crosses the link.
        "LogConfig": { "Type": "none" },
        "NetworkMode": if spec.options.network == Network::Open { "default" } else { "none" },
        "CapDrop": ["ALL"],
        "CapAdd": options.docker.cap_add,
        "SecurityOpt": Vec::from_iter(security.into_iter().filter_map(|(option, is_on)| is_on.then_some(option))),
        "Runtime": options.docker.runtime,
        // The gateway is the first process, and reaps.
        "Init": false,
        "Memory": memory,
        "MemorySwap": memory,
        "NanoCpus": options.cpus.map(|cpus| (cpus * 1e9) as u64),
        "PidsLimit": pids,
        "Mounts": mounts,
        // An image need not have one.
        "Tmpfs": { temporary: format!("rw,exec,mode=1777{size}") },
    })
}

/// The container's user whose files belong to this process's user on the host.
fn host_user(facts: &Facts) -> String {
    if facts.is_rootless { "0:0".into() } else { format!("{}:{}", getuid().as_raw(), getgid().as_raw()) }
}

/// Whether what the container writes to a host folder would belong to this process's user.
pub fn writes_as_host_user(spec: &Spec, facts: &Facts) -> bool {
    let options = &spec.options.container;
    let is_host_user = |(user, _): (u32, _)| host_user(facts).starts_with(&format!("{user}:"));
    !facts.remaps_users && (options.user.is_none() || options.numeric_user().is_some_and(is_host_user))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_users_own_fuse_mount_is_not_bound() {
        let table = "30 1 8:1 / /mnt/a\\040disk rw - ext4 /dev/sda1 rw\n\
                     31 1 0:50 / /mnt/own rw shared:1 - fuse.sshfs a: rw,user_id=1000\n\
                     32 1 0:51 / /mnt/all rw - fuseblk /dev/sdb1 rw,user_id=0,allow_other\n";
        assert_eq!(super::bindable_points(table), ["/mnt/a disk", "/mnt/all"].map(std::path::PathBuf::from));
    }
}
