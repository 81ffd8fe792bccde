//! Says where a workspace's paths lie on this host. Nothing here wakes the sandbox.

use std::path::PathBuf;

use napbox_base::{OWN_FOLDER, SKILLS_FOLDER};

use super::Files;
use crate::host_files::Area;

impl Files {
    /// The name and the source of each mount that `path` lies in or above.
    pub async fn mounts_at(&self, path: &str) -> Vec<(String, PathBuf)> {
        let Ok(located) = self.layout().await.parse(path) else { return Vec::new() };
        let is_there = |name: &String| match &located.area {
            Area::Workdir => located.is_top(),
            Area::Mount(own) => own == name,
            Area::Project => false,
        };
        let config = self.site.config();
        let mounts = config.sandbox.mounts.iter().filter(|mount| is_there(&mount.name));
        mounts.map(|mount| (mount.name.clone(), mount.source.clone())).collect()
    }

    /// The one place on this host that has all that listing `path` shows. It is for watching, and not for reading: the
    /// sandbox can put a link there at any moment.
    pub async fn host_path(&self, path: &str) -> Option<PathBuf> {
        let named = self.layout().await.parse(path).ok()?;
        let (located, place) = self.on_host(move |_, files| files.place_of(&named)).await.ok()?;
        let has_mounts = located.is_top() && !self.site.config().sandbox.mounts.is_empty();
        // Listing these two may first deliver a skill or recover an offload.
        let is_managed = located.is_in(SKILLS_FOLDER) || located.is_in(OWN_FOLDER);
        let is_plain = located.area != Area::Workdir
            || !(has_mounts || is_managed || self.lifecycle.checkpoints.is_elsewhere().await);
        is_plain.then_some(place)
    }
}
