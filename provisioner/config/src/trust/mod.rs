//! A file that a sandbox or a repository could have written is untrusted: it has only the powers that the
//! operator has approved. The others are off and wait as requests, and the rest of the file works.

mod power;
mod reach;
mod records;
mod rules;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use napbox_mcp_config::HostUse;
use napbox_protect::requests::Ask;
use napbox_protect::{Queue, has_protected_name};
use napbox_shared::{ServerName, resolve};

use crate::{Replacements, SandboxConfig, Sources, defaults};
pub use power::Power;
use reach::SandboxReach;
pub use records::Record;

/// The outcome of reviewing one configuration's files.
#[derive(Clone)]
pub struct Trust {
    /// The state directories that no file can move: the one that a flag names, and the default one.
    fixed_dirs: Vec<PathBuf>,
    reach: SandboxReach,
    /// The review of napbox's own file, if that is untrusted.
    own: Option<Review>,
    others: Vec<Review>,
    /// The other files that were read, trusted or not.
    inputs: Vec<PathBuf>,
    is_remembered: Arc<AtomicBool>,
}

#[derive(Clone)]
struct Review {
    file: PathBuf,
    /// Where its record is.
    records: Vec<PathBuf>,
    /// Whether the file itself is untrusted, rather than only an env file that it names.
    is_whole: bool,
    approved: Vec<Power>,
    /// What the record is to hold once a sandbox can change the file.
    effective: Vec<Power>,
    waiting: Vec<Power>,
}

impl Review {
    fn new(file: PathBuf, state_dirs: &[PathBuf], is_whole: bool) -> Result<Self> {
        let records = Record::paths_of(&file, state_dirs);
        let approved = Record::read(&records)?.powers;
        Ok(Self { file, records, is_whole, approved, effective: Vec::new(), waiting: Vec::new() })
    }

    fn asks(&self) -> impl Iterator<Item = Result<Ask>> {
        let ask = |power| Ask::Power { file: self.file.clone(), records: self.records.clone(), power };
        self.waiting.iter().map(move |power| Ok(ask(serde_json::to_value(power)?)))
    }
}

impl Trust {
    /// Reviews the settings in napbox's own file, and returns replacements for those that are not approved.
    pub fn review_settings(unreviewed: &Sources) -> Result<(Self, Replacements)> {
        let from_flag = unreviewed.get_override("state_dir").and_then(|setting| setting.path().ok());
        let mut fixed_dirs: Vec<_> =
            from_flag.into_iter().chain(defaults::state_dir(unreviewed.surroundings)).collect();
        fixed_dirs.dedup();
        let reach = SandboxReach::as_written(unreviewed, &fixed_dirs);
        let (others, inputs, is_remembered) = Default::default();
        let mut trust = Self { fixed_dirs, reach, own: None, others, inputs, is_remembered };
        let Some(file) = unreviewed.file().and_then(|file| trust.reach.untrusted_name(file)) else {
            return Ok((trust, Replacements::new()));
        };
        let mut review = Review::new(file, &trust.fixed_dirs, true)?;
        let replacements = settings::review(unreviewed, &mut review)?;
        trust.own = Some(review);
        Ok((trust, replacements))
    }

    /// Call this with the effective settings, before any server is reviewed.
    pub fn set_sandbox(&mut self, sandbox: &SandboxConfig, state_dir: &Path) {
        let own_folder = self.own.as_ref().and_then(|own| own.file.parent());
        self.reach.extend(sandbox, state_dir, own_folder);
    }

    /// Registers another tool's file even if it asks for nothing, so that its old approvals lapse.
    pub fn register_file(&mut self, file: &Path) -> Result<()> {
        self.inputs.push(file.into());
        self.reach.untrusted_name(file).map_or(Ok(()), |name| self.review_of(true, name).map(drop))
    }

    /// Whether a server of `file` may run. No approval is requested for one that is not `used`.
    pub fn review_server(&mut self, file: ServerFile, name: &ServerName, host: &HostUse, used: bool) -> Result<bool> {
        let (ServerFile::Own(path) | ServerFile::Other(path)) = file;
        let untrusted = match file {
            ServerFile::Own(_) => self.own.as_ref().map(|own| own.file.clone()),
            ServerFile::Other(_) => self.reach.untrusted_name(path),
        };
        let env_file = host.env_file.as_ref();
        self.inputs.extend(env_file.map(|file| file.as_named.clone()));
        let outside_env_file = env_file.filter(|file| !self.reach.is_visible(&file.real)).map(|file| file.real.clone());
        let reads_host_values = !host.variables.is_empty() || !host.secrets.is_empty();
        let needs_approval = match untrusted {
            Some(_) => host.digest.is_some() || outside_env_file.is_some() || reads_host_values,
            // Variables such as NODE_OPTIONS choose what a program runs, and a link chooses which file is read.
            None => {
                (host.program.is_some() || outside_env_file.is_some())
                    && env_file.is_some_and(|file| self.reach.untrusted_name(&file.as_named).is_some())
            }
        };
        if !needs_approval {
            return Ok(true);
        }
        let power = Power::of_server(name, host, outside_env_file);
        let review = self.review_of(untrusted.is_some(), untrusted.unwrap_or_else(|| resolve(path).real))?;
        let is_approved = review.approved.iter().any(|approved| approved.covers(&power));
        match (is_approved, used) {
            (true, _) => review.effective.push(power),
            (false, true) => {
                // The guard may undo the change, which must not have cost the approval. The agent cannot undo it.
                let is_kept = |earlier: &&Power| power.replaces(earlier) && has_protected_name(path);
                review.effective.extend(review.approved.iter().filter(is_kept).cloned());
                review.waiting.push(power);
            }
            (false, false) => {}
        }
        Ok(is_approved)
    }

    fn review_of(&mut self, is_whole: bool, file: PathBuf) -> Result<&mut Review> {
        if self.reviews().all(|review| review.file != file) {
            self.others.push(Review::new(file.clone(), self.reach.state_dirs(), is_whole)?);
        }
        let mut reviews = self.own.iter_mut().chain(&mut self.others);
        Ok(reviews.find(|review| review.file == file).expect("it has just been added"))
    }

    fn reviews(&self) -> impl Iterator<Item = &Review> {
        self.own.iter().chain(&self.others)
    }

    /// The files and approvals that decided the configuration, besides its own file.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.inputs.iter().chain(self.reviews().flat_map(|review| &review.records))
    }

    /// The powers that are off, each with its file.
    pub fn waiting(&self) -> impl Iterator<Item = (&Path, &Power)> {
        self.reviews().flat_map(|review| review.waiting.iter().map(|power| (review.file.as_path(), power)))
    }

    /// The requests to queue for [`waiting`](Self::waiting).
    pub fn asks(&self) -> Result<Vec<Ask>> {
        self.reviews().flat_map(Review::asks).collect()
    }

    /// Queues the powers that are waiting, and removes these files' stale requests.
    pub fn update_queue(&self, queue: &Queue) -> Result<()> {
        if self.reviews().next().is_none() {
            return Ok(());
        }
        for request in queue.list_powers()?.into_iter().filter(|request| !request.is_denied) {
            if let Ask::Power { file, power, .. } = &request.ask
                && self.reviews().any(|review| review.file == *file)
                && !self.waiting().any(|(its, asked)| its == file && serde_json::json!(asked) == *power)
            {
                queue.remove(&request)?;
            }
        }
        self.asks()?.into_iter().try_for_each(|ask| queue.add(None, ask).map(drop))
    }

    /// Call this before a sandbox can write `folders`. From then on every file there is untrusted, removing a limit
    /// from one needs approval, and so does restoring a power that the user removed.
    pub fn remember<'a>(&self, folders: impl Iterator<Item = &'a PathBuf>, state_dir: &Path) -> Result<()> {
        // Also mark a fixed state directory, which is checked even if the file stops naming this one.
        let fixed = self.fixed_dirs.first().filter(|_| self.own.is_some());
        for folder in folders {
            fixed.map(PathBuf::as_path).into_iter().chain([state_dir]).try_for_each(|dir| reach::mark(dir, folder))?;
        }
        if self.is_remembered() {
            return Ok(());
        }
        for review in self.reviews().filter(|review| review.effective != review.approved) {
            // Apply only this process's changes, since the operator may have approved more meanwhile.
            Record::change(&review.records, |record| {
                record.is_whole |= review.is_whole;
                record.powers.retain(|power| !review.approved.contains(power) || review.effective.contains(power));
                record.powers.extend(review.effective.iter().filter(|it| !review.approved.contains(it)).cloned());
            })?;
        }
        self.is_remembered.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// As [`remember`](Self::remember), after a review of the settings alone.
    pub fn remember_settings(mut self, state_dir: &Path) -> Result<()> {
        if let Some(own) = &mut self.own {
            own.effective.extend(own.approved.iter().filter(|power| matches!(power, Power::Server(_))).cloned());
        }
        self.remember([].into_iter(), state_dir)
    }

    pub fn is_remembered(&self) -> bool {
        self.is_remembered.load(Ordering::Relaxed)
    }

    /// Marks `file` as untrusted wherever it is. `forget` also drops its approvals.
    pub fn distrust(&self, file: &Path, forget: bool) -> Result<()> {
        let name = self.reach.untrusted_name(file).unwrap_or_else(|| reach::with_real_folder(file));
        // The default state directory comes first: a napbox started by a client has none of this one's flags.
        let state_dirs: Vec<_> = self.fixed_dirs.iter().rev().cloned().collect();
        Record::change(&Record::paths_of(&name, &state_dirs), |record| {
            record.is_whole = true;
            record.powers.retain(|_| !forget);
        })
    }

    pub fn is_untrusted(&self, file: &Path) -> bool {
        self.reach.untrusted_name(file).is_some()
    }

    /// Approves all that napbox's own file asks for.
    pub fn approve_own_file(&self) -> Result<()> {
        let Some(own) = &self.own else { return Ok(()) };
        Record::change(&own.records, |record| {
            own.effective.iter().chain(&own.waiting).for_each(|power| record.grant(power));
        })
    }

    /// Where approvals are looked for besides the state directory in use. A sandbox must not write these.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.fixed_dirs.iter().map(|dir| dir.join(records::FOLDER))
    }
}

#[derive(Clone, Copy)]
pub enum ServerFile<'a> {
    Own(&'a Path),
    Other(&'a Path),
}
