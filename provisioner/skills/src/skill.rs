//! One skill as a workspace has it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use napbox_base::one_line;

use crate::{Header, MANIFEST, Node, NotFound, Reach, SkillFolder, SourceSkill};

const MAX_LISTED_FILES: usize = 100;
const MAX_LIST_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Skill {
    pub name: String,
    /// Its folder under `<workdir>/skills`.
    pub folder: String,
    pub header: Arc<Header>,
    /// Its source, if that was looked at and has this name.
    pub source: Option<Arc<SourceSkill>>,
}

pub struct OpenSkill {
    pub skill: Skill,
    pub files: SkillFolder,
    /// Its folder as commands see it.
    pub base: PathBuf,
    /// The folder on this host from which it is read.
    pub host_path: PathBuf,
}

impl Skill {
    pub(crate) fn of_source(folder: &str, source: &Arc<SourceSkill>) -> Self {
        let SourceSkill { name, header, .. } = &**source;
        Self { name: name.clone(), folder: folder.into(), header: header.clone(), source: Some(source.clone()) }
    }

    pub(crate) fn of_copy(folder: &str, header: Arc<Header>, source: Option<&Arc<SourceSkill>>) -> Self {
        let renamed =
            header.name.clone().filter(|name| source.is_none_or(|source| source.header.name.as_ref() != Some(name)));
        let name = renamed.or(source.map(|source| source.name.clone())).unwrap_or_else(|| one_line(folder));
        Self { source: source.filter(|source| source.name == name).cloned(), name, folder: folder.into(), header }
    }
}

impl OpenSkill {
    /// `path` starts at the skill's folder.
    pub fn open_path(&self, path: &Path) -> Result<Node> {
        self.files.open(path).map_err(|error| {
            let shown = self.base.join(path);
            let cause = match error.kind() {
                _ if is_missing(&error) => "does not exist".into(),
                ErrorKind::PermissionDenied if error.raw_os_error().is_none() => "is a link out of the skill".into(),
                _ => format!("cannot be read: {error}"),
            };
            anyhow!(NotFound(format!("{} {cause}.\n{}", shown.display(), self.file_list())))
        })
    }

    /// The bundled files, shallow ones first, up to a cap.
    pub fn file_list(&self) -> String {
        let contents = self.files.contents(Reach::Authored);
        let bundled: Vec<_> = contents.files().filter(|path| *path != Path::new(MANIFEST)).collect();
        let mut list = if bundled.is_empty() {
            format!("The skill has no files but {MANIFEST}.")
        } else {
            format!("Files beside {MANIFEST} (open one with `read`, or `skill` and its `file`):")
        };
        for (count, path) in bundled.iter().enumerate() {
            if count == MAX_LISTED_FILES || list.len() > MAX_LIST_BYTES {
                list += &format!("\n… and {} more; give a folder as `file` to list it.", bundled.len() - count);
                break;
            }
            list += &format!("\n{}", path.display());
        }
        for warning in contents.excess.iter().chain(&contents.warnings).take(5) {
            list += &format!("\nNote: {warning}");
        }
        list
    }
}

pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
