//! Who has a slot and who gets the next: of the owners that wait, the one with the fewest, and then the earliest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use napbox_base::admission::Account;
use napbox_shared::WorkspaceId;

pub struct Slots {
    pub free: usize,
    pub is_closed: bool,
    max_per_owner: usize,
    last_number: u64,
    holders: HashMap<Account, HashMap<u64, WorkspaceId>>,
    /// In the order of arrival.
    waiters: BTreeMap<u64, (Account, WorkspaceId)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Granted,
    /// It gets the next slot that is freed.
    Next,
    /// Its owner has all that it may, so only one of those would help.
    NextOfItsOwner,
    Behind,
}

impl Slots {
    pub fn new(free: usize, max_per_owner: usize) -> Self {
        let (holders, waiters) = Default::default();
        Self { free, is_closed: false, max_per_owner, last_number: 0, holders, waiters }
    }

    pub fn queued(&self) -> usize {
        self.waiters.len()
    }

    /// Returns the number by which it is known from now on.
    pub fn join(&mut self, workspace: &WorkspaceId, owner: &Account) -> u64 {
        self.last_number += 1;
        self.waiters.insert(self.last_number, (owner.clone(), workspace.clone()));
        self.hand_out();
        self.last_number
    }

    /// Gives back a slot, or a place in the queue.
    pub fn leave(&mut self, number: u64, owner: &Account) {
        if self.waiters.remove(&number).is_none()
            && let Some(held) = self.holders.get_mut(owner)
        {
            held.remove(&number);
            if held.is_empty() {
                self.holders.remove(owner);
            }
            self.free += 1;
            self.hand_out();
        }
    }

    pub fn standing(&self, number: u64, owner: &Account) -> Standing {
        if !self.waiters.contains_key(&number) {
            Standing::Granted
        } else if self.next() == Some(number) {
            Standing::Next
        } else if self.is_at_cap(owner) && self.waiters.range(..number).all(|(_, (other, _))| other != owner) {
            Standing::NextOfItsOwner
        } else {
            Standing::Behind
        }
    }

    pub fn is_at_cap(&self, owner: &Account) -> bool {
        self.count(owner) >= self.max_per_owner
    }

    pub fn workspaces_of(&self, owner: &Account) -> HashSet<WorkspaceId> {
        self.holders.get(owner).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    /// The workspaces of each owner that could give `waiter` a slot and still have as many, the largest first.
    pub fn above_their_share(&self, waiter: &Account) -> Vec<HashSet<WorkspaceId>> {
        let owners = self.holders.keys().filter(|owner| self.count(owner) >= self.count(waiter) + 2);
        let mut above: Vec<_> = owners.map(|owner| self.workspaces_of(owner)).collect();
        above.sort_by_key(|workspaces| Reverse(workspaces.len()));
        above
    }

    fn count(&self, owner: &Account) -> usize {
        self.holders.get(owner).map_or(0, HashMap::len)
    }

    fn next(&self) -> Option<u64> {
        let ranks = self.waiters.iter().map(|(number, (owner, _))| (self.count(owner), *number));
        ranks.min().filter(|(count, _)| *count < self.max_per_owner).map(|(_, number)| number)
    }

    fn hand_out(&mut self) {
        while self.free > 0
            && let Some((number, (owner, workspace))) = self.next().and_then(|next| self.waiters.remove_entry(&next))
        {
            self.holders.entry(owner).or_default().insert(number, workspace);
            self.free -= 1;
        }
    }
}
