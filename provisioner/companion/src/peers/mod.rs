//! Finds the process that serves a workspace, which answers all that the dashboard asks about it.
//!
//! A stdio server only waits at its [`bell`] until a dashboard rings. Then it opens a [`door`], and says where on its
//! [`card`]. Once it has ended, the dashboard has a [`stand_in`] for it.

mod bell;
mod card;
mod door;
mod stand_in;
mod survey;

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use napbox_base::{Error, ErrorKind, WorkspaceFolders, blocking, locks, now_ms};
use napbox_http::{Peer, Subject};
use napbox_shared::{WorkspaceId, task};
use napbox_workspace::{Owner, Provisioner, Workspace};
use tokio::time::timeout;

use bell::Bell;
pub use card::Card;
use door::{Door, RoutesOf};
use stand_in::StandIn;
pub use stand_in::shut_down_stand_ins;
pub use survey::Survey;

/// The request has waited for it once already.
const SECOND_GREETING_TIMEOUT: Duration = Duration::from_secs(1);

/// For a stdio server. It does nothing, and writes nothing, until a dashboard looks.
pub fn attend(workspace: &Workspace, routes_of: RoutesOf) {
    let (workspace, state_dir) = (workspace.clone(), workspace.config().state_dir.clone());
    workspace.provisioner.host().serves_stdio.store(true, Ordering::Relaxed);
    let (bell, since_ms) = (Bell::hang(&state_dir), now_ms());
    task::spawn(async move {
        let ring = bell.rung(&state_dir).await;
        let opened = Box::pin(Door::open(&workspace, routes_of, since_ms)).await;
        drop((bell, ring));
        let mut door = match opened {
            Ok(door) => door,
            Err(error) => return tracing::warn!("the dashboard cannot reach this server: {error:#}"),
        };
        loop {
            workspace.servers.changed().await;
            if let Err(error) = door.card.update(&workspace).await {
                tracing::warn!("cannot tell the dashboard about the servers: {error:#}");
            }
        }
    });
}

/// Of all processes that share the state directory, oldest first.
pub async fn cards(provisioner: &Provisioner) -> Result<Vec<Card>> {
    let config = provisioner.config();
    bell::ring_all(&config.state_dir).await;
    let any = provisioner.workspace(config.workspace.id.clone());
    blocking(move || Ok(card::all(&any))).await
}

/// `None` if it is for this process to answer.
pub async fn find(
    provisioner: &Provisioner,
    subject: Subject,
    only_reads: bool,
    routes_of: RoutesOf,
) -> Result<Option<Peer>> {
    let cards = cards(provisioner).await?;
    let (id, is_for_anyone) = match subject {
        Subject::Workspace(id) => (id, only_reads),
        // Any process can answer one, but the server's audit log is to have the answer.
        Subject::Request(request) => match asker_of(provisioner, request, &cards).await? {
            Some(id) => (id, true),
            None => return Ok(None),
        },
    };
    if is_awake_here(provisioner, &id) {
        return Ok(None);
    }
    if let Some(card) = server_of(provisioner, &id, &cards) {
        if card.peer.answers().await {
            return Ok(Some(card.peer.clone()));
        }
        anyhow::ensure!(is_for_anyone, no_answer(card));
    }
    // The page says why there is no stand-in.
    let Ok(Some(stand_in)) = StandIn::of(provisioner, &id).await else { return Ok(None) };
    stand_in.peer(routes_of).await.map(Some)
}

pub fn is_stand_in(workspace: &Workspace) -> bool {
    workspace.provisioner.owner() == Owner::Operator && !workspace.site.is_served_on_stdio()
}

/// What the page is to say if it is not shown by the process that should show it.
pub async fn caveat(workspace: &Workspace) -> Option<String> {
    let (provisioner, id) = (&workspace.provisioner, workspace.id());
    if workspace.site.is_served_on_stdio() || is_awake_here(provisioner, id) {
        return None;
    }
    if let Some(card) = server_of(provisioner, id, &cards(provisioner).await.ok()?) {
        let cause = match timeout(SECOND_GREETING_TIMEOUT, card.peer.answers()).await.unwrap_or(false) {
            true => format!("another napbox process (pid {}) serves it", card.pid),
            false => no_answer(card).to_string(),
        };
        return Some(format!("Its servers' states are not known, since {cause}."));
    }
    let error = StandIn::of(provisioner, id).await.err()?;
    Some(format!("Its project, skills and servers are shown as this dashboard is configured, since it {error:#}"))
}

pub fn no_answer(Card { workspace, pid, .. }: &Card) -> Error {
    ErrorKind::Unavailable.error(format!(
        "the napbox process (pid {pid}) that serves `{workspace}` does not answer; if its client is suspended, resume it"
    ))
}

fn is_awake_here(provisioner: &Provisioner, id: &WorkspaceId) -> bool {
    provisioner.is_held(id) && !provisioner.workspace(id.clone()).lifecycle.sandbox.is_asleep()
}

/// Of several, the one that has it awake, or else the newest.
fn server_of<'a>(provisioner: &Provisioner, id: &WorkspaceId, cards: &'a [Card]) -> Option<&'a Card> {
    let awake = locks::awake_elsewhere(&WorkspaceFolders::of(&provisioner.config().state_dir, id).root);
    let servers = cards.iter().filter(|card| card.has_client && card.workspace == *id);
    servers.max_by_key(|card| Some(card.pid) == awake)
}

async fn asker_of(provisioner: &Provisioner, id: String, cards: &[Card]) -> Result<Option<WorkspaceId>> {
    let config = provisioner.config();
    let requests = blocking(move || Ok([config.requests()?, config.approved_requests()?].concat())).await?;
    let Some(request) = requests.into_iter().find(|request| request.id == id) else { return Ok(None) };
    let asks_for_power = |card: &&Card| card.waiting_files.iter().any(|file| file == Path::new(&request.subject));
    let named = request.workspace.as_ref().and_then(|id| id.parse().ok());
    Ok(named.or_else(|| Some(cards.iter().find(asks_for_power)?.workspace.clone())))
}
