//! Which skills a command, a path or another skill refers to.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use napbox_base::SKILLS_FOLDER;
use napbox_shared::MAX_NAME_BYTES;
use napbox_shared::file_cache::FileCache;

use crate::folder::read_start;
use crate::header::is_folder_letter;
use crate::{Reach, SkillFolder};

/// How much of each bundled file is searched for references to other skills.
const SEARCHED_BYTES: u64 = 1 << 20;
const MAX_REFERENCES_PER_FILE: usize = 1_000;
/// A text with more names counts as naming every skill.
const MAX_NAMES: usize = 20_000;

static REFERENCES: FileCache<Arc<BTreeSet<String>>> =
    FileCache::new(|names| names.iter().map(|name| size_of::<String>() + name.len()).sum());

#[derive(Debug, Default, PartialEq)]
pub struct Mentions {
    /// Each `<name>` of a `skills/<name>`.
    pub named: BTreeSet<String>,
    /// Each `<name>` of a `../<name>`.
    pub siblings: BTreeSet<String>,
    /// The folder is used in a way that may reach any skill.
    pub all: bool,
}

impl Mentions {
    pub fn in_operation(texts: &[&str]) -> Self {
        let mut mentions = Self::default();
        for text in texts {
            mentions.all |= names_after(SKILLS_FOLDER, text, &mut mentions.named);
        }
        if !mentions.named.is_empty() {
            for text in texts {
                mentions.all |= names_after("..", text, &mut mentions.siblings);
            }
        }
        mentions
    }

    pub fn is_empty(&self) -> bool {
        !self.all && self.named.is_empty()
    }
}

/// Collects the name that follows each use of `component` in a path, and says whether some use has no literal one.
fn names_after(component: &str, text: &str, names: &mut BTreeSet<String>) -> bool {
    let mut has_other_use = false;
    for start in memchr::memmem::find_iter(text.as_bytes(), component) {
        let after = &text[start + component.len()..];
        if text[..start].ends_with(is_folder_letter) || after.starts_with(is_folder_letter) {
            continue;
        }
        let path = after.strip_prefix('/').unwrap_or_default();
        let (name, rest) = path.split_at(path.find(|letter| !is_folder_letter(letter)).unwrap_or(path.len()));
        if name == ".." && component == ".." {
            continue;
        }
        if matches!(name, "" | "." | "..") || rest.starts_with(['*', '?', '[', '{', '$', '%']) {
            has_other_use = true;
        } else if names.len() >= MAX_NAMES {
            return true;
        } else if name.len() <= MAX_NAME_BYTES {
            names.insert(name.into());
        }
    }
    has_other_use
}

/// The names that a skill's files use as if they were its siblings'. Most are not skills at all.
pub fn references(skill: &SkillFolder) -> BTreeSet<String> {
    let contents = skill.contents(Reach::Authored);
    let in_file = |path| {
        let file = skill.open_file(path)?;
        REFERENCES.get(&file, |size| {
            let bytes = read_start(&file, size.min(SEARCHED_BYTES))?;
            let mut names = BTreeSet::new();
            if !bytes.contains(&0) {
                let text = String::from_utf8_lossy(&bytes);
                names_after(SKILLS_FOLDER, &text, &mut names);
                names_after("..", &text, &mut names);
            }
            // A full stop may end the sentence.
            let names = names.iter().map(|name| name.trim_end_matches('.').to_owned());
            io::Result::Ok(Arc::new(names.take(MAX_REFERENCES_PER_FILE).collect()))
        })
    };
    // Of a skill past the limits only the manifest, which comes first, is read.
    let count = if contents.excess.is_some() { 1 } else { usize::MAX };
    contents.files().take(count).flat_map(in_file).flat_map(Arc::unwrap_or_clone).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_name_is_one_skill_and_any_other_use_is_all() {
        let cases = [
            ("python /workspace/skills/pdf/run.py", "pdf"),
            ("cat 'skills/a b' \"./skills/数据/x\";ls skills/c", "a c 数据"),
            ("cd skills/a && cat ../b/x ../../c", "a b c"),
            ("cat ../b/x my-skills/a skills.md skills_2/a upskills", ""),
            ("ls skills", "*"),
            ("ls /workspace/skills/", "*"),
            ("cat skills/*/SKILL.md", "*"),
            ("cat skills/p*", "*"),
            ("cat skills/$name/x", "*"),
            ("cat skills/{a,b}/x", "*"),
            ("cat skills/./a", "*"),
            ("Path('skills') / name", "*"),
            ("cd skills/a; ls ..", "*"),
        ];
        for (command, expected) in cases {
            let mentions = Mentions::in_operation(&[command]);
            let names: Vec<_> = mentions.named.union(&mentions.siblings).cloned().collect();
            assert_eq!(if mentions.all { "*".into() } else { names.join(" ") }, expected, "{command}");
        }
    }
}
