//! Hints for a program that may have met a limit which the kernel enforces, and so only the program reports.

use napbox_base::size_text;
use napbox_sandbox::backend::Limit;

use super::Hints;

/// How shells and runtimes say that they get no process or thread, in lower case.
#[rustfmt::skip]
const NO_PROCESS: &[&str] = &[
    "resource temporarily unavailable", "cannot fork", "can't fork", "can't start new thread", "spawn eagain",
    "unable to create native thread", "failed to create new os thread",
];

impl Hints {
    /// A hint for a command that was killed by SIGKILL.
    pub fn for_kill(&self) -> Option<String> {
        let size = size_text(of_the_kernel(self.allowance.memory)?);
        Some(format!(
            "Hint: unless something else killed it, it ran out of memory: the sandbox has {size}. The user can raise \
             `memory` under [sandbox]."
        ))
    }

    pub(super) fn limit_hint(&self, lines: &[&str]) -> Option<String> {
        let says = |phrases: &[&str]| {
            lines.iter().map(|line| line.to_ascii_lowercase()).any(|line| phrases.iter().any(|it| line.contains(it)))
        };
        if let Some(most) = of_the_kernel(self.allowance.pids).filter(|_| says(NO_PROCESS)) {
            return Some(format!(
                "Hint: it may have met the `pids` limit: the sandbox can have {most} processes and threads. Run fewer at \
                 once, or ask the user to raise the limit."
            ));
        }
        let size = size_text(of_the_kernel(self.allowance.temporary).filter(|_| says(&["no space left on device"]))?);
        Some(format!(
            "Hint: if it was writing temporary files, it met the `temporary` limit of {size}. Delete some, point TMPDIR \
             into the workdir, or ask the user to raise the limit."
        ))
    }
}

fn of_the_kernel(limit: Option<Limit>) -> Option<u64> {
    limit.filter(|limit| !limit.is_watched()).map(|limit| limit.max)
}
