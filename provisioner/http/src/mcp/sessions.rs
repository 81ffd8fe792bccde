//! The table of sessions. Few clients end theirs, so it is bounded in size and in time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use napbox_config::HttpConfig;
use parking_lot::Mutex;

use super::Authorized;
use super::session::{HttpSession, SessionGuard, Usage};
use crate::{Caller, Refusal};

const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// When the table is full, a workspace whose tokens have this many sessions evicts only its own.
const FAIR_SHARE: usize = 32;

pub struct Sessions {
    by_id: Mutex<HashMap<String, Arc<HttpSession>>>,
    limit: usize,
    timeout: Duration,
}

impl Sessions {
    pub fn new(config: &HttpConfig) -> Self {
        Self { by_id: Mutex::default(), limit: config.max_sessions, timeout: config.session_timeout }
    }

    /// Returns the session's id. If the table is full, evicts the least used session.
    pub fn insert(&self, session: Arc<HttpSession>) -> Result<String, Refusal> {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= self.limit {
            let is_peer =
                |other: &&Arc<HttpSession>| other.workspace == session.workspace && other.caller != Caller::Operator;
            let is_over_share =
                session.caller != Caller::Operator && by_id.values().filter(is_peer).count() >= FAIR_SHARE;
            let candidates = by_id.values().filter(|other| !is_over_share || is_peer(other));
            let uses = candidates.map(|session| (session.usage(), &session.id));
            let Some((Usage::IdleSince(_) | Usage::Disconnected(_), id)) = uses.min() else {
                let why = format!(
                    "all {} sessions have a client connected; try again, or raise `max_sessions` under [http]",
                    self.limit
                );
                return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why));
            };
            let id = id.clone();
            by_id.remove(&id).inspect(|displaced| displaced.end());
        }
        let id = session.id.clone();
        by_id.insert(id.clone(), session);
        Ok(id)
    }

    /// A session is known only at the workspace where it began, and to the token that began it.
    pub fn attach(&self, id: &str, Authorized { workspace, caller }: &Authorized) -> Option<SessionGuard> {
        let by_id = self.by_id.lock();
        let session = by_id.get(id).filter(|session| session.workspace == *workspace.id() && session.caller == *caller);
        session.map(HttpSession::attach)
    }

    pub fn remove(&self, id: &str) {
        self.by_id.lock().remove(id).inspect(|session| session.end());
    }

    pub fn end_where(&self, is_over: impl Fn(&HttpSession) -> bool) {
        self.by_id.lock().extract_if(|_, session| is_over(session)).for_each(|(_, session)| session.end());
    }

    /// Ends sessions that have been idle for too long, and drops those of expired tokens. Never returns.
    pub async fn expire(&self) {
        let has_expired = |session: &HttpSession| match session.usage() {
            Usage::IdleSince(since) if since.elapsed() >= self.timeout => {
                tracing::debug!("a session of the workspace {} has expired", session.workspace);
                true
            }
            _ => session.caller.has_expired(),
        };
        loop {
            tokio::time::sleep((self.timeout / 4).min(MAX_SWEEP_INTERVAL)).await;
            self.end_where(has_expired);
        }
    }
}
