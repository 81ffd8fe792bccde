//! Says in a few words what some changes were, and what of them is not stored.

use std::collections::{BTreeMap, HashSet};

use napbox_shared::tracking::{BStr, ByteSlice, Change, Entry, Omission, ancestors_of};

use crate::Names;

/// How many paths one line names.
const MAX_NAMED: usize = 8;
const MAX_LISTED: usize = 50;
const VERBS: [&str; 3] = ["created", "modified", "deleted"];

#[derive(Clone, Default)]
pub struct Summary {
    pub line: String,
    /// The first of the paths. A folder ends in `/`, and stands for all that is in it only if that is `.git`.
    pub paths: Vec<String>,
    /// How many there are in all.
    pub count: usize,
    /// Whether anything was deleted, other than within a `.git`.
    pub deletes: bool,
}

impl Summary {
    pub fn of(changes: &[Change], names: &Names) -> Self {
        let parents: HashSet<&BStr> = changes.iter().flat_map(|change| ancestors_of(&change.path).take(1)).collect();
        let is_leaf = |change: &&Change| !parents.contains(change.path.as_bstr()) || verb_of(change) == VERBS[1];
        let leaves: Vec<_> = changes.iter().filter(is_leaf).collect();
        let whole: BTreeMap<&BStr, &Change> = changes.iter().map(|change| (change.path.as_bstr(), change)).collect();
        // Each path that is named, with its verb and the number of changes that it stands for.
        let group = |is_brief: bool| {
            let mut groups = BTreeMap::<&BStr, (&str, bool, usize)>::new();
            for change in &leaves {
                let is_whole = |folder: &BStr| whole.get(folder).is_some_and(|it| verb_of(it) != VERBS[1]);
                let stands_for_all = |folder: &&BStr| folder.ends_with(b"/.git") || (is_brief && is_whole(folder));
                let top = ancestors_of(&change.path).filter(stands_for_all).last().unwrap_or(change.path.as_bstr());
                let own = whole.get(top);
                let is_folder = own.is_none_or(|it| it.new.as_ref().or(it.old.as_ref()).is_some_and(Entry::is_folder));
                groups.entry(top).or_insert((own.map_or(VERBS[1], |it| verb_of(it)), is_folder, 0)).2 += 1;
            }
            groups
        };
        let show = |path: &BStr, is_folder| names.show(path) + if is_folder { "/" } else { "" };
        let each = group(false);
        let paths = each.iter().take(MAX_LISTED).map(|(path, (_, is_folder, _))| show(path, *is_folder)).collect();
        let count = each.len();
        let deletes = each.values().any(|(verb, ..)| *verb == VERBS[2]);
        let groups = if count > MAX_NAMED { group(true) } else { each };

        // What was lost matters most, so it is named first when not all can be.
        let mut named: Vec<_> = groups.iter().collect();
        named.sort_by_key(|(_, (verb, ..))| std::cmp::Reverse(VERBS.iter().position(|known| known == verb)));
        named.truncate(MAX_NAMED);
        let phrase = |verb: &str| {
            let items =
                named.iter().filter(|(_, (own, ..))| *own == verb).map(|(path, (_, is_folder, count))| match count {
                    2.. if !path.ends_with(b"/.git") => format!("{} ({count} files)", show(path, true)),
                    _ => show(path, *is_folder),
                });
            let items = items.collect::<Vec<_>>().join(", ");
            (!items.is_empty()).then(|| format!("{verb} {items}"))
        };
        let mut phrases: Vec<_> = VERBS.into_iter().filter_map(phrase).collect();
        phrases.extend((groups.len() > named.len()).then(|| format!("and {} more", groups.len() - named.len())));
        let omission = |entry: &Option<Entry>| entry.as_ref()?.omission();
        let lacking =
            changes.iter().filter_map(|it| Some((it.path.as_bstr(), omission(&it.old).or(omission(&it.new))?)));
        let lacking = names.omissions(lacking, MAX_NAMED / 2);
        phrases.extend((!lacking.is_empty()).then(|| format!("not kept: {}", lacking.join(", "))));
        Self { line: phrases.join("; "), paths, count, deletes }
    }
}

pub fn verb_of(change: &Change) -> &'static str {
    VERBS[usize::from(change.old.is_some()) + usize::from(change.new.is_none())]
}

impl Names {
    /// Each path with the reason why it is not stored. Past `most`, the last item counts the rest.
    pub fn omissions<'a>(&self, omitted: impl IntoIterator<Item = (&'a BStr, Omission)>, most: usize) -> Vec<String> {
        let describe = |(path, why): (&BStr, Omission)| {
            let why = match why {
                Omission::TooLarge => "over history.max_file_size",
                Omission::Rebuildable => "can be rebuilt",
                Omission::NoRoom => "no room on the disk or in history.max_size",
                Omission::NoTime => "not copied yet",
                Omission::Unreadable => "unreadable",
                Omission::TooDeep => "nested too deeply",
                Omission::Special => "a pipe, socket or device",
            };
            format!("{} ({why})", self.show(path))
        };
        first_of(omitted.into_iter().filter(|(path, _)| !self.is_excluded(path)), most, describe)
    }

    /// Likewise, without reasons.
    pub fn show_first<'a>(&self, paths: impl IntoIterator<Item = &'a BStr>, most: usize) -> Vec<String> {
        first_of(paths.into_iter(), most, |path| self.show(path))
    }
}

fn first_of<T>(mut items: impl Iterator<Item = T>, most: usize, describe: impl Fn(T) -> String) -> Vec<String> {
    let mut first: Vec<_> = items.by_ref().take(most).map(describe).collect();
    if let rest @ 1.. = items.count() {
        first.push(format!("and {rest} more"));
    }
    first
}
