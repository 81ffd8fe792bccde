//! The tools for dependencies and locks.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Call;
use crate::deps::{self, Installation};
use crate::objects::merged;
use crate::posture::{self, Bounds};
use crate::refusal::refuse;
use crate::run::Job;
use crate::{Ecosystem, LockMode, Project, ProjectName, Receipt, Wanted};

fn named_ecosystem(project: &Project, lang: Option<&str>) -> Result<Option<Ecosystem>> {
    let Some(lang) = lang else { return Ok(None) };
    match Ecosystem::of(posture::runtime(project.workbench.posture(), Some(lang), None)?) {
        None => refuse!(InvalidArgument, "only Python and Node have dependencies and locks; {lang} runs unlocked"),
        ecosystem => Ok(ecosystem),
    }
}

/// The ecosystem that `lang` names, else those that the project uses, else Python.
fn ecosystems_for(project: &Project, lang: Option<&str>) -> Result<Vec<Ecosystem>> {
    let folder = project.open()?;
    let has_receipt = |it: &Ecosystem| Receipt::path(project, *it).exists();
    let candidates = [
        named_ecosystem(project, lang)?.into_iter().collect(),
        Ecosystem::used_in(&folder),
        Ecosystem::ALL.into_iter().filter(has_receipt).collect(),
    ];
    Ok(candidates.into_iter().find(|found: &Vec<_>| !found.is_empty()).unwrap_or(vec![Ecosystem::Python]))
}

/// The first ecosystem's result. If there are two, each is also under its key.
fn combined(project: &Project, results: Vec<(Ecosystem, Value)>) -> Value {
    let first = results.first().map(|(_, result)| result.clone()).unwrap_or_default();
    let mut whole = merged(json!({ "project": project.name }), first);
    if results.len() > 1 {
        results.into_iter().for_each(|(ecosystem, result)| whole[ecosystem.key()] = result);
    }
    whole
}

/// Installs those of a run's `deps` that the project lacks, and says whether the run has any.
pub async fn install_missing(project: &Project, job: &Job, wanted: &Wanted, mode: Option<LockMode>) -> Result<bool> {
    let lists = wanted.split(job.ecosystem(), Ecosystem::Python)?;
    let has_any = lists.iter().any(|(_, specs)| !specs.is_empty());
    for (ecosystem, specs) in lists {
        let receipt = Receipt::read(project, ecosystem)?;
        if specs.iter().all(|spec| receipt.as_ref().is_some_and(|receipt| receipt.covers(spec))) {
            continue;
        }
        if matches!(mode, Some(LockMode::Verify | LockMode::Strict)) {
            refuse!(LockMismatch, "`deps` names packages that the lock lacks; add them with code_project_deps_install");
        }
        let bounds = Bounds::for_installs(project.workbench.posture(), None)?;
        deps::install(project, Installation { ecosystem, specs, update: false, writes_receipt: true, bounds }).await?;
    }
    Ok(has_any)
}

/// Add packages to a project with uv or npm, and lock them. Without `deps`, restore exactly what its uv.lock or
/// package-lock.json says.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Install {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    /// Packages to add to the project
    #[serde(default)]
    deps: Wanted,
    /// python or node; default: what the project uses, else python
    lang: Option<String>,
    /// Bring the lock file up to date with an edited manifest
    #[serde(default)]
    update: bool,
    /// false: runs are still checked against the earlier state, until code_project_lock
    write_lock: Option<bool>,
    /// In seconds
    timeout: Option<f64>,
}

pub async fn install(call: Call, Install { name, deps, lang, update, write_lock, timeout }: Install) -> Result<Value> {
    let project = call.workbench.project(&name)?;
    let posture = call.workbench.posture();
    let used = ecosystems_for(&project, lang.as_deref())?;
    let mut lists = deps.split(named_ecosystem(&project, lang.as_deref())?, used[0])?;
    lists.retain(|(_, specs)| !specs.is_empty());
    if lists.is_empty() {
        lists = used.into_iter().map(|ecosystem| (ecosystem, Vec::new())).collect();
    }
    lists.iter().try_for_each(|(ecosystem, _)| named_ecosystem(&project, Some(ecosystem.runtime().name)).map(drop))?;
    let bounds = Bounds::for_installs(posture, timeout)?;
    let writes_receipt = write_lock.unwrap_or(true);
    let mut results = Vec::new();
    for (ecosystem, specs) in lists {
        let installation = Installation { ecosystem, specs, update, writes_receipt, bounds };
        results.push((ecosystem, deps::install(&project, installation).await?));
    }
    Ok(combined(&project, results))
}

/// Record a project's runtime, versions and installed files as they are now, for `lock_mode` to compare with. It
/// installs nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    /// python or node; default: what the project uses, else python
    lang: Option<String>,
    /// Packages that must be there
    #[schemars(with = "Option<Map<String, Value>>")]
    #[serde(default)]
    deps: Wanted,
}

pub async fn lock(call: Call, Lock { name, lang, deps }: Lock) -> Result<Value> {
    let project = call.workbench.project(&name)?;
    let mut results = Vec::new();
    let mut used = ecosystems_for(&project, lang.as_deref())?;
    let lists = deps.split(named_ecosystem(&project, lang.as_deref())?, used[0])?;
    if !lists.is_empty() {
        used = lists.iter().map(|(ecosystem, _)| *ecosystem).collect();
    }
    for ecosystem in used {
        let specs = lists.iter().filter(|(of, _)| *of == ecosystem).flat_map(|(_, specs)| specs).cloned().collect();
        results.push((ecosystem, deps::lock(&project, ecosystem, specs).await?));
    }
    Ok(combined(&project, results))
}

/// Compare a project with its lock and name each difference. It repairs nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    /// python or node; default: what the project uses, else python
    lang: Option<String>,
    /// verify: versions alone; strict (the default): also runtime and files
    #[schemars(with = "Option<String>", extend("enum" = ["verify", "strict"]))]
    #[serde(alias = "lock_mode")]
    mode: Option<LockMode>,
}

pub async fn verify(call: Call, Verify { name, lang, mode }: Verify) -> Result<Value> {
    let project = call.workbench.project(&name)?;
    let mut results = Vec::new();
    for ecosystem in ecosystems_for(&project, lang.as_deref())? {
        let verdict = deps::verify(&project, ecosystem.runtime(), mode.unwrap_or(LockMode::Strict)).await?;
        let receipt = Receipt::read(&project, ecosystem)?.map(|receipt| receipt.summary(ecosystem));
        results.push((ecosystem, merged(json!(verdict), json!({ "lock": receipt }))));
    }
    if results.iter().all(|(_, result)| result["lock"].is_null()) {
        refuse!(NotFound, "the project `{name}` is unlocked; call code_project_deps_install or code_project_lock");
    }
    // Mismatches go first, since the first result is the overall one.
    results.sort_by_key(|(_, result)| result["match"] == true);
    let ok = results[0].1["match"].clone();
    Ok(merged(json!({ "ok": ok }), combined(&project, results)))
}
