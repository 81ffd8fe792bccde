//! The hints that tell the model about held changes.

use std::path::Path;

use napbox_base::printable;
use napbox_protect::{Alarm, Held};

pub const MAX_NAMED: usize = 10;

pub struct Told {
    pub held: Held,
    /// The file's path in the sandbox.
    pub path: String,
    /// The line of `git status --porcelain` for it, if git tracks it. It is empty if git sees no change.
    pub git_status: Option<String>,
}

/// `more` is the number of those that are not named, and `command` the one that lists the requests.
pub fn of_held(told: &[Told], more: usize, command: &str) -> String {
    let mut text = String::from(
        "Hint: napbox undid changes to protected files. git, editors or agent clients run what is in them on the \
         user's machine, outside the sandbox, so only the user can change them. It holds:",
    );
    for Told { held, path, git_status } in told {
        let kept = match (&held.request, &held.set_aside) {
            (Some(id), _) => format!(" (request {id})"),
            (None, Some(name)) => format!(" (moved to {})", name.display()),
            (None, None) => String::new(),
        };
        let git = match git_status.as_deref().map(|line| line.get(..2).unwrap_or_default()) {
            None => "",
            Some("") => " git tracks it, and sees no change in it now.",
            Some(code) if code.ends_with(' ') => " git tracks it, and has a change to it staged.",
            Some(code) if code.ends_with('D') => " git tracks it, and now sees it as deleted in the work tree.",
            Some("??") => " git now sees the approved version as untracked.",
            Some(_) => " git tracks it, and now sees the approved version as a modification in the work tree.",
        };
        text += "\n";
        text += &printable(&format!("- {} {path}{kept}.{git}", held.summary));
    }
    if more > 0 {
        text += &format!("\n- and {more} more.");
    }
    if told.iter().any(|told| told.git_status.as_ref().is_some_and(|line| !line.is_empty())) {
        text += "\nKeep that difference out of your commits: `git commit -a` or `git add -A` would record it. If it stops \
                 a git command, put `git checkout -- FILE &&` before that command. If git still refuses, the user must approve \
                 the request, or name the file in `unprotected` under [sandbox].";
    }
    text + &format!("\nDo not try another way. If the change is wanted, ask the user to review it with `{command}`.")
}

pub fn of_alarm(alarm: &Alarm) -> String {
    let shown = |path: &Path| printable(&path.to_string_lossy());
    match alarm {
        Alarm::Uncovered(path) => {
            format!("Note: napbox restarted the sandbox in order to hide {}, which was made or replaced.", shown(path))
        }
        Alarm::Persistent(path) => {
            format!("Note: napbox stopped the sandbox, since it kept changing the protected file {}.", shown(path))
        }
    }
}
