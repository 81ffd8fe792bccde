//! Protected files: those that git, hook managers, editors and agent clients run without being asked.
//!
//! While a sandbox can write the user's folders, a [`Guard`] follows the changes there. One that may be the sandbox's
//! and could start a program is undone, and waits in the [`requests`] queue for the operator. Nothing here knows a
//! backend or a workspace, and everything blocks.

mod approval;
mod candidates;
mod check;
mod checker;
mod content;
mod disk;
mod finder;
mod git;
mod grace;
mod guard;
mod held;
mod ledger;
mod mounts;
mod names;
mod policy;
pub mod recovery;
mod registry;
pub mod requests;
mod uploads;
mod verdict;
mod worktrees;

pub use approval::{Applied, apply};
use candidates::Candidates;
use checker::Checker;
pub use content::Content;
use disk::NameInFolder;
use finder::Finder;
pub use git::repository::outside_repository;
pub use guard::{Alarm, Guard};
pub use held::Held;
use ledger::Approved;
pub use names::has_protected_name;
pub use policy::Policy;
use registry::Registry;
pub use requests::{FileChange, Queue};
pub use uploads::is_protected;

/// The log's target for changes that were held, which a command that prints them can leave out.
pub const LOG_OF_HELD: &str = "napbox::held";
