//! One inotify instance, with a watch on each folder and on some files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::quota::Quota;
use super::{Events, Priority};

const NO_INSTANCE: &str = "half of your inotify instances are in use (fs.inotify.max_user_instances)";
const NO_WATCHES: &str = "it would take over half of your inotify watches (fs.inotify.max_user_watches)";
const NO_EVENTS: &str = "the file system does not report every change";

/// NFS, SMB, CIFS, SMB2, 9P, FUSE, Ceph and VirtualBox: others can change their files without this kernel knowing.
const REMOTE_FILE_SYSTEMS: &[u32] =
    &[0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400, 0x786f_4256];
/// Bounds one read while changes keep coming. Past it the journal scans, as after an overflow.
const MAX_EVENTS: usize = 1 << 17;

pub struct Watches {
    inotify: Arc<OwnedFd>,
    roots: Vec<PathBuf>,
    paths: HashMap<i32, PathBuf>,
    /// Hard links to one file share a watch.
    files: HashMap<i32, BTreeSet<PathBuf>>,
    numbers: BTreeMap<PathBuf, i32>,
    /// Watches whose folders have gone or moved, until a scan finds them again.
    detached: HashSet<i32>,
    quota: Quota,
}

impl Watches {
    pub fn new(roots: &[PathBuf], quota_dir: &Path, priority: Priority) -> Result<Self, &'static str> {
        let is_remote = |root: &PathBuf| {
            rustix::fs::statfs(root).is_ok_and(|found| REMOTE_FILE_SYSTEMS.contains(&(found.f_type as u32)))
        };
        if roots.iter().any(is_remote) {
            return Err(NO_EVENTS);
        }
        let quota = Quota::claim(quota_dir, priority).ok().flatten().ok_or(NO_INSTANCE)?;
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(|_| NO_INSTANCE)?;
        Ok(Self {
            inotify: inotify.into(),
            roots: roots.into(),
            paths: HashMap::new(),
            files: HashMap::new(),
            numbers: BTreeMap::new(),
            detached: HashSet::new(),
            quota,
        })
    }

    pub fn descriptor(&self) -> Arc<OwnedFd> {
        self.inotify.clone()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.numbers.contains_key(path)
    }

    pub(super) fn read(&mut self) -> Events {
        let mut events = Events::default();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        for _ in 0..MAX_EVENTS {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::INTR) => continue,
                Err(error) => return Events { overflowed: events.overflowed || error != Errno::AGAIN, ..events },
            };
            events.overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            events.files.extend(self.files.get(&event.wd()).into_iter().flatten().cloned());
            let Some(folder) = self.paths.get(&event.wd()) else { continue };
            match event.file_name().map(|name| folder.join(OsStr::from_bytes(name.to_bytes()))) {
                Some(path) if event.events().contains(ReadFlags::ISDIR) => events.folders.insert(path),
                Some(path) => events.files.insert(path),
                // Events on any other folder are also reported by its parent.
                None => self.roots.contains(folder) && events.folders.insert(folder.clone()),
            };
        }
        Events { overflowed: true, ..events }
    }

    /// Fails if the watches have run out. A missing or unreadable folder is skipped.
    pub fn add(&mut self, folder: &Path) -> Result<(), &'static str> {
        let Some(number) = self.watch(folder, WatchFlags::ONLYDIR)? else { return Ok(()) };
        if let Some(earlier) = self.paths.insert(number, folder.into()) {
            self.numbers.remove(&earlier);
        }
        self.numbers.insert(folder.into(), number);
        self.claim_quota()
    }

    /// As [`add`](Self::add).
    pub fn add_file(&mut self, file: &Path) -> Result<(), &'static str> {
        if self.numbers.contains_key(file) {
            return Ok(());
        }
        // A folder may have been moved here since the file was seen.
        let number = self.watch(file, WatchFlags::empty())?.filter(|number| !self.paths.contains_key(number));
        let Some(number) = number else { return Ok(()) };
        self.files.entry(number).or_default().insert(file.into());
        self.numbers.insert(file.into(), number);
        self.claim_quota()
    }

    fn watch(&mut self, path: &Path, flags: WatchFlags) -> Result<Option<i32>, &'static str> {
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        match inotify::add_watch(&self.inotify, path, changes | writes | flags | WatchFlags::DONT_FOLLOW) {
            Ok(number) => {
                self.detached.remove(&number);
                Ok(Some(number))
            }
            Err(Errno::NOSPC | Errno::NOMEM) => Err(NO_WATCHES),
            Err(_) => Ok(None),
        }
    }

    fn claim_quota(&mut self) -> Result<(), &'static str> {
        self.quota.covers(self.paths.len() + self.files.len() + self.detached.len()).then_some(()).ok_or(NO_WATCHES)
    }

    /// Forgets where the watches at and beneath `top` are.
    pub fn detach(&mut self, top: &Path) {
        while let Some((path, &number)) = self.numbers.range(top.to_owned()..).next()
            && path.starts_with(top)
        {
            let path = path.clone();
            self.numbers.remove(&path);
            if let Some(names) = self.files.get_mut(&number)
                && names.remove(&path)
                && !names.is_empty()
            {
                continue;
            }
            self.files.remove(&number);
            self.paths.remove(&number);
            self.detached.insert(number);
        }
    }

    pub fn release_detached(&mut self) {
        for number in self.detached.drain() {
            inotify::remove_watch(&self.inotify, number).ok();
        }
    }
}
