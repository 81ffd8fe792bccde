//! What the proxy refused, until the model has been told. Most programs hide the proxy's own answer.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

const MAX_UNREPORTED: usize = 8;

/// Says whether the operator has allowed it since.
pub type IsApproved = Box<dyn Fn() -> bool + Send>;

#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<IndexMap<String, Option<IsApproved>>>>);

impl Refusals {
    /// Returns whether it was newly added.
    pub(crate) fn note(&self, refusal: &str, is_approved: Option<IsApproved>) -> bool {
        let mut unreported = self.0.lock();
        unreported.len() < MAX_UNREPORTED && unreported.insert(refusal.into(), is_approved).is_none()
    }

    /// Each is returned once, unless it no longer holds.
    pub fn take_hints(&self) -> Vec<String> {
        let unreported = std::mem::take(&mut *self.0.lock()).into_iter();
        let holding =
            unreported.filter(|(_, is_approved)| !is_approved.as_ref().is_some_and(|is_approved| is_approved()));
        holding.map(|(refusal, _)| format!("Hint: {refusal}.")).collect()
    }
}
