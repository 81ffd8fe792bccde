//! Trust that follows content: a file that a sandbox or a repository could have written has only the powers that the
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
use napbox_protect::requests::{Ask, Queue};
use napbox_shared::names::ServerName;
use napbox_shared::paths::resolve;

use crate::sources::{Replacements, Sources};
use crate::{SandboxConfig, defaults};
pub use power::Power;
use reach::Reach;
pub use records::Record;

/// The outcome of reviewing one configuration's files.
#[derive(Clone)]
pub struct Trust {
    /// The state directories that no file can move: the one that a flag names, and the default one.
    fixed_dirs: Vec<PathBuf>,
    reach: Reach,
    /// That of napbox's own file, if it is not trusted as it stands.
    own: Option<Review>,
    others: Vec<Review>,
    is_remembered: Arc<AtomicBool>,
}

/// One file's powers.
#[derive(Clone)]
struct Review {
    file: PathBuf,
    /// Where its record is.
    records: Vec<PathBuf>,
    /// Whether all of the file is in doubt, and not only a file of variables that it names.
    is_whole: bool,
    approved: Vec<Power>,
    /// What the record is to hold once a sandbox can change the file.
    in_force: Vec<Power>,
    waiting: Vec<Power>,
}

impl Review {
    fn new(file: PathBuf, state_dirs: &[PathBuf], is_whole: bool) -> Result<Self> {
        let records = Record::paths_of(&file, state_dirs);
        let approved = Record::read(&records)?.powers;
        Ok(Self { file, records, is_whole, approved, in_force: Vec::new(), waiting: Vec::new() })
    }

    fn asks(&self) -> impl Iterator<Item = Result<Ask>> {
        self.waiting.iter().map(|power| {
            Ok(Ask::Power {
                file: self.file.clone(),
                records: self.records.clone(),
                power: serde_json::to_value(power)?,
            })
        })
    }
}

impl Trust {
    /// Reviews the settings in napbox's own file, and gives what must stand in for those that are not in force.
    pub fn review_settings(written: &Sources) -> Result<(Self, Replacements)> {
        let from_flag = written.get("state_dir").filter(|_| written.is_overridden("state_dir"));
        let from_flag = from_flag.and_then(|setting| setting.path().ok());
        let mut fixed_dirs: Vec<_> = from_flag.into_iter().chain(defaults::state_dir(written.surroundings)).collect();
        fixed_dirs.dedup();
        let reach = Reach::as_written(written, &fixed_dirs);
        let mut trust = Self { fixed_dirs, reach, own: None, others: Vec::new(), is_remembered: Arc::default() };
        let Some(file) = written.file().and_then(|file| trust.reach.name_if_in_doubt(file)) else {
            return Ok((trust, Replacements::new()));
        };
        let mut review = Review::new(file, &trust.fixed_dirs, true)?;
        let replacements = settings::review(written, &mut review)?;
        trust.own = Some(review);
        Ok((trust, replacements))
    }

    /// To be called with the settings that are in force, before any server is reviewed.
    pub fn settle_on(&mut self, sandbox: &SandboxConfig, state_dir: &Path) {
        let own_folder = self.own.as_ref().and_then(|own| own.file.parent());
        self.reach.extend(sandbox, state_dir, own_folder);
    }

    /// A file that asks for nothing is reviewed too, so that what was approved for it lapses.
    pub fn note_file(&mut self, file: ServerFile) -> Result<()> {
        match file {
            ServerFile::Other(path) => {
                self.reach.name_if_in_doubt(path).map_or(Ok(()), |name| self.review_of(true, name).map(drop))
            }
            ServerFile::Own(_) => Ok(()),
        }
    }

    /// Says whether a server of `file` may run. One that is not `is_used` is not asked for.
    pub fn review_server(
        &mut self,
        file: ServerFile,
        name: &ServerName,
        host: &HostUse,
        is_used: bool,
    ) -> Result<bool> {
        let (ServerFile::Own(path) | ServerFile::Other(path)) = file;
        let doubted = match file {
            ServerFile::Own(_) => self.own.as_ref().map(|own| own.file.clone()),
            ServerFile::Other(_) => self.reach.name_if_in_doubt(path),
        };
        let env_file = host.env_file.as_ref();
        let reads_beyond = env_file.filter(|file| !self.reach.is_visible(&file.real)).map(|file| file.real.clone());
        let needs_approval = match doubted {
            Some(_) => {
                host.digest.is_some()
                    || reads_beyond.is_some()
                    || !host.variables.is_empty()
                    || !host.secrets.is_empty()
            }
            // Variables such as NODE_OPTIONS choose what a program runs, and a link chooses which file is read.
            None => {
                (host.program.is_some() || reads_beyond.is_some())
                    && env_file.is_some_and(|file| self.reach.name_if_in_doubt(&file.as_named).is_some())
            }
        };
        if !needs_approval {
            return Ok(true);
        }
        let power = Power::of_server(name, host, reads_beyond);
        let review = self.review_of(doubted.is_some(), doubted.unwrap_or_else(|| resolve(path).real))?;
        let is_approved = review.approved.iter().any(|approved| approved.covers(&power));
        match (is_approved, is_used) {
            (true, _) => review.in_force.push(power),
            (false, true) => review.waiting.push(power),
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

    /// The powers that are off, each with its file.
    pub fn waiting(&self) -> impl Iterator<Item = (&Path, &Power)> {
        self.reviews().flat_map(|review| review.waiting.iter().map(|power| (review.file.as_path(), power)))
    }

    /// What is to be asked of the operator for [`waiting`](Self::waiting).
    pub fn asks(&self) -> Result<Vec<Ask>> {
        self.reviews().flat_map(Review::asks).collect()
    }

    /// Makes the queue ask for what waits now, and for nothing else in these files.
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

    /// To be called before a sandbox can write `folders`. From then on no file there is trusted as it stands, no
    /// limit can be taken out of one unasked, and no power that the user took out can be put back.
    pub fn remember<'a>(&self, folders: impl Iterator<Item = &'a PathBuf>, state_dir: &Path) -> Result<()> {
        // Looked for there even by a napbox whose file no longer names the state directory.
        let fixed = self.fixed_dirs.first().filter(|_| self.own.is_some());
        for folder in folders {
            fixed.map(PathBuf::as_path).into_iter().chain([state_dir]).try_for_each(|dir| reach::mark(dir, folder))?;
        }
        if self.is_remembered.load(Ordering::Relaxed) {
            return Ok(());
        }
        for review in self.reviews().filter(|review| review.in_force != review.approved) {
            // Only this process's own findings, since the operator may have approved more by now.
            Record::change(&review.records, |record| {
                record.is_whole |= review.is_whole;
                record.powers.retain(|power| !review.approved.contains(power) || review.in_force.contains(power));
                record.powers.extend(review.in_force.iter().filter(|it| !review.approved.contains(it)).cloned());
            })?;
        }
        self.is_remembered.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// From now on `file` has only the powers that are approved, wherever it lies. With `forget`, none are.
    pub fn doubt(&self, file: &Path, forget: bool) -> Result<()> {
        let name = self.reach.name_if_in_doubt(file).unwrap_or_else(|| reach::with_real_folder(file));
        // The default one first, where a client's napbox looks, which has none of this one's flags.
        let state_dirs: Vec<_> = self.fixed_dirs.iter().rev().cloned().collect();
        Record::change(&Record::paths_of(&name, &state_dirs), |record| {
            record.is_whole = true;
            record.powers.retain(|_| !forget);
        })
    }

    pub fn is_in_doubt(&self, file: &Path) -> bool {
        self.reach.name_if_in_doubt(file).is_some()
    }

    /// Approves all that napbox's own file asks for.
    pub fn approve_own_file(&self) -> Result<()> {
        let Some(own) = &self.own else { return Ok(()) };
        Record::change(&own.records, |record| {
            own.in_force.iter().chain(&own.waiting).for_each(|power| record.grant(power));
        })
    }

    /// Where approvals are looked for besides the state directory in use. A sandbox must not write these.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.fixed_dirs.iter().map(|dir| dir.join(records::FOLDER))
    }
}

/// Where a server is defined.
#[derive(Clone, Copy)]
pub enum ServerFile<'a> {
    Own(&'a Path),
    Other(&'a Path),
}
