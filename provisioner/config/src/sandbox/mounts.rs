//! `sandbox.mounts`.

use std::path::PathBuf;

use anyhow::Result;

use crate::{Setting, Sources};

/// The folders of the workdir that napbox fills itself.
const RESERVED_MOUNT_NAMES: &[&str] = &["skills", napbox_base::OWN_FOLDER];

/// A host folder that appears as `<workdir>/<name>`.
#[derive(Clone)]
pub struct MountConfig {
    pub source: PathBuf,
    /// The source's path with its symlinks still in it.
    pub as_named: PathBuf,
    pub name: String,
    pub writable: bool,
}

pub fn read(sources: &Sources) -> Result<Vec<MountConfig>> {
    let mut mounts: Vec<MountConfig> = Vec::new();
    sources.read_each("sandbox.mounts", |setting| {
        let mount = mount(setting)?;
        match mounts.iter().find(|other| other.name == mount.name) {
            None => mounts.push(mount),
            Some(other) if other.source != mount.source => {
                return Err(setting.error(format!(
                    "names both {} and {}, which would each be <workdir>/{}; mount a link with another name to one of them",
                    other.source.display(),
                    mount.source.display(),
                    mount.name
                )));
            }
            Some(other) if other.writable != mount.writable => {
                return Err(setting.error(format!("names {} with and without `:ro`; keep one", mount.source.display())));
            }
            Some(_) => {}
        }
        Ok(())
    })?;
    Ok(mounts)
}

/// The path in `PATH`, `PATH:ro` or `PATH:rw`, and whether it is writable.
pub fn path(setting: &Setting) -> Result<(PathBuf, bool)> {
    let text = setting.field.text()?;
    let (text, writable) = match text.rsplit_once(':') {
        Some((path, mode)) if mode.eq_ignore_ascii_case("ro") => (path, false),
        Some((path, mode)) if mode.eq_ignore_ascii_case("rw") => (path, true),
        _ => (text, true),
    };
    Ok((setting.path_from(text)?, writable))
}

fn mount(setting: &Setting) -> Result<MountConfig> {
    let (path, writable) = path(setting)?;
    let invalid = |reason: &str| setting.error(format!("names {}, {reason}", path.display()));
    if !path.exists() && path.to_string_lossy().contains(':') {
        let advice = "write PATH or PATH:ro, and it appears under its own name in the workdir";
        return Err(invalid(&format!("which does not exist; {advice}")));
    }
    let source = setting.real_folder(&path)?;
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| invalid("which has no name to appear under; name a folder in it"))?;
    if RESERVED_MOUNT_NAMES.contains(&name) {
        let advice = "mount a link with another name, or give skills with --skills";
        return Err(invalid(&format!("but <workdir>/{name} is napbox's own; {advice}")));
    }
    Ok(MountConfig { source, name: name.to_owned(), as_named: path, writable })
}
