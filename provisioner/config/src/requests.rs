//! Lists, describes, approves and denies the requests that wait for the operator.

use std::path::Path;

use anyhow::{Result, bail};
use napbox_base::{Error, ErrorKind, printable, rfc3339};
use napbox_protect::requests::{Ask, Request as Stored};
use napbox_protect::{Applied, Content, FileChange, Queue};
use serde::Serialize;

use crate::{Config, Power, Record, command_line, how_to_approve};

/// Something that only the operator can allow.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Request {
    /// What it is answered by.
    pub id: String,
    /// Whose sandbox was at work, for a file.
    pub workspace: Option<String>,
    /// What it is about.
    pub kind: RequestKind,
    /// The protected file, or the configuration file that asks.
    pub subject: String,
    /// What approving it would allow.
    pub description: String,
    /// The change to a protected file, as a unified diff.
    pub diff: Option<String>,
    /// When it was first asked, in RFC 3339.
    pub created: String,
}

/// What a [`Request`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RequestKind {
    /// Something that a configuration file asks of the host.
    Power,
    /// A change to a protected file.
    File,
}

impl Config {
    pub fn requests(&self) -> Result<Vec<Request>, Error> {
        let waiting = self.queue().list()?.into_iter().filter(|request| !request.is_denied);
        Ok(waiting.map(|request| Request::describe(&request)).collect::<Result<_>>()?)
    }

    pub fn approve(&self, id: &str) -> Result<Request, Error> {
        Ok(self.grant(&self.find(id)?)?)
    }

    pub fn deny(&self, id: &str) -> Result<Request, Error> {
        let mut request = self.find(id)?;
        request.is_denied = true;
        match request.ask {
            Ask::Power { .. } => self.queue().save(&request)?,
            Ask::File(_) => self.queue().remove(&request)?,
        }
        Ok(Request::describe(&request)?)
    }

    /// The requests for this configuration's own powers, each with whether it was denied.
    pub fn own_requests(&self) -> Result<Vec<(Request, bool)>> {
        let requests = self.trust.asks()?.into_iter().map(|ask| self.queue().add(None, ask));
        requests.map(|request| request.and_then(|it| Ok((Request::describe(&it)?, it.is_denied)))).collect()
    }

    /// Names the unapproved powers, without their values, and says how to approve them. `None` if there are none.
    pub fn waiting_notice(&self) -> Option<String> {
        const MAX_NAMED: usize = 6;
        let subject = |(file, power): (&Path, &Power)| {
            format!("{} in {}", power.subject(), file.file_name().unwrap_or_default().display())
        };
        let subjects = Vec::from_iter(self.trust.waiting().map(subject).collect::<indexmap::IndexSet<_>>());
        let more = if subjects.len() > MAX_NAMED { " and more" } else { "" };
        let named = printable(&subjects.chunks(MAX_NAMED).next()?.join(", "));
        Some(format!("Off until the user approves: {named}{more}. {}.", how_to_approve(&self.server_flags)))
    }

    /// A command line that, in the user's own shell, finds the same files and the same state.
    pub fn command(&self, words: &str) -> String {
        command_line(words, &self.server_flags)
    }

    pub fn queue(&self) -> Queue {
        Queue::in_state_dir(&self.state_dir)
    }

    fn find(&self, id: &str) -> Result<Stored> {
        let found = self.queue().list()?.into_iter().find(|request| request.id.eq_ignore_ascii_case(id.trim()));
        found.ok_or_else(|| {
            let state_dir = self.state_dir.display();
            let list = self.command("requests");
            let message = format!("no request {id:.40?} waits in {state_dir}; `{list}` lists those that do");
            ErrorKind::NotFound.error(message).into()
        })
    }

    fn grant(&self, request: &Stored) -> Result<Request> {
        match &request.ask {
            Ask::Power { records, power, .. } => {
                let power = serde_json::from_value(power.clone())?;
                Record::change(records, |record| record.grant(&power))?;
            }
            Ask::File(change) => {
                if let Applied::Outdated(before) = napbox_protect::apply(&self.state_dir, change)? {
                    let mut change = change.clone();
                    change.before = before;
                    let path = printable(&change.path.to_string_lossy());
                    let new_request = self.queue().add(request.workspace.as_deref(), Ask::File(change))?;
                    self.queue().remove(request)?;
                    bail!(ErrorKind::Conflict.error(format!(
                        "{path} has changed since the request {} was made, and is left as it is. The request {} shows \
                         the held version against today's; read it with `{}`",
                        request.id,
                        new_request.id,
                        self.command("requests")
                    )));
                }
            }
        }
        self.queue().remove(request)?;
        Request::describe(request)
    }
}

impl Request {
    /// Escapes control and bidirectional characters, which could hide part of the request in a terminal.
    fn describe(stored: &Stored) -> Result<Self> {
        let (kind, subject, description, diff) = match &stored.ask {
            Ask::Power { file, power, .. } => {
                (RequestKind::Power, file, serde_json::from_value::<Power>(power.clone())?.describe(), None)
            }
            Ask::File(change) => {
                let name = change.path.file_name().unwrap_or_default().display();
                let description =
                    format!("Held: {} {name}, which programs on this host obey unasked.", change.summary());
                (RequestKind::File, &change.path, description, Some(diff_of(change)))
            }
        };
        Ok(Self {
            id: stored.id.clone(),
            workspace: stored.workspace.clone(),
            kind,
            subject: printable(&subject.to_string_lossy()),
            description: printable(&description),
            diff,
            created: rfc3339(stored.created),
        })
    }
}

fn diff_of(change: &FileChange) -> String {
    let text = |content: &Option<Content>| match content {
        None => String::new(),
        Some(Content::Link(target)) => format!("(a link to {})\n", target.display()),
        Some(Content::Opaque(_)) => "(not a file that can be shown)\n".into(),
        Some(Content::File { bytes, .. }) => String::from_utf8_lossy(bytes).into_owned(),
    };
    let path = &change.path;
    let label = |content: &Option<Content>| match content {
        None => "/dev/null".into(),
        Some(Content::File { mode, .. }) if mode & 0o100 != 0 => format!("{path:?}\t(executable)"),
        Some(_) => format!("{path:?}"),
    };
    let before = text(&change.before);
    let after = text(&change.after);
    let before: Vec<_> = before.split_inclusive('\n').collect();
    let after: Vec<_> = after.split_inclusive('\n').collect();
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_slices(&before, &after);
    let mut shown = format!("--- {}\n+++ {}\n", label(&change.before), label(&change.after));
    for hunk in diff.unified_diff().iter_hunks() {
        shown += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            shown += &format!("{}{}\n", line.tag(), printable(line.value().trim_end_matches('\n')));
        }
    }
    shown
}
