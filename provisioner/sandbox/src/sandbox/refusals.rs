//! What the proxy refused, until the model has been told. Most programs hide the proxy's own answer.

use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;

const MAX_UNTOLD: usize = 8;

#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<IndexSet<String>>>);

impl Refusals {
    /// Tells whether it is news.
    pub(crate) fn note(&self, refusal: &str) -> bool {
        let mut untold = self.0.lock();
        untold.len() < MAX_UNTOLD && untold.insert(refusal.into())
    }

    /// Each is given once.
    pub fn take_hints(&self) -> Vec<String> {
        self.0.lock().drain(..).map(|refusal| format!("Hint: {refusal}.")).collect()
    }
}
