//! A mission's schedule, and who may change it.

use std::time::Duration;

use anyhow::{Result, ensure};
use napbox_base::now_ms;
use napbox_store::Document;
use serde::{Deserialize, Serialize};

use super::runs::{Run, RunState};
use super::{Author, Changes, Job, Kind, Plan, Plans, Trigger};
use crate::{conflict, invalid};

pub(super) const SCHEDULES: &str = "schedules";
pub(super) const MAX_SCHEDULES: u32 = 20;
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    every_ms: i64,
    next_ms: i64,
    /// Who chose the interval. 0.1.0 did not record it.
    #[serde(default)]
    set_by: Option<Author>,
    paused_by: Option<Pauser>,
    /// Whether its pause is the one with which it was imported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_imported: bool,
    failures_in_a_row: usize,
    /// Turns at which the mission could not be started.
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
        (self.paused_by, self.is_imported, self.failures_in_a_row) = (Some(Pauser::Operator), true, 0);
        Ok(())
    }

    /// In doubt it is the operator's, if they have had a hand in the mission.
    fn owner(&self, plan: &Plan) -> Author {
        let has_had_a_hand = plan.needs_approval || plan.was_edited_by_operator;
        self.set_by.unwrap_or(if has_had_a_hand { Author::Operator } else { Author::Agent })
    }
}

impl Plans<'_> {
    pub(super) fn schedule_of(&self, id: u32) -> Result<Option<Schedule>> {
        self.documents.get(SCHEDULES, id)
    }

    /// Sets the interval, which leaves a pause as it is. Without `every` it ends the pause.
    pub fn schedule(&self, id: u32, every: Option<Duration>, by: Author) -> Result<()> {
        let plan = self.plan(id)?;
        ensure!(plan.kind == Kind::Mission, invalid(format!("{id} is a plan; only a mission has a schedule")));
        let old = self.schedule_to_change(&plan, by)?;
        let full = format!("this workspace has its {MAX_SCHEDULES} schedules; `unschedule` one");
        ensure!(old.is_some() || self.documents.count(SCHEDULES)? < MAX_SCHEDULES, conflict(full));
        let Some(every) = every else {
            let old = old.ok_or_else(|| invalid("`every` is missing; give an interval, such as \"30m\""))?;
            return if old.paused_by.is_some() { self.end_pause(id, &old) } else { Ok(()) };
        };
        let every_ms = self.checked_interval(every)?;
        let mut schedule = old.unwrap_or_default();
        if schedule.every_ms != every_ms {
            (schedule.every_ms, schedule.next_ms) = (every_ms, now_ms() + every_ms);
            // An approval is also one of how often the mission runs unattended.
            if by == Author::Agent && plan.needs_approval {
                let note = Some(format!("Scheduled every {}", humantime::format_duration(every)));
                self.revise(id, Changes { note, ..Changes::default() }, by)?;
            }
        }
        self.documents.put(SCHEDULES, id, &Schedule { set_by: Some(by), ..schedule })
    }

    fn end_pause(&self, id: u32, old: &Schedule) -> Result<()> {
        let every_ms = self.checked_interval(Duration::from_millis(old.every_ms.unsigned_abs()))?;
        let fresh = Schedule { every_ms, next_ms: now_ms() + every_ms, set_by: old.set_by, ..Schedule::default() };
        self.documents.put(SCHEDULES, id, &fresh)
    }

    /// In milliseconds.
    fn checked_interval(&self, every: Duration) -> Result<i64> {
        let shortest = self.workspace.config().companion.min_interval.max(Duration::from_millis(1));
        let out_of_range = format!(
            "`every` must be from {} (`min_interval` under [companion]) to a year",
            humantime::format_duration(shortest)
        );
        ensure!((shortest..=LONGEST_INTERVAL).contains(&every), invalid(out_of_range));
        Ok(every.as_millis() as i64)
    }

    pub fn pause(&self, id: u32, by: Author) -> Result<()> {
        let plan = self.plan(id)?;
        let missing = format!("{plan} has no schedule, so there is nothing to pause");
        let schedule = self.schedule_to_change(&plan, by)?.ok_or_else(|| conflict(missing))?;
        let paused_by = match by {
            Author::Operator => Pauser::Operator,
            Author::Agent => schedule.paused_by.unwrap_or(Pauser::Agent),
        };
        self.documents.put(SCHEDULES, id, &Schedule { paused_by: Some(paused_by), ..schedule })
    }

    pub fn unschedule(&self, id: u32, by: Author) -> Result<()> {
        self.schedule_to_change(&self.plan(id)?, by)?;
        self.documents.remove(SCHEDULES, id)
    }

    fn schedule_to_change(&self, plan: &Plan, by: Author) -> Result<Option<Schedule>> {
        let schedule = self.schedule_of(plan.id)?;
        if let (Some(schedule), Author::Agent) = (&schedule, by) {
            let is_held = schedule.paused_by == Some(Pauser::Operator);
            ensure!(!is_held, "the operator paused {plan}, and alone can change that");
            let is_own = schedule.owner(plan) == Author::Agent;
            ensure!(is_own, "the operator set the schedule of {plan}; ask the user to change it in the dashboard");
        }
        Ok(schedule)
    }

    /// A paused schedule keeps its count, which may be the reason for the pause.
    pub(super) fn count_for_schedule(&self, run: &Run) -> Result<()> {
        let schedule = self.schedule_of(run.plan_id)?.filter(|schedule| schedule.paused_by.is_none());
        let Some(mut schedule) = schedule else { return Ok(()) };
        // A full pool or an outage is not the mission's fault.
        let lacked_a_sandbox = run.steps.last().is_some_and(|last| {
            last.action.tool == "bash" && last.observation.as_ref().is_some_and(|seen| !seen.has_verdict())
        });
        match (run.state, run.trigger) {
            (RunState::Passed, _) => schedule.failures_in_a_row = 0,
            (RunState::Failed, Trigger::Schedule { .. }) if !lacked_a_sandbox => {
                schedule.failures_in_a_row += 1;
                let is_enough = schedule.failures_in_a_row >= self.workspace.config().companion.max_failures;
                schedule.paused_by = is_enough.then_some(Pauser::Failures);
            }
            _ => return Ok(()),
        }
        self.documents.put(SCHEDULES, run.plan_id, &schedule)
    }

    /// `None` if another process claimed the run first, or it is skipped.
    pub(super) fn claim_due_run(&self, id: u32) -> Result<Option<Job>> {
        let now = now_ms();
        let schedule = self.schedule_of(id)?.filter(|schedule| schedule.due_ms().is_some_and(|due| due <= now));
        let Some(mut schedule) = schedule else { return Ok(None) };
        // Missed runs collapse into the latest, so the schedule does not drift.
        let due_ms = now - (now - schedule.next_ms) % schedule.every_ms;
        schedule.next_ms = due_ms + schedule.every_ms;
        let plan = self.plan(id)?;
        let is_runnable = self.refuse_unless_runnable(&plan).is_ok();
        schedule.skipped += u64::from(!is_runnable);
        self.documents.put(SCHEDULES, id, &schedule)?;
        is_runnable.then(|| self.start(id, Trigger::Schedule { due_ms }, schedule.owner(&plan))).transpose()
    }
}

pub fn parse_interval(text: &str) -> Result<Duration> {
    let why = "`every` must be a length of time with its unit, such as \"30m\", \"1h 30m\" or \"1d\"";
    humantime::parse_duration(text.trim()).map_err(|_| invalid(why))
}
