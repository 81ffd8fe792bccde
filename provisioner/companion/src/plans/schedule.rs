//! Runs missions at intervals. A due run is claimed in one transaction, so exactly one process gets it.

use std::time::Duration;

use anyhow::{Result, ensure};
use napbox_base::now_ms;
use napbox_shared::WorkspaceId;
use napbox_shared::task;
use napbox_store::Document;
use napbox_workspace::Provisioner;
use serde::{Deserialize, Serialize};

use super::runs::{Run, RunState};
use super::steps::check_toolsets;
use super::{Author, Job, Kind, Plans, Trigger};
use crate::{conflict, invalid};

pub(super) const SCHEDULES: &str = "schedules";
pub(super) const MAX_SCHEDULES: u32 = 20;
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 3600);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    every_ms: i64,
    next_ms: i64,
    paused_by: Option<Pauser>,
    failures_in_a_row: usize,
    /// Runs that fell due while the mission was running or awaited approval.
    skipped: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Pauser {
    Agent,
    Operator,
    Failures,
}

impl Document for Schedule {
    fn due_ms(&self) -> Option<i64> {
        self.paused_by.is_none().then_some(self.next_ms)
    }
}

impl Schedule {
    /// Only the operator can start it again, and that checks its interval.
    pub(super) fn pause_for_transfer(&mut self) -> Result<()> {
        (self.paused_by, self.failures_in_a_row) = (Some(Pauser::Operator), 0);
        Ok(())
    }
}

impl Plans<'_> {
    pub(super) fn schedule_of(&self, id: u32) -> Result<Option<Schedule>> {
        self.documents.get(SCHEDULES, id)
    }

    /// Starts the schedule afresh, with the interval that it had unless `every` is given.
    pub fn schedule(&self, id: u32, every: Option<Duration>, by: Author) -> Result<()> {
        let is_mission = self.plan(id)?.kind == Kind::Mission;
        ensure!(is_mission, invalid(format!("{id} is a plan; only a mission has a schedule")));
        let old = self.schedule_to_change(id, by)?;
        let full = format!("this workspace has its {MAX_SCHEDULES} schedules; `unschedule` one");
        ensure!(old.is_some() || self.documents.count(SCHEDULES)? < MAX_SCHEDULES, conflict(full));
        let every = every.or(old.map(|old| Duration::from_millis(old.every_ms.unsigned_abs())));
        let every = every.ok_or_else(|| invalid("`every` is missing; give an interval, such as \"30m\""))?;
        let shortest = self.workspace.config().companion.min_interval.max(Duration::from_millis(1));
        let out_of_range = format!(
            "`every` must be from {} (`min_interval` under [companion]) to a year",
            humantime::format_duration(shortest)
        );
        ensure!((shortest..=LONGEST_INTERVAL).contains(&every), invalid(out_of_range));
        let every_ms = every.as_millis() as i64;
        self.documents.put(SCHEDULES, id, &Schedule { every_ms, next_ms: now_ms() + every_ms, ..Schedule::default() })
    }

    pub fn pause(&self, id: u32, by: Author) -> Result<()> {
        let missing = format!("{} has no schedule, so there is nothing to pause", self.plan(id)?);
        let schedule = self.schedule_to_change(id, by)?.ok_or_else(|| conflict(missing))?;
        let paused_by = Some(if by == Author::Operator { Pauser::Operator } else { Pauser::Agent });
        self.documents.put(SCHEDULES, id, &Schedule { paused_by, ..schedule })
    }

    pub fn unschedule(&self, id: u32, by: Author) -> Result<()> {
        self.schedule_to_change(id, by)?;
        self.documents.remove(SCHEDULES, id)
    }

    fn schedule_to_change(&self, id: u32, by: Author) -> Result<Option<Schedule>> {
        let schedule = self.schedule_of(id)?;
        let is_held = schedule.as_ref().is_some_and(|schedule| schedule.paused_by == Some(Pauser::Operator));
        ensure!(by == Author::Operator || !is_held, "the operator paused mission {id}, and alone can change that");
        Ok(schedule)
    }

    pub(super) fn count_for_schedule(&self, run: &Run) -> Result<()> {
        let Some(mut schedule) = self.schedule_of(run.plan_id)? else { return Ok(()) };
        match (run.state, run.trigger) {
            (RunState::Passed, _) => schedule.failures_in_a_row = 0,
            (RunState::Failed, Trigger::Schedule { .. }) => schedule.failures_in_a_row += 1,
            _ => return Ok(()),
        }
        if schedule.failures_in_a_row >= self.workspace.config().companion.max_failures {
            schedule.paused_by.get_or_insert(Pauser::Failures);
        }
        self.documents.put(SCHEDULES, run.plan_id, &schedule)
    }

    /// `None` if another process claimed the run first, or it is skipped.
    fn claim_due_run(&self, id: u32) -> Result<Option<Job>> {
        let now = now_ms();
        let schedule = self.schedule_of(id)?.filter(|schedule| schedule.due_ms().is_some_and(|due| due <= now));
        let Some(mut schedule) = schedule else { return Ok(None) };
        // Missed runs collapse into the latest, so the schedule does not drift.
        let due_ms = now - (now - schedule.next_ms) % schedule.every_ms;
        schedule.next_ms = due_ms + schedule.every_ms;
        let is_runnable = self.refuse_unless_runnable(&self.plan(id)?).is_ok();
        schedule.skipped += u64::from(!is_runnable);
        self.documents.put(SCHEDULES, id, &schedule)?;
        is_runnable.then(|| self.start(id, Trigger::Schedule { due_ms })).transpose()
    }
}

/// Claims the runs that are due, in one workspace or in all.
pub async fn take_due_jobs(provisioner: &Provisioner, only: Option<&WorkspaceId>) -> Result<Vec<Job>> {
    check_toolsets(&provisioner.config())?;
    let due = provisioner.store().due_documents(SCHEDULES, now_ms(), only).await?;
    let mut jobs = Vec::new();
    for (id, mission) in due {
        match super::change(&provisioner.workspace(id.clone()), move |plans| plans.claim_due_run(mission)).await {
            Ok(job) => jobs.extend(job),
            Err(error) => tracing::warn!("cannot start mission {mission} of `{id}`: {error:#}"),
        }
    }
    Ok(jobs)
}

/// Runs until the provisioner shuts down. A process without the tools leaves the schedules to one that has them.
pub async fn run_scheduler(provisioner: Provisioner, only: Option<WorkspaceId>) {
    while check_toolsets(&provisioner.config()).is_ok() && !provisioner.host().pool.is_closed() {
        match take_due_jobs(&provisioner, only.as_ref()).await {
            Ok(jobs) => jobs.into_iter().for_each(|job| drop(task::spawn(job.run()))),
            Err(error) => tracing::warn!("cannot look at the schedules: {error:#}"),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub fn parse_interval(text: &str) -> Result<Duration> {
    let why = "`every` must be a length of time with its unit, such as \"30m\", \"1h 30m\" or \"1d\"";
    humantime::parse_duration(text.trim()).map_err(|_| invalid(why))
}
