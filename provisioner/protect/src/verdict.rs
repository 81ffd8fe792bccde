//! Whether a change that a sandbox may have made to a protected file could start a program.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::git::config::{self, Setting};
use crate::git::{self, keys};
use crate::{Content, Policy};

/// What a protected file is to the program that reads it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Any change counts.
    Program,
    /// napbox's own configuration, which may change and must not vanish.
    Kept,
    Skill,
    GitConfig,
    /// A `.git` that is a file.
    GitFile,
    CommonDir,
    RebaseSteps,
    RebaseStrategy,
}

pub enum Verdict {
    Harmless,
    Replace(Option<Content>),
}

/// With these in its front matter, a skill starts programs or lets the client do so. An escape could spell any of them.
const SKILL_POWERS: &[&str] = &["hooks", "mcpservers", "allowed-tools", "permissionmode", "\\"];

/// `owner` is the folder that the file configures, and `approved` its last approved content.
pub fn judge(
    (kind, owner): (Kind, &Path),
    approved: Option<&Content>,
    current: Option<&Content>,
    policy: &Policy,
) -> Verdict {
    let undo = || Verdict::Replace(approved.cloned());
    let allow_if = |is_harmless| if is_harmless { Verdict::Harmless } else { undo() };
    let (mode, bytes) = match current {
        Some(Content::File { mode, bytes }) => (*mode, bytes.as_slice()),
        Some(_) if kind == Kind::Kept => return Verdict::Harmless,
        Some(_) => return undo(),
        None => {
            let is_plain_config = |bytes| {
                config::parse(bytes).is_some_and(|all| all.iter().all(|it| keys::is_harmless(it, owner, policy)))
            };
            return allow_if(match kind {
                Kind::Program | Kind::Kept => false,
                Kind::GitConfig => approved.and_then(Content::bytes).is_some_and(is_plain_config),
                Kind::Skill | Kind::GitFile | Kind::CommonDir | Kind::RebaseSteps | Kind::RebaseStrategy => true,
            });
        }
    };
    let before = approved.and_then(Content::bytes).unwrap_or_default();
    let replace_with = |bytes| Verdict::Replace(Some(Content::File { mode, bytes }));
    match kind {
        Kind::Program => undo(),
        Kind::Kept => Verdict::Harmless,
        Kind::Skill => allow_if(is_plain_skill(bytes)),
        Kind::GitFile => allow_if(git::target_of_git_file(owner, bytes).is_some_and(|target| {
            // A path of the sandbox's own, such as one in its /tmp, means nothing on the host.
            keys::follow_safely(&target, policy).is_some_and(|real| policy.root_of(&real).is_some() || !real.exists())
        })),
        Kind::CommonDir => allow_if(
            git::path_in(bytes) == Path::new("../..")
                && owner.parent().is_some_and(|above| above.ends_with("worktrees") && !policy.is_root(above)),
        ),
        Kind::RebaseStrategy => {
            allow_if(git::STRATEGIES.iter().chain(&[""]).any(|it| it.as_bytes() == bytes.trim_ascii()))
        }
        Kind::RebaseSteps => {
            let lines = |bytes| <[u8]>::split_inclusive(bytes, |byte| *byte == b'\n');
            let users: HashSet<_> = lines(before).collect();
            let kept = lines(bytes).filter(|line| !git::runs_command(line) || users.contains(line));
            let kept: Vec<u8> = kept.flatten().copied().collect();
            if kept == bytes { Verdict::Harmless } else { replace_with(kept) }
        }
        Kind::GitConfig => match repair_config(before, bytes, |it| keys::is_harmless(it, owner, policy)) {
            Some(repaired) if repaired == bytes => Verdict::Harmless,
            Some(repaired) => replace_with(repaired),
            None => undo(),
        },
    }
}

fn is_plain_skill(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes).to_lowercase();
    let header = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).strip_prefix("---").unwrap_or_default();
    let header = header.lines().skip(1).take_while(|line| *line != "---").chain(header.lines().take(1));
    let runs_command = text.contains("!`") || text.contains("```!") || text.contains('\0');
    !runs_command && !header.into_iter().any(|line| SKILL_POWERS.iter().any(|power| line.contains(power)))
}

/// Merges the harmless settings of `current` with the others of `approved`. `None` means to restore `approved`.
fn repair_config(approved: &[u8], current: &[u8], is_harmless: impl Fn(&Setting) -> bool) -> Option<Vec<u8>> {
    let split = |bytes: &[u8]| {
        let (harmless, mut others): (Vec<_>, Vec<_>) = config::parse(bytes)?.into_iter().partition(&is_harmless);
        others.sort_by(|one, other| one.key().cmp(&other.key()));
        Some((harmless, others))
    };
    let (old_harmless, old_others) = split(approved).unwrap_or_default();
    let (harmless, mut others) = split(current)?;
    if others == old_others {
        return Some(current.into());
    }
    if harmless == old_harmless {
        return None;
    }
    let mut repaired = Vec::new();
    let mut missing = old_others.clone();
    let mut copied = 0;
    others.sort_by_key(|setting| setting.span.start);
    for setting in others {
        match missing.iter().position(|old| *old == setting) {
            Some(index) => drop(missing.remove(index)),
            None => {
                repaired.extend(current[copied..setting.span.start].trim_ascii_end());
                // What went before may have ended in a comment or a backslash, which must keep its line end.
                repaired.push(b'\n');
                copied = (setting.span.end + 1).min(current.len());
            }
        }
    }
    repaired.extend(&current[copied..]);
    repaired.extend((!repaired.ends_with(b"\n")).then_some(b'\n'));
    repaired.extend(missing.iter().flat_map(|setting| setting.lines().into_bytes()));
    let (_, others) = split(&repaired)?;
    (others == old_others).then_some(repaired)
}
