//! Runs a project, or a snapshot of one, and records the run.

use std::path::Path;

use anyhow::Result;
use napbox_base::blocking;
use napbox_base::locks::Mode;
use napbox_config::Runtime;
use serde_json::{Value, json};

use crate::fence::Setup;
use crate::history::ActiveRun;
use crate::objects::merged;
use crate::posture::Bounds;
use crate::process::Program;
use crate::quota::Unmeasured;
use crate::refusal::{self, refuse};
use crate::turn::Turn;
use crate::{Ecosystem, Fence, Folder, InnerPath, LockMode, Patterns, Project, Workbench, artifacts, deps, quota};

/// The kernel's limit for one argument, and well within that for all.
const MAX_ARGV_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Job {
    pub runtime: Runtime,
    pub entry: InnerPath,
    pub argv: Vec<String>,
    pub stdin: String,
    pub artifacts: Patterns,
    pub bounds: Bounds,
    pub uses_deps: bool,
}

impl Job {
    pub fn ecosystem(&self) -> Option<Ecosystem> {
        Ecosystem::of(self.runtime)
    }

    /// Checks the job against the files in `code`. Returns its fence's setup and its command, which runs in `start`.
    pub fn prepare(&self, code: &Path, start: &Path) -> Result<(Setup, Program)> {
        if self.argv.iter().any(|word| word.contains('\0')) {
            refuse!(InvalidArgument, "an argument holds a NUL, which no program can be given; send it on `stdin`");
        }
        if self.argv.iter().map(|word| word.len() + 1).sum::<usize>() >= MAX_ARGV_BYTES {
            refuse!(InvalidArgument, "the arguments are over {MAX_ARGV_BYTES} bytes; send them on `stdin`");
        }
        let folder = Folder::open(code)?;
        // Go runs a package's folder.
        if !folder.has_folder(&self.entry) {
            folder.file(&self.entry)?;
        }
        let mut setup = Setup { has_devices: true, ..Setup::new(start, self.bounds) };
        // Bytecode would change the installed files, and litter the project.
        setup.env.insert("PYTHONDONTWRITEBYTECODE".into(), "1".into());
        // Otherwise a run that is killed loses what it has printed.
        setup.env.insert("PYTHONUNBUFFERED".into(), "1".into());
        let mut argv: Vec<String> = self.runtime.command.iter().map(|word| (*word).to_owned()).collect();
        if self.uses_deps {
            setup.programs = Ecosystem::program_folders(code, &folder);
            if let Some(ecosystem) = self.ecosystem() {
                argv[0] = ecosystem.interpreter(code, &folder);
            }
        }
        // With `./` no entry is taken for an option.
        argv.push(format!("./{}", self.entry));
        argv.extend((self.runtime.name == "zig").then(|| "--".to_owned()));
        argv.extend(self.argv.iter().cloned());
        Ok((setup, Program { argv, stdin: self.stdin.clone() }))
    }
}

/// A job whose fence has started.
pub struct PreparedRun<'a> {
    pub workbench: &'a Workbench,
    pub job: &'a Job,
    pub fence: Fence,
    pub program: Program,
    /// Where its artifacts will be.
    pub start: &'a Path,
    /// Fields for the record.
    pub subject: Value,
    pub notes: Vec<String>,
}

impl PreparedRun<'_> {
    /// Runs the job, stops the fence and returns the record. `writable_project` is held to its quota.
    pub async fn run(self, writable_project: Option<&Project>) -> Result<Value> {
        let Self { workbench, job, fence, program, start, subject, mut notes } = self;
        let subject = merged(json!({ "entry": job.entry, "lang": job.runtime.name, "argv": job.argv }), subject);
        let workbench = workbench.clone();
        let entry = blocking(move || ActiveRun::begin(&workbench, subject)).await?;
        let over_quota = async {
            match writable_project {
                Some(project) => quota::exceeded(project).await,
                None => std::future::pending().await,
            }
        };
        let unmeasured = match writable_project {
            Some(project) => Some((project, Unmeasured::note(project).await?)),
            None => None,
        };
        let finished = fence.run(&program, over_quota).await;
        let report = fence.report.clone();
        fence.stop().await;
        let mut finished = match finished {
            Ok(finished) => finished,
            Err(error) => return entry.finish(refusal::structured(&error)).and(Err(error)),
        };
        notes.append(&mut finished.notes);
        if let Some((project, run)) = unmeasured
            && let Err(error) = quota::after_run(project, run).await
        {
            notes.push(format!("It cannot run again: {error:#}"));
        }
        let start = start.to_owned();
        let patterns = job.artifacts.clone();
        blocking(move || {
            let result = json!({
                "ok": finished.exit_code == Some(0),
                "exit_code": finished.exit_code,
                "timed_out": finished.timed_out,
                "stdout": finished.stdout,
                "stderr": finished.stderr,
                "truncated": finished.truncated,
                "duration_ms": finished.duration.as_millis() as u64,
                "artifacts": artifacts::keep(&start, &patterns, &entry.folder, &mut notes),
                "notes": notes,
            });
            entry.finish(merged(result, report))
        })
        .await
    }
}

/// Runs `job` in the project itself. Without `mode`, a project that was locked is run with `warn`.
pub async fn in_project(project: &Project, job: &Job, mode: Option<LockMode>) -> Result<Value> {
    let in_use = project.lock_for_use().await?;
    let turn = Turn::wait(&project.workbench).await?;
    quota::before_run(project).await?;
    let starting = project.lock_for_change().await?;
    let folder = project.open()?;
    let (mut setup, program) = job.prepare(&project.path, &project.path)?;

    // A run that can write such a folder could swap it for a symlink just as another fence mounts it. So it is not
    // mounted while such a run is in progress.
    let mut held = vec![in_use];
    let mut is_all_guarded = true;
    for name in Ecosystem::ALL.map(Ecosystem::installed_folder) {
        let lock = format!("writable-{name}");
        let exists = folder.has_folder(name);
        if exists && project.try_lock_alone(&lock)?.is_some() && folder.has_folder(name) {
            setup.guarded.push(project.path.join(name));
        } else {
            held.push(project.lock(&lock, Mode::Shared).await?);
            is_all_guarded &= !exists;
        }
    }
    setup.held = Box::new(held);
    let mut fence = Fence::start_in(turn, &project.workbench, setup).await?;
    drop(starting);
    fence.report["enforced"]["dependencies_read_only"] = (fence.guards && is_all_guarded).into();

    let verdict = deps::check_receipt(project, &project.path, job.runtime, mode, Some(&fence)).await?;
    let mut notes: Vec<String> = verdict.enforce()?.into_iter().collect();
    if !job.uses_deps && job.ecosystem() == Some(Ecosystem::Node) && folder.has_folder("node_modules") {
        notes.push("Node finds node_modules whatever `use_project_deps` says.".into());
    }
    let subject = json!({ "project": project.name, "lock": verdict });
    let run = PreparedRun { workbench: &project.workbench, job, fence, program, start: &project.path, subject, notes };
    run.run(Some(project)).await
}
