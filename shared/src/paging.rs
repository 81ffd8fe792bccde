//! Pages of a sorted listing, in time that follows the listing's length and not its square.
//!
//! A folder has no order, so a page takes a search of all of it. The search for a later page keeps the paths that
//! follow, and the pages after it only look those up. Everything here blocks.

use std::collections::BTreeSet;
use std::io;
use std::ops::Bound;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// Fewer paths than this are searched for afresh, which is cheap and misses nothing.
const MIN_KEPT_PATHS: usize = 5_000;
/// For the paths of all listings in this process, beyond their pages.
const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_PATH: usize = 64;
const EXPIRY: Duration = Duration::from_secs(60);
const CROWDED_EXPIRY: Duration = Duration::from_secs(5);

static USED_BYTES: AtomicUsize = AtomicUsize::new(0);
static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    listing: String,
    cursor: String,
    since: Instant,
    paths: Paths,
}

/// What to list.
pub struct Paging<'a> {
    /// Tells this listing from any that could have other paths.
    pub listing: String,
    pub after: Option<&'a str>,
    /// One more than the caller shows. The entry before the last is the next page's `after`.
    pub count: usize,
    /// By the clock that stamps the files.
    pub now: SystemTime,
}

pub struct Page<T> {
    pub entries: Vec<(String, T)>,
    pub incomplete: bool,
    /// When the search began.
    pub as_of: SystemTime,
}

/// The first paths after a cursor: a page, and as many more as there is room for.
pub struct Paths {
    sorted: BTreeSet<Box<str>>,
    after: Option<String>,
    count: usize,
    wants_more: bool,
    /// The first path that there was no room for.
    cut: Option<Box<str>>,
    bytes: usize,
    as_of: SystemTime,
    /// For the search to set, if it leaves something out.
    pub incomplete: bool,
}

impl Paging<'_> {
    /// `search` offers every path of the listing, and `look_up` describes one of them.
    pub fn page<T, E>(
        self,
        mut search: impl FnMut(&mut Paths) -> Result<(), E>,
        mut look_up: impl FnMut(&str) -> io::Result<T>,
    ) -> Result<Page<T>, E> {
        let mut page = Page { entries: Vec::new(), incomplete: false, as_of: self.now };
        let mut after = self.after.map(String::from);
        let mut kept = self.take_kept();
        loop {
            let is_kept = kept.is_some();
            let mut paths = kept.take().unwrap_or_else(|| Paths::new(after.clone(), self.count, self.now));
            if !is_kept {
                search(&mut paths)?;
            }
            page.as_of = page.as_of.min(paths.as_of);
            page.incomplete |= paths.incomplete;
            let start = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            for path in paths.sorted.range::<str, _>((start, Bound::Unbounded)) {
                match look_up(path) {
                    Ok(entry) => page.entries.push((path.to_string(), entry)),
                    // What has been deleted since does not make the listing incomplete.
                    Err(error) => page.incomplete |= error.kind() != io::ErrorKind::NotFound,
                }
                if page.entries.len() >= self.count {
                    break;
                }
            }
            if page.entries.len() >= self.count {
                if let [.., (cursor, _), _] = page.entries.as_slice() {
                    self.keep(cursor, paths);
                }
                return Ok(page);
            }
            if paths.cut.is_none() {
                return Ok(page);
            }
            after = paths.sorted.last().map(ToString::to_string);
        }
    }

    fn take_kept(&self) -> Option<Paths> {
        let mut kept = KEPT.lock();
        let place = kept.iter().position(|kept| kept.listing == self.listing && Some(&*kept.cursor) == self.after);
        let own = place.map(|place| kept.remove(place)).filter(|own| own.since.elapsed() < EXPIRY);
        // Listings that were given up must leave room for the next search.
        let expiry = if USED_BYTES.load(Ordering::Relaxed) > MAX_BYTES / 2 { CROWDED_EXPIRY } else { EXPIRY };
        kept.retain(|kept| kept.since.elapsed() < expiry);
        own.map(|own| own.paths)
    }

    fn keep(&self, cursor: &str, paths: Paths) {
        if paths.wants_more && paths.sorted.len() >= MIN_KEPT_PATHS && paths.sorted.len() > self.count {
            let listing = self.listing.clone();
            KEPT.lock().push(Kept { listing, cursor: cursor.into(), since: Instant::now(), paths });
        }
    }
}

impl Paths {
    fn new(after: Option<String>, count: usize, as_of: SystemTime) -> Self {
        // Most callers want only the first page.
        let wants_more = after.is_some();
        let count = count.max(1);
        Self { sorted: BTreeSet::new(), after, count, wants_more, cut: None, bytes: 0, as_of, incomplete: false }
    }

    pub fn offer(&mut self, path: &str) {
        let is_before = self.after.as_deref().is_some_and(|after| path <= after);
        if is_before || self.cut.as_deref().is_some_and(|cut| path >= cut) || !self.sorted.insert(path.into()) {
            return;
        }
        let bytes = BYTES_PER_PATH + path.len();
        self.bytes += bytes;
        let is_full = USED_BYTES.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES;
        if self.sorted.len() > self.count && (is_full || !self.wants_more) {
            self.cut = self.sorted.pop_last();
            let bytes = self.cut.as_ref().map_or(0, |cut| BYTES_PER_PATH + cut.len());
            self.bytes -= bytes;
            USED_BYTES.fetch_sub(bytes, Ordering::Relaxed);
        }
    }
}

impl Drop for Paths {
    fn drop(&mut self) {
        USED_BYTES.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tests share what is kept.
    static TURN: Mutex<()> = Mutex::new(());

    /// The numbers below `total` that are not `gone`, in pages of 100, and how many searches that took.
    fn page_through(total: usize, gone: fn(usize) -> bool) -> (Vec<usize>, usize) {
        let (mut numbers, mut searches, mut after) = (Vec::new(), 0, None::<String>);
        loop {
            let paging =
                Paging { listing: total.to_string(), after: after.as_deref(), count: 101, now: SystemTime::now() };
            let search = |paths: &mut Paths| {
                searches += 1;
                (0..total).for_each(|number| paths.offer(&format!("{:06}", number * 7919 % total)));
                io::Result::Ok(())
            };
            let look_up = |path: &str| path.parse().ok().filter(|it| !gone(*it)).ok_or(io::ErrorKind::NotFound.into());
            let Page { entries, incomplete, .. } = paging.page(search, look_up).unwrap();
            assert!(!incomplete);
            numbers.extend(entries.iter().take(100).map(|(_, number)| *number));
            if entries.len() <= 100 {
                return (numbers, searches);
            }
            after = Some(entries[99].0.clone());
        }
    }

    #[test]
    fn a_long_listing_takes_two_searches_and_a_short_one_is_always_fresh() {
        let _turn = TURN.lock();
        assert_eq!(page_through(200_000, |_| false), (Vec::from_iter(0..200_000), 2));
        assert_eq!(page_through(1_000, |_| false), (Vec::from_iter(0..1_000), 10));
    }

    #[test]
    fn what_has_gone_since_the_search_ends_no_page_early() {
        let _turn = TURN.lock();
        assert_eq!(page_through(9_000, |number| number % 300 != 0).0, Vec::from_iter((0..9_000).step_by(300)));
    }

    /// Whether the page after `cursor` takes a search. Each of the `total` paths counts as `bytes`.
    fn searches(total: usize, bytes: usize, cursor: usize, count: usize) -> bool {
        let padding = "x".repeat(bytes - BYTES_PER_PATH - 5);
        let path = |number: usize| format!("{number:05}{padding}");
        let (after, mut has_searched) = (path(cursor), false);
        let paging = Paging { listing: "kept".into(), after: Some(&after), count, now: SystemTime::now() };
        let search = |paths: &mut Paths| {
            has_searched = true;
            (1..=total).for_each(|number| paths.offer(&path(number)));
            io::Result::Ok(())
        };
        assert_eq!(paging.page(search, |_| Ok(())).unwrap().entries.len(), count.min(total - cursor));
        has_searched
    }

    #[test]
    fn paths_are_kept_up_to_64_mib() {
        let _turn = TURN.lock();
        for (total, searches_again) in [(8192, false), (8193, true)] {
            assert!(searches(total, 8 << 10, 0, 2));
            assert_eq!(searches(total, 8 << 10, 1, total), searches_again);
        }
    }

    #[test]
    fn paths_are_kept_for_a_minute_or_for_five_seconds_once_half_the_room_is_used() {
        let _turn = TURN.lock();
        for (total, seconds, stays) in [(8192, 50, true), (8192, 60, false), (8193, 0, true), (8193, 5, false)] {
            searches(total, 4 << 10, 0, 2);
            KEPT.lock()[0].since = Instant::now() - Duration::from_secs(seconds);
            Paging { listing: "another".into(), after: None, count: 2, now: SystemTime::now() }.take_kept();
            assert_eq!(searches(total, 4 << 10, 1, total), !stays, "{total} paths after {seconds} s");
        }
    }
}
