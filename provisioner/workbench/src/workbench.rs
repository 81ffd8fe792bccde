//! One owner's projects, runs and tools.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::locks::{Lock, Mode};
use napbox_base::{Audit, Staging, folder_names};
use napbox_config::{Config, WorkbenchConfig};
use napbox_shared::sha256_hex;
use napbox_workspace::{Owner, Provisioner, Workspace};

use crate::ProjectName;

/// In the state directory.
pub const RECORDS_FOLDER: &str = "workbench";

#[derive(Clone)]
pub struct Workbench {
    provisioner: Provisioner,
    config: Arc<Config>,
    pub audit: Audit,
    pub kind: Owner,
    /// For display.
    pub owner: String,
    /// Holds its projects.
    pub folder: PathBuf,
    /// Holds what no run may change.
    pub records: PathBuf,
}

impl Workbench {
    /// This creates nothing.
    pub async fn of(workspace: &Workspace, kind: Owner) -> Result<Self> {
        let provisioner = workspace.provisioner.clone();
        let config = provisioner.config();
        let posture = config.workbench.as_ref();
        let top = &posture.context("the workbench is off; set `projects_dir` under [workbench]")?.projects_dir;
        let (owner, folder) = if kind == Owner::Operator {
            ("the operator".to_owned(), top.clone())
        } else if let Some(owner) = &workspace.store().settings().await?.owner {
            (format!("the owner {owner:?}"), top.join(".owners").join(folder_name(owner)))
        } else {
            (format!("the workspace `{}`", workspace.id()), top.join(".workspaces").join(workspace.id().as_str()))
        };
        // Several configurations, each with its own projects, may share a state directory.
        let key = sha256_hex(folder.as_os_str().as_encoded_bytes());
        let records = config.state_dir.join(RECORDS_FOLDER).join(&key[..32]);
        Ok(Self { provisioner, config, audit: workspace.site.audit(), kind, owner, folder, records })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn posture(&self) -> &WorkbenchConfig {
        self.config().workbench.as_ref().expect("a workbench is made only where the workbench is on")
    }

    pub fn project_names(&self) -> Vec<ProjectName> {
        folder_names(&self.folder)
    }

    /// A folder from which things can be renamed into a project.
    pub fn staging(&self) -> Result<Staging> {
        let folder = self.posture().projects_dir.join(".staging");
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}; check `workbench.projects_dir`", folder.display()))?;
        Staging::new(&folder)
    }

    /// Held while a project is added.
    pub async fn lock(&self) -> Result<Lock> {
        Lock::take(&self.records, "projects.lock", Mode::Exclusive).await
    }

    /// Tells the clients of this owner's workspaces in this process.
    pub async fn announce_tools(&self) {
        for workspace in self.provisioner.held_workspaces() {
            let other = Self::of(&workspace, self.provisioner.owner()).await;
            if other.is_ok_and(|other| other.records == self.records) {
                workspace.servers.router.audiences().announce_new_list("tools").await;
            }
        }
    }
}

/// An owner can be any text. The prefix is for readability, and the digest makes the name unique.
fn folder_name(owner: &str) -> String {
    let start: String = owner.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    format!("{start}_{}", &sha256_hex(owner)[..32])
}
