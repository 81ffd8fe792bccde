//! The table of sessions. Few clients end theirs, so it is bounded in size and in time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use napbox_config::HttpConfig;
use parking_lot::Mutex;

use super::Party;
use super::session::{HttpSession, Use, Visit};
use crate::{Caller, Refusal};

const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(60);
/// In a full table, a workspace's tokens that have this many sessions displace their own and no others.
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

    /// Gives the session's id. In a full table it takes the place of the one that would be missed least.
    pub fn insert(&self, session: Arc<HttpSession>) -> Result<String, Refusal> {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= self.limit {
            let is_peer =
                |other: &&Arc<HttpSession>| other.workspace == session.workspace && other.caller != Caller::Operator;
            let is_greedy = session.caller != Caller::Operator && by_id.values().filter(is_peer).count() >= FAIR_SHARE;
            let candidates = by_id.values().filter(|other| !is_greedy || is_peer(other));
            let uses = candidates.map(|session| (session.current_use(), &session.id));
            let Some((Use::IdleSince(_) | Use::Unattended(_), id)) = uses.min() else {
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
    pub fn visit(&self, id: &str, Party { workspace, caller }: &Party) -> Option<Visit> {
        let by_id = self.by_id.lock();
        let session = by_id.get(id).filter(|session| session.workspace == *workspace.id() && session.caller == *caller);
        session.map(HttpSession::visit)
    }

    pub fn remove(&self, id: &str) {
        self.by_id.lock().remove(id).inspect(|session| session.end());
    }

    pub fn end_where(&self, is_over: impl Fn(&HttpSession) -> bool) {
        self.by_id.lock().extract_if(|_, session| is_over(session)).for_each(|(_, session)| session.end());
    }

    /// Ends sessions that have been idle for too long, for ever.
    pub async fn expire(&self) {
        let has_expired = |session: &HttpSession| match session.current_use() {
            Use::IdleSince(since) if since.elapsed() >= self.timeout => {
                tracing::debug!("a session of the workspace {} has expired", session.workspace);
                true
            }
            _ => false,
        };
        loop {
            tokio::time::sleep((self.timeout / 4).min(LONGEST_BETWEEN_SWEEPS)).await;
            self.end_where(has_expired);
        }
    }
}
