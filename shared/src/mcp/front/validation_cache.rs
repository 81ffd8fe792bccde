//! Caches the request metadata that rmcp has accepted, so that later requests can skip rmcp.
//!
//! rmcp's validation depends only on the per-hop `_meta` and on what the transport adds. A client repeats those with
//! every call, and validating them again would cost more than relaying the call.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lifecycle::{Request, StandIn};
use crate::mcp::meta;

/// The client controls the keys, so their number and size are bounded.
const MAX_ENTRIES: usize = 32;
const MAX_KEY_BYTES: usize = 4 << 10;

/// A cache of the request metadata that one rmcp service has accepted.
#[derive(Clone, Default)]
pub struct ValidationCache(Arc<Mutex<VecDeque<Vec<u8>>>>);

pub enum Lookup {
    /// A hit: the request can be [answered](Request::answer) at once. Its transport handles cancellation.
    Accepted(Request),
    /// A miss: rmcp must validate the request.
    Referred(StandIn),
}

/// Request metadata that is cached as valid if rmcp accepts it.
pub(super) struct PendingEntry {
    cache: ValidationCache,
    cache_key: Vec<u8>,
}

impl ValidationCache {
    /// Looks `request` up. `cache_key` must cover all that rmcp reads of the transport's own envelope.
    pub fn look_up(&self, request: Request, mut cache_key: Vec<u8>) -> Lookup {
        if !request.is_relayed() {
            return Lookup::Referred(request.into_stand_in(None));
        }
        let given = request.params.meta();
        for key in meta::PER_HOP {
            cache_key.push(0);
            cache_key.extend(given.raw(key).map_or("", |value| value.get()).bytes());
        }
        if self.0.lock().contains(&cache_key) {
            return Lookup::Accepted(request);
        }
        let pending = (cache_key.len() <= MAX_KEY_BYTES).then(|| PendingEntry { cache: self.clone(), cache_key });
        Lookup::Referred(request.into_stand_in(pending))
    }
}

impl PendingEntry {
    pub(super) fn insert(self) {
        let mut entries = self.cache.0.lock();
        if !entries.contains(&self.cache_key) {
            entries.truncate(MAX_ENTRIES - 1);
            entries.push_front(self.cache_key);
        }
    }
}
