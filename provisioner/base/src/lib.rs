//! What every crate of the host uses: the error, the state directory's folders and locks, and small helpers.

pub mod admission;
pub mod archive;
mod audit;
mod blocking;
mod clock;
pub mod cores;
mod disk;
mod error;
mod folders;
pub mod locks;
pub mod media_types;
pub mod open_files;
mod paths;
mod progress;
mod remove_tree;
mod secret;
mod staging;
mod text;

pub use audit::{Audit, open_audit_log};
pub use blocking::{block_on, blocking};
pub use clock::{milliseconds, now_ms, now_us, rfc3339, since_epoch};
pub use disk::{Space, create_private_dir, folder_names, read_if_present, replace_file};
pub use error::{Error, ErrorKind};
pub use folders::{OWN_FOLDER, SKILLS_FOLDER, WORKSPACES_FOLDER, WorkspaceFolders};
pub use paths::{host_path, joined, path_text};
pub use progress::{Activity, Doing, Progress, Step, with_progress};
pub use remove_tree::{empty_folder, remove_if_present, remove_tree};
pub use secret::is_same_secret;
pub use staging::{Staging, nameless_file, sweep_staging};
pub use text::{first_chars, one_line, printable, shell_quoted, shorten, size_text};
