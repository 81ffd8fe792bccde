//! The workspaces as the dashboard shows them. Nothing here wakes one, or counts as a use of it.

use std::cmp::Reverse;

use anyhow::Result;
use napbox_base::{blocking, milliseconds, now_ms};
use napbox_sandbox::WorkspaceState;
use napbox_store::{Found, ListedWorkspace, WorkspaceQuery, WorkspaceRecord};
use napbox_workspace::{EventKind, Provisioner, Workspace};
use serde_json::{Value, json};

use crate::peers::{self, Survey};
use crate::waiting::{requests_by_workspace, unapproved_servers};
use crate::{plans, screen, watch};

const RECENT_EVENTS: u32 = 15;
const SHOWN_APPROVALS: usize = 20;

/// Counts all workspaces, and lists up to `limit` of them: one whose id is `search`, the awake, the most recently used.
///
/// `search` is a substring of an id, an owner or a label as `NAME=VALUE`. `only` selects either the sleeping workspaces or all others.
pub async fn of_all(
    provisioner: &Provisioner,
    search: &str,
    only: Option<WorkspaceState>,
    limit: usize,
) -> Result<Value> {
    let store = provisioner.store();
    let survey = Survey::take(provisioner).await?;
    let search = search.trim().to_lowercase();
    let Rows { rows, matching, total, asleep } = match provisioner.host().cluster {
        Some(_) => rows_of_cluster(provisioner, search, only, limit).await?,
        None => rows_of_machine(provisioner, &survey, search, only).await?,
    };

    let waiting = plans::awaiting_approval(provisioner).await?;
    let (config, cards) = (provisioner.config(), survey.cards.clone());
    let read_requests = move || {
        let ids = config.request_ids()?;
        Ok((requests_by_workspace(&config, &ids, &cards)?, ids))
    };
    // The inbox says why, if they cannot be read.
    let (mut waiting_in, requests) = blocking(read_requests).await.unwrap_or_default();
    for (id, _) in &waiting {
        *waiting_in.entry(id.to_string()).or_default() += 1;
    }
    let mut workspaces = Vec::new();
    for (state, ListedWorkspace { record, owner, .. }) in rows.iter().take(limit) {
        workspaces.push(json!({
            "id": record.id,
            "state": state,
            "failed_servers": survey.failed_servers(&record.id).await,
            "owner": owner,
            "last_used_ms": milliseconds(record.last_used),
            "last_wake": store.of(&record.id).last_event(EventKind::Wake.name()).await?,
            "waiting": waiting_in.get(record.id.as_str()).unwrap_or(&0),
        }));
    }
    let mut approvals = Vec::new();
    for &(ref id, number) in waiting.iter().take(SHOWN_APPROVALS) {
        let summary =
            plans::read(&provisioner.workspace(id.clone()), move |plans| plans.summary(&plans.plan(number)?)).await;
        approvals.extend(summary.ok().map(|summary| json!({ "workspace": id, "plan": summary })));
    }
    Ok(json!({
        "now_ms": now_ms(),
        "counts": { "total": total, "asleep": asleep, "awake": total - asleep, "approvals": waiting.len() },
        "failures": survey.failures().await,
        "stdio_servers": survey.stdio_servers(),
        "matching": matching,
        "workspaces": workspaces,
        "approvals": approvals,
        "requests": requests,
        "events": store.latest_events(RECENT_EVENTS).await?,
    }))
}

/// The first of the workspaces that match, and how many there are.
struct Rows {
    rows: Vec<(WorkspaceState, ListedWorkspace)>,
    matching: usize,
    total: usize,
    asleep: usize,
}

async fn rows_of_cluster(
    provisioner: &Provisioner,
    search: String,
    only: Option<WorkspaceState>,
    limit: usize,
) -> Result<Rows> {
    let is_awake = only.map(|state| state != WorkspaceState::Asleep);
    let Found { first, matching, total, awake } =
        provisioner.store().find_workspaces(search, is_awake, limit as u32).await?;
    let this = provisioner.clone();
    let rows = blocking(move || Ok(first.into_iter().map(|it| (this.state_of(&it), it)).collect())).await?;
    Ok(Rows { rows, matching: matching as usize, total: total as usize, asleep: total.saturating_sub(awake) as usize })
}

async fn rows_of_machine(
    provisioner: &Provisioner,
    survey: &Survey,
    search: String,
    only: Option<WorkspaceState>,
) -> Result<Rows> {
    let mut listed = provisioner.store().workspaces(&WorkspaceQuery::default(), i32::MAX as usize).await?;
    survey.add_unrecorded(&mut listed);
    let this = provisioner.clone();
    let mut rows: Vec<_> =
        blocking(move || Ok(listed.into_iter().map(|it| (state_of(&this, &it.record), it)).collect())).await?;
    let is_asleep = |state: WorkspaceState| state == WorkspaceState::Asleep;
    let total = rows.len();
    let asleep = rows.iter().filter(|(state, _)| is_asleep(*state)).count();

    let holds_search = |text: &str| text.to_lowercase().contains(&search);
    rows.retain(|(state, ListedWorkspace { record, owner, labels, .. })| {
        only.is_none_or(|only| is_asleep(only) == is_asleep(*state))
            && (holds_search(record.id.as_str())
                || owner.as_deref().is_some_and(holds_search)
                || labels.iter().any(|(name, value)| holds_search(&format!("{name}={value}"))))
    });
    rows.sort_by_key(|(state, ListedWorkspace { record, .. })| {
        (!record.id.as_str().eq_ignore_ascii_case(&search), is_asleep(*state), Reverse(record.last_used))
    });
    Ok(Rows { matching: rows.len(), rows, total, asleep })
}

/// A workspace that has never woken has no lock to check.
fn state_of(provisioner: &Provisioner, record: &WorkspaceRecord) -> WorkspaceState {
    if record.backend.is_none() && !provisioner.is_held(&record.id) {
        return WorkspaceState::Asleep;
    }
    provisioner.state_anywhere(&record.id)
}

/// The header of a workspace's page, shared by all tabs.
pub async fn of_one(workspace: &Workspace) -> Result<Value> {
    let store = workspace.store();
    let settings = store.settings().await?;
    let record = store.record().await?;
    let config = workspace.config();
    let (has_companion, has_missions) = (crate::is_on(&config), plans::can_run_missions(&config));
    let unapproved = blocking(move || unapproved_servers(&config)).await.unwrap_or_default();
    Ok(json!({
        "id": workspace.id(),
        "state": workspace.provisioner.state_anywhere(workspace.id()),
        "owner": settings.owner,
        "labels": settings.labels,
        "backend": record.as_ref().and_then(|record| record.backend.as_ref()),
        "created_ms": record.as_ref().map(|record| milliseconds(record.created)),
        "problem": workspace.site.placement().await.err().map(|error| format!("{error:#}")),
        "last_wake": store.last_event(EventKind::Wake.name()).await?,
        "last_sleep": store.last_event(EventKind::Sleep.name()).await?,
        "servers": workspace.servers.reports().await,
        "unapproved_servers": unapproved,
        "has_companion": has_companion,
        "has_missions": has_missions,
        "is_awake_here": !workspace.lifecycle.sandbox.is_asleep(),
        "served_by": workspace.site.is_served_on_stdio().then(std::process::id),
        "is_stand_in": peers::is_stand_in(workspace),
        "caveat": peers::caveat(workspace).await,
        "plans": plans::read(workspace, move |plans| plans.summaries(None)).await?,
        "watchers": watch::count(workspace).await?,
        "has_screen": screen::was_shown(workspace).await?,
    }))
}
