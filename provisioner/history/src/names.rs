//! Turns tracked paths into those that the model writes, and back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use napbox_base::{ErrorKind, first_chars, printable};
use napbox_shared::tracking::{BString, ByteSlice, area_of, is_within, join};
use napbox_shared::without_dots;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

pub const WORKDIR: &str = "workdir";
pub const HOME: &str = "home";
/// The one area of the manifest of a workspace's added skills.
pub const ADDED_SKILLS: &str = "added-skills";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');
const MAX_SHOWN_CHARS: usize = 300;

#[derive(Clone, Default)]
pub struct Names {
    /// Where tools' relative paths start.
    pub start: PathBuf,
    /// Tracked folders, each with a path by which the sandbox reaches it. The first that fits is shown.
    pub places: Vec<(BString, PathBuf)>,
    /// Tracked paths that the sandbox must not read or cannot change now, whatever an older checkpoint has there.
    pub excluded: Vec<BString>,
}

/// The name of the area for one of the user's folders.
pub fn area_name(folder: &Path) -> String {
    percent_encode(folder.as_os_str().as_bytes(), ESCAPED).to_string()
}

/// Whether it is in the workdir or the home, and not in one of the user's folders.
pub fn is_own(path: &[u8]) -> bool {
    [WORKDIR, HOME].iter().any(|area| *area == area_of(path))
}

impl Names {
    pub fn show(&self, path: &[u8]) -> String {
        let place = self.places.iter().find(|(folder, _)| is_within(path, folder));
        let (shown, known) = match place {
            Some((folder, shown)) => (shown.as_os_str().as_bytes().into(), folder.len()),
            None => (Vec::from_iter(percent_decode(area_of(path))), area_of(path).len()),
        };
        let whole = [&shown, &path[known..]].concat();
        let whole = Path::new(OsStr::from_bytes(&whole));
        let text = whole.strip_prefix(&self.start).unwrap_or(whole).as_os_str().as_bytes().to_str_lossy();
        printable(&first_chars(if text.is_empty() { "." } else { &text }, MAX_SHOWN_CHARS))
    }

    /// `None` if history does not cover the path.
    pub fn parse(&self, text: &str) -> Option<BString> {
        let whole = if Path::new(text).starts_with("~") { text.into() } else { self.start.join(text) };
        let whole = without_dots(&whole);
        let inside = self.places.iter().filter_map(|(folder, shown)| Some((folder, whole.strip_prefix(shown).ok()?)));
        let (folder, inner) = inside.min_by_key(|(_, inner)| inner.as_os_str().len())?;
        Some(if inner.as_os_str().is_empty() { folder.clone() } else { join(folder, inner.as_os_str().as_bytes()) })
    }

    /// Whether this configuration gives the sandbox the area of `path`.
    pub fn has_area_of(&self, path: &[u8]) -> bool {
        self.places.iter().any(|(folder, _)| folder == area_of(path))
    }

    pub fn refuse_foreign<'a>(&self, mut paths: impl Iterator<Item = &'a BString>) -> Result<()> {
        let Some(path) = paths.find(|path| !self.has_area_of(path)) else { return Ok(()) };
        bail!(ErrorKind::Conflict.error(format!(
            "the checkpoint has files in {}, which this configuration does not give the sandbox; use the --config or --project \
             that it was made with",
            self.show(area_of(path))
        )))
    }

    pub fn is_excluded(&self, path: &[u8]) -> bool {
        self.excluded.iter().any(|excluded| is_within(path, excluded))
    }
}
