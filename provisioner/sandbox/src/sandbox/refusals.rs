//! What the proxy refused, until the model has been told. Most programs hide the proxy's own answer.

use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;

const MAX_UNREPORTED: usize = 8;

#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<IndexSet<String>>>);

impl Refusals {
    /// Returns whether it was newly added.
    pub(crate) fn note(&self, refusal: &str) -> bool {
        let mut unreported = self.0.lock();
        unreported.len() < MAX_UNREPORTED && unreported.insert(refusal.into())
    }

    /// Each is returned once.
    pub fn take_hints(&self) -> Vec<String> {
        self.0.lock().drain(..).map(|refusal| format!("Hint: {refusal}.")).collect()
    }
}
