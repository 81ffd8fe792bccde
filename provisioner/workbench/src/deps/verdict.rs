//! Compares a project with its receipt. Nothing is repaired.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use napbox_base::blocking;
use napbox_config::Runtime;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::receipt::{State, installed_files, listed};
use super::{Ecosystem, Receipt, Versions, runtime_in};
use crate::fence::Setup;
use crate::posture::Bounds;
use crate::refusal::Code;
use crate::{Fence, Folder, Project};

const MAX_REPORTED: usize = 50;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LockMode {
    Ignore,
    /// Reports what `Strict` would refuse.
    Warn,
    /// The declared, locked and installed versions.
    Verify,
    /// Also the runtime, and each byte of the manifest, the lock file and the installed files.
    Strict,
}

#[derive(Serialize)]
pub struct Verdict {
    mode: LockMode,
    /// `matches`, `differs`, `unlocked` or `ignored`.
    status: &'static str,
    #[serde(rename = "match")]
    is_match: bool,
    /// At most `MAX_REPORTED`.
    mismatches: Vec<Mismatch>,
    mismatch_count: usize,
    #[serde(skip)]
    runtime: Runtime,
}

#[derive(Serialize)]
struct Mismatch {
    field: String,
    expected: Option<String>,
    actual: Option<String>,
}

impl Verdict {
    /// Fails if the mode forbids the run. Otherwise returns the warning, if any.
    pub fn enforce(&self) -> Result<Option<String>> {
        let name = self.runtime.name;
        let trouble = match self.status {
            "differs" => self.differences(),
            "unlocked" if Ecosystem::of(self.runtime).is_none() => {
                format!("{name} is unlocked, since only Python and Node have locks; leave out the lock mode")
            }
            "unlocked" => "the project is unlocked; call code_project_deps_install or code_project_lock".into(),
            _ => return Ok(None),
        };
        match self.mode {
            LockMode::Verify | LockMode::Strict => Err(Code::LockMismatch.error_with(trouble, json!({ "lock": self }))),
            LockMode::Warn => Ok(Some(format!("Warning: {trouble}"))),
            LockMode::Ignore => Ok(None),
        }
    }

    fn differences(&self) -> String {
        let shown = |value: &Option<String>| value.clone().unwrap_or_else(|| "nothing".into());
        let line =
            |it: &Mismatch| format!("\n- {}: expected {}, found {}", it.field, shown(&it.expected), shown(&it.actual));
        let mut text: String = self.mismatches.iter().map(line).collect();
        if self.mismatch_count > MAX_REPORTED {
            text += &format!("\n- and {} more", self.mismatch_count - MAX_REPORTED);
        }
        format!(
            "the project differs from its lock:{text}\ncode_project_deps_install restores it, and code_project_lock accepts it as it is."
        )
    }
}

/// Compares the project, or its snapshot at `path`, with its receipt. Comparing the runtime needs a `fence`.
pub async fn check_receipt(
    project: &Project,
    path: &Path,
    runtime: Runtime,
    mode: Option<LockMode>,
    fence: Option<&Fence>,
) -> Result<Verdict> {
    let unchecked =
        |mode, status| Verdict { mode, status, is_match: false, mismatches: Vec::new(), mismatch_count: 0, runtime };
    let Some(ecosystem) = Ecosystem::of(runtime).filter(|ecosystem| Receipt::path(project, *ecosystem).exists()) else {
        return Ok(unchecked(mode.unwrap_or(LockMode::Ignore), "unlocked"));
    };
    let mode = mode.unwrap_or(LockMode::Warn);
    if mode == LockMode::Ignore {
        return Ok(unchecked(mode, "ignored"));
    }
    let mut present_runtime = None;
    if let Some(fence) = fence.filter(|_| mode != LockMode::Verify) {
        let found = runtime_in(fence, ecosystem, path).await;
        present_runtime = Some(found.unwrap_or_else(|error| format!("none ({error:#})")));
    }
    let project = project.clone();
    let folder = Folder::open(path)?;
    let compared = blocking(move || {
        let Some(receipt) = Receipt::read(&project, ecosystem)? else { return Ok(None) };
        let mut found = Vec::new();
        if let Some(present) = present_runtime {
            note(&mut found, "runtime", Some(receipt.runtime.clone()), Some(present));
        }
        if let Err(error) = compare(&receipt, ecosystem, &folder, mode, &mut found) {
            note(&mut found, "files", Some("readable ones".into()), Some(format!("{error:#}")));
        }
        Ok(Some(found))
    });
    let Some(mut mismatches) = compared.await? else { return Ok(unchecked(mode, "unlocked")) };
    let mismatch_count = mismatches.len();
    let is_match = mismatches.is_empty();
    mismatches.truncate(MAX_REPORTED);
    let status = if is_match { "matches" } else { "differs" };
    Ok(Verdict { mode, status, is_match, mismatches, mismatch_count, runtime })
}

/// The check that a run with `mode` would make.
pub async fn verify(project: &Project, runtime: Runtime, mode: LockMode) -> Result<Verdict> {
    let _in_use = project.lock_for_use().await?;
    if !matches!(mode, LockMode::Warn | LockMode::Strict) {
        return check_receipt(project, &project.path, runtime, Some(mode), None).await;
    }
    let staging = project.workbench.staging()?;
    let fence = inspection_fence(project, staging.path()).await?;
    let verdict = check_receipt(project, &project.path, runtime, Some(mode), Some(&fence)).await;
    fence.stop().await;
    verdict
}

/// An offline fence that starts in `folder` and can only read the project. The project chooses what runs in it, so it
/// has none of the installers' variables.
pub async fn inspection_fence(project: &Project, folder: &Path) -> Result<Fence> {
    let mut setup = Setup::new(folder, Bounds::offline(project.workbench.posture()));
    setup.programs = Ecosystem::program_folders(&project.path, &project.open()?);
    setup.read_only.push(project.path.clone());
    Fence::start(&project.workbench, setup).await
}

fn compare(
    receipt: &Receipt,
    ecosystem: Ecosystem,
    folder: &Folder,
    mode: LockMode,
    found: &mut Vec<Mismatch>,
) -> Result<()> {
    fn versions(versions: &Versions) -> BTreeMap<&str, String> {
        versions.iter().map(|(name, versions)| (name.as_str(), listed(versions))).collect()
    }
    let then = &receipt.state;
    let now = State::of(ecosystem, folder)?;
    for line in then.declared.symmetric_difference(&now.declared) {
        let field = format!("declared in {}", ecosystem.manifest());
        note(found, &field, then.declared.get(line).cloned(), now.declared.get(line).cloned());
    }
    note_each(found, "locked version of ", versions(&then.locked), versions(&now.locked));
    note_each(found, "installed version of ", versions(&then.installed), versions(&now.installed));
    if mode != LockMode::Verify {
        note(found, &format!("file {}", ecosystem.manifest()), then.manifest_sha256.clone(), now.manifest_sha256);
        note(found, &format!("file {}", ecosystem.lock_file()), then.lock_sha256.clone(), now.lock_sha256);
        let files = installed_files(ecosystem, folder, &receipt.files)?;
        let prefix = format!("file {}/", ecosystem.installed_folder());
        note_each(found, &prefix, receipt.files.contents(), files.contents());
    }
    Ok(())
}

fn note(found: &mut Vec<Mismatch>, field: &str, expected: Option<String>, actual: Option<String>) {
    let short = |text: Option<String>| text.map(|text| format!("{text:.500}"));
    if expected != actual {
        found.push(Mismatch { field: format!("{field:.500}"), expected: short(expected), actual: short(actual) });
    }
}

fn note_each<'a>(
    found: &mut Vec<Mismatch>,
    prefix: &str,
    mut then: BTreeMap<&'a str, String>,
    mut now: BTreeMap<&'a str, String>,
) {
    for name in then.keys().chain(now.keys()).copied().collect::<BTreeSet<_>>() {
        note(found, &format!("{prefix}{name}"), then.remove(name), now.remove(name));
    }
}
