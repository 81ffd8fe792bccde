//! Caches query results until the underlying records change.

use std::any::Any;
use std::collections::HashMap;

use parking_lot::Mutex;

use crate::Revision;

/// Callers choose the keys, so the cache must be bounded.
const MAX_ANSWERS: usize = 1024;

/// Keyed by a query's name and its argument.
type Answers = HashMap<(&'static str, String), Box<dyn Any + Send>>;

#[derive(Default)]
pub struct Cache(Mutex<(Revision, Answers)>);

impl Cache {
    pub fn get<T: Clone + 'static>(&self, revision: Revision, (query, argument): (&'static str, &str)) -> Option<T> {
        let (known, answers) = &*self.0.lock();
        answers.get(&(query, argument.into())).filter(|_| *known == revision)?.downcast_ref().cloned()
    }

    pub fn put(&self, revision: Revision, (query, argument): (&'static str, &str), answer: impl Any + Send) {
        let (known, answers) = &mut *self.0.lock();
        if *known != revision || answers.len() >= MAX_ANSWERS {
            *answers = HashMap::new();
            *known = revision;
        }
        answers.insert((query, argument.into()), Box::new(answer));
    }
}
