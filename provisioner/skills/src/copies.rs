//! A workspace's `skills` folder as the host sees it. The sandbox can put anything there.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use napbox_base::SKILLS_FOLDER;

use crate::folder::{Origin, node_of, open_beneath};
use crate::{MAX_FOLDER_ENTRIES, Node, SkillFolder};

pub struct Copies {
    /// The host folder that holds the workdir's files. It need not exist.
    pub host_workdir: PathBuf,
    /// The workdir as commands see it; empty while that is unknown.
    pub workdir: PathBuf,
}

impl Copies {
    pub fn has(&self, folder: &str) -> bool {
        self.root().is_ok_and(|root| root.symlink_metadata(path_of(folder)).is_ok())
    }

    /// The name of everything in the `skills` folder.
    pub fn folders(&self) -> Vec<String> {
        let entries = self.root().and_then(|root| root.read_dir(SKILLS_FOLDER)).into_iter().flatten();
        entries.take(MAX_FOLDER_ENTRIES).filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
    }

    /// `None` if it is not a folder with a manifest.
    pub fn open_skill(&self, folder: &str) -> io::Result<Option<SkillFolder>> {
        let path = path_of(folder);
        let file = self.follow(&path)?;
        if !file.metadata()?.is_dir() {
            return Ok(None);
        }
        SkillFolder::new(Dir::from_std_file(file), Origin::Workspace, |name| self.follow(&path.join(name)))
    }

    /// Of a skill, or of a folder that skills share.
    pub fn fingerprint(&self, folder: &str) -> Option<String> {
        let plain = || self.follow(&path_of(folder)).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_dir()));
        self.open_skill(folder)
            .ok()?
            .or_else(|| Some(SkillFolder::without_manifest(Dir::from_std_file(plain()?), Origin::Workspace)))?
            .fingerprint()
            .ok()
    }

    /// `path` starts at the `skills` folder.
    pub fn open(&self, path: &Path) -> io::Result<Node> {
        node_of(open_beneath(&self.root()?, &path_of(path))?)
    }

    /// The `skills` folder, made if it is missing.
    pub fn create(&self) -> io::Result<Dir> {
        let root = self.root()?;
        match root.create_dir(SKILLS_FOLDER) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => root.open_dir(SKILLS_FOLDER),
        }
    }

    /// Restores the permissions needed to move `folder`, which a command may have removed.
    pub fn unlock(&self, folder: &str) {
        let Ok(root) = self.root() else { return };
        for path in [SKILLS_FOLDER.into(), path_of(folder)] {
            let folder = root.symlink_metadata(&path).ok().filter(|metadata| metadata.is_dir());
            if let Some(mode) = folder.map(|folder| folder.permissions().mode()).filter(|mode| mode & 0o700 != 0o700) {
                root.set_permissions(&path, Permissions::from_mode(mode | 0o700)).ok();
            }
        }
    }

    pub fn host_path(&self, folder: &str) -> PathBuf {
        self.host_workdir.join(path_of(folder))
    }

    /// Opens `path`. It may be an absolute link into the workdir, using the sandbox's path for it.
    fn follow(&self, path: &Path) -> io::Result<File> {
        let root = self.root()?;
        open_beneath(&root, path).or_else(|error| {
            let Ok(target) = root.read_link_contents(path) else { return Err(error) };
            let inside = target.strip_prefix(&self.workdir).ok().and_then(|rest| open_beneath(&root, rest).ok());
            inside.ok_or_else(|| {
                io::Error::other("it is a link that leads nowhere or out of the workdir; copy the files in")
            })
        })
    }

    fn root(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(&self.host_workdir, ambient_authority())
    }
}

fn path_of(folder: impl AsRef<Path>) -> PathBuf {
    Path::new(SKILLS_FOLDER).join(folder)
}
