//! Which folders of a project can be made again. Names such as `build` and `dist` may hold sources, so they do not count.

use super::{join, parent_of};

const NAMES: &[&str] = &["node_modules", ".next", ".nuxt", ".svelte-kit", ".turbo", ".gradle", ".tox"];
/// The first marks the caches and build folders of cargo, pytest, uv and others; the second a Python environment.
const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
/// Files whose tools fill a `target` beside them.
const BUILD_FILES: &[&str] = &["Cargo.toml", "pom.xml"];

pub fn is_rebuildable(folder: &[u8], exists: impl Fn(&[u8]) -> bool) -> bool {
    let Some(parent) = parent_of(folder) else { return false };
    let name = &folder[parent.len() + 1..];
    let has_any = |folder: &[u8], files: &[&str]| files.iter().any(|file| exists(&join(folder, file.as_bytes())));
    NAMES.iter().any(|known| known.as_bytes() == name)
        || has_any(folder, MARKERS)
        || (name == b"target" && has_any(parent, BUILD_FILES))
}
