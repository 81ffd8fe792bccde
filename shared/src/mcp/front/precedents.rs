//! Spares rmcp the requests that it is known to accept.
//!
//! Its verdict on a stand-in depends only on the request's terms: the per-hop `_meta`, and what the transport adds.
//! A client repeats those with every call, and judging them again would cost more than relaying the call.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lifecycle::{Request, StandIn};
use crate::mcp::meta;

/// The terms are the client's to choose, so few and short ones are kept.
const MAX_KEPT: usize = 32;
const MAX_TERMS_BYTES: usize = 4 << 10;

/// The terms that one rmcp service has accepted.
#[derive(Clone, Default)]
pub struct Precedents(Arc<Mutex<VecDeque<Vec<u8>>>>);

/// Who is to see a request next.
pub enum Ruling {
    /// It can be [answered](Request::answer) at once. Its transport sees to its cancellation.
    Accepted(Request),
    /// rmcp must judge it.
    Referred(StandIn),
}

/// Request metadata that is cached as valid if rmcp accepts it.
pub(super) struct Case {
    precedents: Precedents,
    terms: Vec<u8>,
}

impl Precedents {
    /// `terms` are all that rmcp reads of the transport's own envelope.
    pub fn rule_on(&self, request: Request, mut terms: Vec<u8>) -> Ruling {
        if !request.is_relayed() {
            return Ruling::Referred(request.into_stand_in(None));
        }
        let given = request.params.meta();
        for key in meta::PER_HOP {
            terms.push(0);
            terms.extend(given.raw(key).map_or("", |value| value.get()).bytes());
        }
        if self.0.lock().contains(&terms) {
            return Ruling::Accepted(request);
        }
        let case = (terms.len() <= MAX_TERMS_BYTES).then(|| Case { precedents: self.clone(), terms });
        Ruling::Referred(request.into_stand_in(case))
    }
}

impl Case {
    pub(super) fn settle(self) {
        let mut kept = self.precedents.0.lock();
        if !kept.contains(&self.terms) {
            kept.truncate(MAX_KEPT - 1);
            kept.push_front(self.terms);
        }
    }
}
