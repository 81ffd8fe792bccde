//! Describes a change that was undone and held for approval.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use crate::git::config;
use crate::verdict::Kind;
use crate::{Content, FileChange};

/// A change to a protected file that was undone.
pub struct Held {
    pub path: PathBuf,
    pub summary: String,
    /// The id of the request that has the change.
    pub request: Option<String>,
    /// Where the changed version was moved, if it could not be stored in a request.
    pub set_aside: Option<PathBuf>,
}

impl Held {
    pub(crate) fn new(change: &FileChange, request: Option<String>) -> Self {
        Self { path: change.path.clone(), summary: change.summary(), request, set_aside: None }
    }
}

impl FileChange {
    /// A phrase to put before the file's path, such as "a change to".
    pub fn summary(&self) -> String {
        match (&self.before, &self.after, self.changed_settings().as_slice()) {
            (_, _, keys @ [_, ..]) => format!("the setting {:.200} in", keys.join(", ")),
            (_, Some(_), _) if self.kind == Kind::RebaseSteps => "the `exec` steps in".into(),
            (_, Some(Content::Link(_)), _) => "the link".into(),
            (None, ..) => "the new file".into(),
            (_, None, _) => "the deletion of".into(),
            _ => "a change to".into(),
        }
    }

    fn changed_settings(&self) -> Vec<String> {
        let settings = |content: &Option<Content>| config::parse(content.as_ref()?.bytes()?);
        let Some(after) = settings(&self.after).filter(|_| self.kind == Kind::GitConfig) else { return Vec::new() };
        let after: HashSet<_> = after.into_iter().collect();
        let before: HashSet<_> = settings(&self.before).into_iter().flatten().collect();
        let changed = after.symmetric_difference(&before).map(|setting| {
            let (section, subsection, name) = setting.key();
            [Some(section), subsection, Some(name)].into_iter().flatten().collect::<Vec<_>>().join(".")
        });
        changed.collect::<BTreeSet<_>>().into_iter().take(8).collect()
    }
}
