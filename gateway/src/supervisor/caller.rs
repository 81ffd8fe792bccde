//! The thread that made a call, as /proc shows it. One that has made itself undumpable shows nothing, and is refused.

use std::cell::OnceCell;
use std::ffi::CString;
use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, readlinkat, statat};
use rustix::io::{Errno, Result, pread};

/// Most paths are shorter.
const FIRST_READ_BYTES: usize = 256;

pub struct Caller {
    pub thread: u32,
    /// Stays with the thread, whoever gets its id later.
    folder: OwnedFd,
    memory: OnceCell<Result<OwnedFd>>,
}

impl Caller {
    pub fn open(thread: u32) -> Result<Self> {
        let folder = openat(CWD, format!("/proc/{thread}"), OFlags::PATH, Mode::empty()).map_err(|_| Errno::PERM)?;
        Ok(Self { thread, folder, memory: OnceCell::new() })
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let bytes = self.bytes_up_to(address, length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// Fails with `too_long` unless it ends within `limit` bytes.
    pub fn text(&self, address: u64, limit: usize, too_long: Errno) -> Result<CString> {
        for length in [FIRST_READ_BYTES.min(limit), limit] {
            let mut bytes = self.bytes_up_to(address, length)?;
            if let Some(end) = memchr::memchr(0, &bytes) {
                bytes.truncate(end);
                return CString::new(bytes).map_err(|_| Errno::INVAL);
            } else if bytes.len() < length {
                return Err(Errno::FAULT);
            }
        }
        Err(too_long)
    }

    pub fn runs(&self, program: &str) -> Result<bool> {
        let path = readlinkat(&self.folder, "exe", Vec::new())?;
        Ok(path.as_bytes().rsplit(|byte| *byte == b'/').next() == Some(program.as_bytes()))
    }

    pub fn root(&self) -> Result<OwnedFd> {
        self.entry("root", OFlags::PATH)
    }

    /// What a descriptor of any kind, or `AT_FDCWD`, stands for.
    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        let name = if number == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{number}") };
        self.entry(&name, OFlags::PATH)
    }

    /// The same for calls that take no `O_PATH` descriptor, whose link in /proc can be neither read nor written.
    pub fn open_file(&self, number: i32) -> Result<OwnedFd> {
        let link = statat(&self.folder, format!("fd/{number}"), AtFlags::SYMLINK_NOFOLLOW).map_err(to_call_error)?;
        let is_open = Mode::from_raw_mode(link.st_mode).intersects(Mode::RUSR | Mode::WUSR);
        if is_open { self.descriptor(number) } else { Err(Errno::BADF) }
    }

    pub fn process(&self) -> Result<u32> {
        let mut status = Vec::new();
        let mut file = File::from(self.entry("status", OFlags::RDONLY)?);
        std::io::Read::read_to_end(&mut file, &mut status).map_err(|_| Errno::PERM)?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok()).ok_or(Errno::PERM)
    }

    /// Stops at the first page that is not mapped.
    fn bytes_up_to(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length > 0 {
            let memory =
                self.memory.get_or_init(|| self.entry("mem", OFlags::RDONLY)).as_ref().map_err(|error| *error)?;
            let count = pread(memory, &mut bytes[..], address).map_err(|_| Errno::FAULT)?;
            bytes.truncate(count);
        }
        Ok(bytes)
    }

    fn entry(&self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        openat(&self.folder, name, flags, Mode::empty()).map_err(to_call_error)
    }
}

/// Maps a failure to inspect the caller to the error that its call returns.
fn to_call_error(error: Errno) -> Errno {
    if error == Errno::NOENT { Errno::BADF } else { Errno::PERM }
}
