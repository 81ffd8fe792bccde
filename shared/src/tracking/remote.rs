//! Tracked folders at the other end of a channel: the host's side, and the gateway's.
//!
//! The host sends commands, and the gateway answers each. A frame is one [`Message`]. The host trusts none.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{
    Change, Content, ContentSink, ContentSource, Digest, Entries, Entry, Folders, Omission, Rules, Tracker, Updates,
    area_of, copy_and_digest,
};
use crate::MAX_PATH_BYTES;
use crate::link::Channel;

const CHUNK_BYTES: usize = 256 << 10;
const BATCH_ENTRIES: usize = 200;
const MAX_FRAME_BYTES: usize = 4 << 20;
/// For the paths and link targets of one look, which the host holds in memory.
const MAX_UPDATE_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
enum Message {
    /// Part of a list: what the folders last held, what a look found, the changes to make, or those left.
    Changes(Vec<Change>),
    /// Part of a file's content, and whether it is the last.
    Chunk(BString, bool),
    Start(Rules),
    Look {
        wanted: Vec<BString>,
        rescans: bool,
    },
    Apply {
        keeps_times: bool,
    },
    /// `is_idle`: no process lived when the look began. `scans`: the journal has no watches.
    Looked {
        is_idle: bool,
        scans: bool,
    },
    Applied,
    Failed(String),
}

struct Wire(Channel);

/// The host's side.
pub struct RemoteFolders {
    wire: Wire,
    rules: Rules,
    /// What the gateway may name without sending it. Any other digest could be another workspace's file.
    known: HashSet<Digest>,
    /// Counts the host's own requests that may change files: those begun, and those ended.
    count_requests: Box<dyn Fn() -> (u64, u64) + Send>,
    /// The number that had ended at the last look, if no process lived then.
    quiet_at: Option<u64>,
    rescans: bool,
    scans: bool,
}

impl RemoteFolders {
    /// The paths in `rules` are as a tool takes them, such as `~`.
    pub fn start(
        mut channel: Channel,
        rules: Rules,
        entries: Entries,
        count_requests: Box<dyn Fn() -> (u64, u64) + Send>,
    ) -> io::Result<Self> {
        channel.limit_frames(MAX_FRAME_BYTES);
        let mut wire = Wire(channel);
        let known = entries.values().filter_map(Entry::digest).copied().collect();
        wire.send_changes(entries.into_iter().map(|(path, entry)| Change { path, old: None, new: Some(entry) }))?;
        wire.send(&Message::Start(rules.clone()))?;
        Ok(Self { wire, rules, known, count_requests, quiet_at: None, rescans: false, scans: false })
    }

    fn accept(
        &self,
        Change { path, mut new, .. }: Change,
        store: &mut dyn ContentSink,
    ) -> io::Result<(BString, Option<Entry>)> {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let is_in_area = self.rules.areas.iter().any(|area| area.name == area_of(&path));
        if !is_in_area || path.len() > MAX_PATH_BYTES || !path.split_str("/").all(is_name) {
            return Err(malformed());
        }
        if let Some(entry) = &mut new {
            match &entry.content {
                Content::File(digest) if !self.known.contains(digest) || !store.has(digest, entry.size) => {
                    entry.content = Content::Omitted(Omission::NoRoom);
                }
                Content::Link(target) if target.len() > MAX_PATH_BYTES => return Err(malformed()),
                _ => {}
            }
        }
        Ok((path, new))
    }
}

impl Folders for RemoteFolders {
    fn is_quiet(&self) -> bool {
        self.quiet_at == Some((self.count_requests)().0)
    }

    fn rescan(&mut self) {
        (self.quiet_at, self.rescans) = (None, true);
    }

    fn look(&mut self, wanted: &[BString], store: &mut dyn ContentSink) -> io::Result<Updates> {
        let (_, ended) = (self.count_requests)();
        self.wire.send(&Message::Look { wanted: wanted.into(), rescans: std::mem::take(&mut self.rescans) })?;
        let mut updates = Updates::new();
        let mut room = self.rules.max_bytes;
        let mut update_bytes = 0;
        loop {
            match self.wire.receive()? {
                Message::Chunk(chunk, is_last) => {
                    let is_admitted = store.admits(chunk.len() as u64).is_ok();
                    let mut content =
                        Incoming { wire: &mut self.wire, chunk: io::Cursor::new(chunk), is_last }.take(room);
                    self.known
                        .extend(is_admitted.then(|| store.put(&mut content).ok()).flatten().map(|(digest, _)| digest));
                    io::copy(&mut content, &mut io::sink())?;
                    room = content.limit();
                    update_bytes += size_of::<Digest>();
                }
                Message::Changes(changes) => {
                    for change in changes {
                        let (path, entry) = self.accept(change, store)?;
                        let target =
                            entry.as_ref().map(|it| if let Content::Link(to) = &it.content { to.len() } else { 0 });
                        update_bytes += size_of::<Entry>() + path.len() + target.unwrap_or(0);
                        updates.insert(path, entry);
                    }
                }
                Message::Looked { is_idle, scans } => {
                    (self.quiet_at, self.scans) = (is_idle.then_some(ended), scans);
                    return Ok(updates);
                }
                _ => return Err(malformed()),
            }
            if update_bytes > MAX_UPDATE_BYTES {
                return Err(super::look::too_many_entries());
            }
        }
    }

    fn apply(
        &mut self,
        changes: &[Change],
        keeps_times: bool,
        from: &mut dyn ContentSource,
    ) -> io::Result<Vec<BString>> {
        self.quiet_at = None;
        self.wire.send_changes(changes.iter().cloned())?;
        self.wire.send(&Message::Apply { keeps_times })?;
        for entry in changes.iter().filter_map(|change| change.new.as_ref()) {
            let Some(digest) = entry.digest() else { continue };
            match self.wire.send_content(|output| from.copy(digest, entry.size, output)) {
                // A gateway that fails stops reading, and has said why.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                sent => sent?,
            }
        }
        let mut left = Vec::new();
        loop {
            match self.wire.receive()? {
                Message::Changes(more) if left.len() < changes.len() => {
                    let is_asked = |path: &BString| changes.binary_search_by(|change| change.path.cmp(path)).is_ok();
                    left.extend(more.into_iter().map(|change| change.path).filter(is_asked));
                }
                Message::Applied => return Ok(left),
                _ => return Err(malformed()),
            }
        }
    }

    fn reason_for_scanning(&self) -> Option<&'static str> {
        self.scans.then_some("the sandbox has too few inotify watches, or its file system does not report every change")
    }
}

/// The gateway's side. It returns when the host drops the channel. `resolve` gives an area's real path.
pub fn serve(channel: Channel, quota_dir: &Path, resolve: impl Fn(&Path) -> PathBuf, is_idle: impl Fn() -> bool) {
    let mut wire = Wire(channel);
    let mut changes = Vec::new();
    let mut tracker = None;
    let mut answer = |wire: &mut Wire| {
        match (wire.receive()?, &mut tracker) {
            (Message::Changes(more), _) => changes.extend(more),
            (Message::Start(mut rules), tracker @ None) => {
                let paths = rules.areas.iter_mut().map(|area| &mut area.path).chain(&mut rules.excluded);
                paths.for_each(|path| *path = resolve(path));
                let entries =
                    std::mem::take(&mut changes).into_iter().filter_map(|change| Some((change.path, change.new?)));
                *tracker = Some(Tracker::new(rules, entries.collect(), Some(quota_dir)));
            }
            (Message::Look { wanted, rescans }, Some(tracker)) => {
                if rescans {
                    tracker.rescan();
                }
                let is_idle = is_idle();
                let updates = tracker.look(&wanted, &mut Sender { wire, sent: HashSet::new() })?;
                wire.send_changes(updates.into_iter().map(|(path, new)| Change { path, old: None, new }))?;
                wire.send(&Message::Looked { is_idle, scans: tracker.reason_for_scanning().is_some() })?;
            }
            (Message::Apply { keeps_times }, Some(tracker)) => {
                let left = tracker.apply(&std::mem::take(&mut changes), keeps_times, wire)?;
                wire.send_changes(left.into_iter().map(|path| Change { path, old: None, new: None }))?;
                wire.send(&Message::Applied)?;
            }
            _ => return Err(malformed()),
        }
        Ok(())
    };
    let error = loop {
        if let Err(error) = answer(&mut wire) {
            break error;
        }
    };
    wire.send(&Message::Failed(error.to_string())).ok();
}

impl Wire {
    fn send(&mut self, message: &Message) -> io::Result<()> {
        let frame = postcard::to_allocvec(message).map_err(io::Error::other)?;
        let sent = Handle::current().block_on(self.0.send_bytes(frame.into()));
        sent.map_err(|error| io::Error::new(io::ErrorKind::BrokenPipe, error))
    }

    fn receive(&mut self) -> io::Result<Message> {
        let frame = Handle::current().block_on(self.0.receive_bytes()).map_err(io::Error::other)?;
        match postcard::from_bytes(&frame).map_err(|_| malformed())? {
            Message::Failed(cause) => Err(io::Error::other(format!("{cause:.500}"))),
            message => Ok(message),
        }
    }

    fn send_changes(&mut self, mut changes: impl Iterator<Item = Change>) -> io::Result<()> {
        let batches = std::iter::from_fn(|| Some(Vec::from_iter(changes.by_ref().take(BATCH_ENTRIES))));
        batches.take_while(|batch| !batch.is_empty()).try_for_each(|batch| self.send(&Message::Changes(batch)))
    }

    fn send_content<T>(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        let mut output = Outgoing { wire: self, chunk: Vec::new() };
        let outcome = write(&mut output)?;
        output.wire.send(&Message::Chunk(output.chunk.into(), true)).map(|()| outcome)
    }
}

impl ContentSource for Wire {
    fn copy(&mut self, _: &Digest, _: u64, to: &mut dyn Write) -> io::Result<()> {
        io::copy(&mut Incoming { wire: self, chunk: Default::default(), is_last: false }, to).map(drop)
    }
}

/// Sends each new content once.
struct Sender<'a> {
    wire: &'a mut Wire,
    sent: HashSet<Digest>,
}

impl ContentSink for Sender<'_> {
    fn has(&mut self, digest: &Digest, _: u64) -> bool {
        self.sent.contains(digest)
    }

    fn admits(&mut self, _: u64) -> Result<(), Omission> {
        Ok(())
    }

    fn put(&mut self, content: &mut dyn Read) -> io::Result<(Digest, u64)> {
        let (digest, size) = self.wire.send_content(|output| copy_and_digest(content, output))?;
        self.sent.insert(digest);
        Ok((digest, size))
    }
}

/// One file's content as it is sent.
struct Outgoing<'a> {
    wire: &'a mut Wire,
    chunk: Vec<u8>,
}

impl Write for Outgoing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() == CHUNK_BYTES {
            self.wire.send(&Message::Chunk(std::mem::take(&mut self.chunk).into(), false))?;
        }
        self.chunk.write(&bytes[..bytes.len().min(CHUNK_BYTES - self.chunk.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One file's content as it arrives.
struct Incoming<'a> {
    wire: &'a mut Wire,
    chunk: io::Cursor<BString>,
    is_last: bool,
}

impl Read for Incoming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.chunk.read(buffer)?;
            if count > 0 || self.is_last || buffer.is_empty() {
                return Ok(count);
            }
            let Message::Chunk(chunk, is_last) = self.wire.receive()? else { return Err(malformed()) };
            (self.chunk, self.is_last) = (io::Cursor::new(chunk), is_last);
        }
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the other end sent a malformed message about files")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{End, Link};
    use crate::tracking::{Area, Stamp};

    /// Has every content, as a store that other workspaces share may.
    struct SharedStore;

    impl ContentSink for SharedStore {
        fn has(&mut self, _: &Digest, _: u64) -> bool {
            true
        }

        fn admits(&mut self, _: u64) -> Result<(), Omission> {
            Ok(())
        }

        fn put(&mut self, content: &mut dyn Read) -> io::Result<(Digest, u64)> {
            copy_and_digest(content, &mut io::sink())
        }
    }

    /// What the host makes of a gateway that sends `content`, and then claims that `path` holds "secret".
    async fn look_at_claim(content: &'static str, path: &'static str) -> io::Result<Content> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let ((host, _), (_gateway, mut incoming)) = (Link::start(near, End::Host), Link::start(far, End::Gateway));
        let channel = host.open(&()).await.unwrap();
        let mut gateway = Wire(incoming.recv().await.unwrap());
        let looking = move || {
            let (digest, size) = copy_and_digest(&mut &b"secret"[..], &mut io::sink())?;
            let stamp = Stamp { inode: 0, modified: 0, changed: 0, is_settled: true };
            let entry = Entry {
                mode: 0o100644,
                owner: None,
                size,
                content: Content::File(digest),
                stamp,
                is_rebuildable: false,
            };
            gateway.send(&Message::Chunk(content.into(), true))?;
            gateway.send(&Message::Changes(vec![Change { path: path.into(), old: None, new: Some(entry) }]))?;
            gateway.send(&Message::Looked { is_idle: true, scans: false })?;
            let areas = vec![Area { name: "workdir".into(), path: "/".into(), is_project: false }];
            let rules = Rules { areas, excluded: Vec::new(), max_file_bytes: 100, max_bytes: 100 };
            let mut folders = RemoteFolders::start(channel, rules, Entries::new(), Box::new(|| (0, 0)))?;
            Ok(folders.look(&[], &mut SharedStore)?.pop_first().unwrap().1.unwrap().content)
        };
        tokio::task::spawn_blocking(looking).await.unwrap()
    }

    #[tokio::test]
    async fn a_gateway_names_only_content_that_it_has_sent_and_only_its_own_paths() {
        assert!(matches!(look_at_claim("secret", "workdir/a").await, Ok(Content::File(_))));
        assert!(matches!(look_at_claim("other", "workdir/a").await, Ok(Content::Omitted(_))));
        for path in ["%2Fproject/a", "workdir/../a", "workdir//a", "workdir/a\0", ""] {
            assert_eq!(look_at_claim("secret", path).await.unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
