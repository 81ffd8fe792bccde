//! The environment of commands in a sandbox. Of the host's own, only parts of `PATH` reach it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_base::{host_path, path_text};
use napbox_shared::protocol::{IMAGE_PATH, Settings};

use super::view::{Origin, resolve};
use super::{Spec, View};

/// Where things are, as the sandbox sees them.
pub struct SandboxPaths<'a> {
    pub workdir: &'a Path,
    pub home: &'a Path,
    pub temporary: &'a Path,
    pub gateway_dir: &'a Path,
}

impl<'a> SandboxPaths<'a> {
    /// For a sandbox with its own root, where the gateway has a fixed path.
    pub fn in_own_root(workdir: &'a Path, home: &'a Path, temporary: &'a str) -> Self {
        Self { workdir, home, temporary: temporary.as_ref(), gateway_dir: super::layout::GATEWAY_DIR.as_ref() }
    }
}

/// The folders on the host's `PATH` that lie in `read_only` paths.
pub fn toolchain_path(view: &View) -> Vec<PathBuf> {
    let toolchains = || view.grants.iter().filter(|grant| grant.origin == Origin::ReadOnly);
    let folders = host_path().into_iter().map(|folder| resolve(&folder).real);
    folders.filter(|folder| toolchains().any(|grant| folder.starts_with(&grant.source))).collect()
}

const FOR_PROGRAMS: [(&str, &str); 2] = [
    // Nobody is there to use an editor, so git takes the message that it proposes.
    ("GIT_EDITOR", "true"),
    // Firefox's pages crash when it cannot set up a user namespace for them.
    ("MOZ_ASSUME_USER_NS", "0"),
];

/// As [`settings`], on top of the variables of an image.
pub fn settings_for_image(spec: &Spec, view: &View, paths: &SandboxPaths) -> Result<Settings> {
    Ok(Settings { keeps_image_env: true, ..settings(spec, view, paths, &toolchain_path(view), IMAGE_PATH, &[])? })
}

/// `kept_path` goes first on `PATH`. `defaults` are the backend's variables. The operator's `env` overrides both.
pub fn settings(
    spec: &Spec,
    view: &View,
    paths: &SandboxPaths,
    kept_path: &[PathBuf],
    system_path: &str,
    defaults: &[(&str, &str)],
) -> Result<Settings> {
    let home = path_text(paths.home)?;
    let temporary = path_text(paths.temporary)?;
    let kept: String = kept_path.iter().filter_map(|folder| Some(format!("{}:", folder.to_str()?))).collect();
    let path = format!("{kept}{home}/.local/bin:{system_path}");
    let common =
        [("PATH", path.as_str()), ("HOME", home), ("TMPDIR", temporary), ("LANG", "C.UTF-8"), ("TERM", "dumb")];
    // rustup looks for its toolchains in the home, which is not the host's here.
    let rustup = view.grants.iter().find(|grant| grant.origin == Origin::ReadOnly && grant.source.ends_with(".rustup"));
    let rustup = rustup.and_then(|grant| Some(("RUSTUP_HOME", grant.source.to_str()?)));
    let variables = common.iter().chain(&FOR_PROGRAMS).chain(&rustup).chain(defaults);
    let mut env: BTreeMap<String, String> = variables.map(|(name, value)| ((*name).into(), (*value).into())).collect();
    env.extend(spec.options.env.clone());
    *env.entry("PATH".into()).or_default() += &format!(":{}", path_text(paths.gateway_dir)?);

    let start_dir = path_text(spec.options.project.as_deref().unwrap_or(paths.workdir))?.into();
    Ok(Settings { start_dir, scratch_dir: format!("{temporary}/napbox"), env, ..Settings::default() })
}
