//! A manifest: every path's entry at one moment. It is a sorted list, cut into parts that are stored as objects.
//!
//! The manifest's own object lists groups, and a group lists parts. So a change rewrites three small objects, however
//! many files there are and however they are spread over folders.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use napbox_shared::tracking::{
    BString, Change, Digest, Entries, Entry, Updates, ancestors_of, beneath, is_within, parent_of,
};
use serde::{Deserialize, Serialize};

use crate::{ObjectId, Objects, Writer};

/// A part is split once it has twice as many.
const PART_ENTRIES: usize = 48;
/// A group ends with a part whose digest starts below this, so one in 32 does.
const GROUP_END: u8 = 8;

pub(crate) type Rows = Vec<(BString, Entry)>;

#[derive(Clone, Default)]
pub struct Manifest {
    pub id: ObjectId,
    pub(crate) parts: Vec<Arc<Part>>,
    groups: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    first: BString,
    pub digest: Digest,
    entries: u32,
    omitted: u32,
    stored_bytes: u64,
}

impl Manifest {
    pub fn load(objects: &Objects, id: ObjectId) -> Result<Self> {
        let groups: Vec<Digest> = if id == ObjectId::default() { Vec::new() } else { objects.decode(id)? };
        let mut parts = Vec::new();
        for group in &groups {
            parts.append(&mut objects.decode(ObjectId(*group))?);
        }
        Ok(Self { id, parts, groups })
    }

    pub(crate) fn count(&self) -> usize {
        self.parts.iter().map(|part| part.entries as usize).sum()
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.stored_bytes))
    }

    pub fn get(&self, objects: &Objects, path: &[u8]) -> Result<Option<Entry>> {
        let Some(part) = self.parts.get(self.part_for(path)) else { return Ok(None) };
        Ok(part.rows(objects)?.into_iter().find(|(own, _)| own == path).map(|(_, entry)| entry))
    }

    /// The entries at and beneath `folder`.
    pub fn within(&self, objects: &Objects, folder: &[u8]) -> Result<Entries> {
        let end = beneath(folder).end;
        let parts = self.parts.iter().skip(self.part_for(folder));
        let mut rows = rows_of(objects, parts.take_while(|part| folder.is_empty() || part.first < end))?;
        rows.retain(|(path, _)| is_within(path, folder));
        Ok(rows.into_iter().collect())
    }

    /// The entries from `start` on, in order. Each part is read only once it is reached.
    pub fn starting_at(&self, objects: &Objects, start: &[u8]) -> impl Iterator<Item = Result<(BString, Entry)>> {
        let rows = self.parts.iter().skip(self.part_for(start)).flat_map(|part| match part.rows(objects) {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        rows.skip_while(move |row| row.as_ref().is_ok_and(|(path, _)| path.as_slice() < start))
    }

    pub(crate) fn areas(&self, objects: &Objects) -> Result<Vec<BString>> {
        let rows = rows_of(objects, &self.parts)?;
        Ok(rows.into_iter().map(|(path, _)| path).filter(|path| parent_of(path).is_none()).collect())
    }

    /// The entries whose content it lacks.
    pub fn omitted(&self, objects: &Objects) -> Result<Entries> {
        let rows = rows_of(objects, self.parts.iter().filter(|part| part.omitted > 0))?;
        Ok(rows.into_iter().filter(|(_, entry)| entry.omission().is_some()).collect())
    }

    pub fn with(&self, writer: &mut Writer, updates: Updates) -> Result<Self> {
        if updates.is_empty() {
            return Ok(self.clone());
        }
        let mut updates = updates.into_iter().peekable();
        let mut parts = Vec::with_capacity(self.parts.len());
        for index in 0..self.parts.len().max(1) {
            let (part, next) = (self.parts.get(index), self.parts.get(index + 1));
            let is_own = |(path, _): &(BString, Option<Entry>)| next.is_none_or(|next| *path < next.first);
            if !updates.peek().is_some_and(is_own) {
                parts.extend(part.cloned());
                continue;
            }
            let mut entries: Entries = rows_of(writer.objects(), part)?.into_iter().collect();
            while let Some((path, entry)) = updates.next_if(is_own) {
                match entry {
                    Some(entry) => entries.insert(path, entry),
                    None => entries.remove(&path),
                };
            }
            let rows: Rows = entries.into_iter().collect();
            for rows in rows.chunks(if rows.len() < 2 * PART_ENTRIES { usize::MAX } else { PART_ENTRIES }) {
                parts.push(Part::store(writer, rows)?.into());
            }
        }
        let known: HashMap<_, _> = groups_of(&self.parts).zip(&self.groups).map(|it| (it.0[0].digest, it)).collect();
        let mut groups = Vec::new();
        for group in groups_of(&parts) {
            let is_same = |old: &[Arc<Part>]| old.iter().map(Arc::as_ptr).eq(group.iter().map(Arc::as_ptr));
            groups.push(match known.get(&group[0].digest) {
                Some((old, digest)) if is_same(old) => **digest,
                _ => writer.encode(&group)?.0,
            });
        }
        Ok(Self { id: if parts.is_empty() { ObjectId::default() } else { writer.encode(&groups)? }, parts, groups })
    }

    /// What differs in `later`, by path. Times do not count, nor what is in a folder that either of them leaves out.
    pub fn changes_to(&self, objects: &Objects, later: &Self) -> Result<Vec<Change>> {
        let (before, after) = without_common_ends(&self.parts, &later.parts, |one, other| one.digest == other.digest);
        let only_in = |one: &[Arc<Part>], other: &[Arc<Part>]| {
            let shared: HashSet<_> = other.iter().map(|part| &part.digest).collect();
            rows_of(objects, one.iter().filter(|part| !shared.contains(&part.digest)))
        };
        let mut pairs = BTreeMap::<_, (Option<Entry>, Option<Entry>)>::new();
        let (before, after) = (only_in(before, after)?, only_in(after, before)?);
        let (before, after) = without_common_ends(&before, &after, PartialEq::eq);
        pairs.extend(before.iter().cloned().map(|(path, old)| (path, (Some(old), None))));
        after.iter().cloned().for_each(|(path, new)| pairs.entry(path).or_default().1 = Some(new));
        let mut left_out = HashSet::new();
        let mut changes = Vec::new();
        for (path, (old, new)) in pairs {
            let is_beneath_left_out = !left_out.is_empty() && ancestors_of(&path).any(|it| left_out.contains(it));
            if let (Some(old), Some(new)) = (&old, &new)
                && (old.is_folder() && new.is_folder() && old.omission().or(new.omission()).is_some())
            {
                left_out.insert(path.clone());
            }
            if !is_beneath_left_out && !are_alike(old.as_ref(), new.as_ref()) {
                changes.push(Change { path, old, new });
            }
        }
        Ok(changes)
    }

    fn part_for(&self, path: &[u8]) -> usize {
        self.parts.partition_point(|part| part.first.as_slice() <= path).saturating_sub(1)
    }
}

impl Part {
    fn store(writer: &mut Writer, rows: &[(BString, Entry)]) -> Result<Self> {
        Ok(Self {
            first: rows[0].0.clone(),
            digest: writer.encode(&rows)?.0,
            entries: rows.len() as u32,
            omitted: rows.iter().filter(|(_, entry)| entry.omission().is_some()).count() as u32,
            stored_bytes: rows.iter().fold(0, |sum, (_, entry)| sum.saturating_add(entry.stored_size())),
        })
    }

    pub fn rows(&self, objects: &Objects) -> Result<Rows> {
        objects.decode(ObjectId(self.digest))
    }
}

fn groups_of(parts: &[Arc<Part>]) -> impl Iterator<Item = &[Arc<Part>]> {
    parts.split_inclusive(|part| part.digest[0] < GROUP_END)
}

fn rows_of<'a>(objects: &Objects, parts: impl IntoIterator<Item = &'a Arc<Part>>) -> Result<Rows> {
    let mut rows = Rows::new();
    for part in parts {
        rows.append(&mut part.rows(objects)?);
    }
    Ok(rows)
}

fn without_common_ends<'a, T>(one: &'a [T], other: &'a [T], is_same: impl Fn(&T, &T) -> bool) -> (&'a [T], &'a [T]) {
    let start = one.iter().zip(other).take_while(|(one, other)| is_same(one, other)).count();
    let (one, other) = (&one[start..], &other[start..]);
    let end = one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| is_same(one, other)).count();
    (&one[..one.len() - end], &other[..other.len() - end])
}

pub(crate) fn are_alike(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.is_like(other))
}

#[cfg(test)]
mod tests {
    use napbox_shared::tracking::{Content, Stamp};

    use super::*;
    use crate::Store;

    fn link(target: u64) -> Entry {
        let stamp = Stamp { inode: 0, modified: 0, changed: 0, is_settled: true };
        Entry {
            mode: 0o120777,
            owner: None,
            size: 0,
            content: Content::Link(target.to_string().into()),
            stamp,
            is_rebuildable: false,
        }
    }

    #[test]
    fn it_agrees_with_a_map_while_its_parts_split_and_empty() {
        let state_dir = tempfile::tempdir().unwrap();
        let store = Store::new(state_dir.path(), u64::MAX, u64::MAX);
        let (mut lease, objects) = (store.lease().unwrap(), &store.objects);
        let mut seed = 1u64;
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % below
        };
        let (mut manifest, mut model, mut most_parts) = (Manifest::default(), Entries::new(), 0);
        for round in 0..60 {
            let folder = ["a", "a.b", "a0", "b"][random(4) as usize];
            let mut updates = Updates::new();
            for _ in 0..random(400) {
                updates.insert(format!("{folder}/{}", random(600)).into(), (random(5) > 0).then(|| link(random(3))));
            }
            if round % 9 == 8 {
                updates.extend(
                    model.keys().filter(|path| is_within(path, folder.as_bytes())).map(|it| (it.clone(), None)),
                );
            }
            let changed = updates.iter().filter(|(path, entry)| model.get(*path) != entry.as_ref());
            let changed: Vec<_> = changed.map(|(path, _)| path.clone()).collect();
            model.retain(|path, _| !updates.contains_key(path));
            model.extend(updates.clone().into_iter().filter_map(|(path, entry)| Some((path, entry?))));
            let next = Manifest::load(objects, manifest.with(&mut lease, updates).unwrap().id).unwrap();

            let changes = manifest.changes_to(objects, &next).unwrap();
            assert_eq!(Vec::from_iter(changes.into_iter().map(|change| change.path)), changed);
            assert_eq!(next.within(objects, b"").unwrap(), model);
            assert_eq!(next.within(objects, b"a").unwrap().len(), model.range(beneath(b"a")).count());
            let path = BString::from(format!("{folder}/{}", random(600)));
            assert_eq!(next.get(objects, &path).unwrap().as_ref(), model.get(&path));
            most_parts = most_parts.max(next.parts.len());
            manifest = next;
        }
        assert!(most_parts > 5);
    }
}
