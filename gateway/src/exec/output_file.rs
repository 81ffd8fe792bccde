//! Keeps the whole of long output in a file. Short output never touches the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::excerpt::SHOWN_BYTES;

const MAX_FILE_BYTES: usize = 256 << 20;
/// The scratch folder is often in memory, so older files go once the finished ones pass either limit.
const MAX_KEPT_BYTES: usize = 2 * MAX_FILE_BYTES;
const MAX_KEPT_FILES: usize = 100;

pub struct OutputFiles {
    folder: PathBuf,
    /// With their sizes, oldest first.
    finished: Mutex<VecDeque<(PathBuf, usize)>>,
}

impl OutputFiles {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, finished: Mutex::default() }
    }

    pub fn scratch_file(&self, prefix: &str, suffix: &str) -> io::Result<NamedTempFile> {
        std::fs::create_dir_all(&self.folder)?;
        tempfile::Builder::new().prefix(prefix).suffix(suffix).tempfile_in(&self.folder)
    }

    fn retire(&self, path: PathBuf, size: usize) {
        let mut finished = self.finished.lock();
        finished.push_back((path, size));
        while (finished.len() > MAX_KEPT_FILES || finished.iter().map(|(_, size)| size).sum::<usize>() > MAX_KEPT_BYTES)
            && let Some((oldest, _)) = finished.pop_front()
        {
            std::fs::remove_file(oldest).ok();
        }
    }
}

/// Both streams of one command, in the order in which they arrived.
pub struct OutputFile {
    files: Arc<OutputFiles>,
    /// The output while it is short enough to be shown whole.
    unwritten: Vec<u8>,
    file: Option<(File, PathBuf)>,
    written: usize,
    fault: Option<String>,
}

impl OutputFile {
    pub fn new(files: Arc<OutputFiles>) -> Self {
        Self { files, unwritten: Vec::new(), file: None, written: 0, fault: None }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        if self.file.is_none() && self.unwritten.len() + bytes.len() <= SHOWN_BYTES {
            self.unwritten.extend(bytes);
        } else {
            self.write_now(bytes);
        }
    }

    /// Appends to the file, however short the output is.
    pub fn write_now(&mut self, bytes: &[u8]) {
        if self.fault.is_none() {
            let earlier = std::mem::take(&mut self.unwritten);
            let outcome = self.write(&earlier).and_then(|()| self.write(bytes));
            self.fault = outcome.err().map(|error| error.to_string());
        }
    }

    /// Its path, and why it lacks some of the output.
    pub fn describe(&self) -> (Option<String>, Option<String>) {
        (self.file.as_ref().map(|(_, path)| path.display().to_string()), self.fault.clone())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (file, _) = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(self.files.scratch_file("output-", ".log")?.keep()?),
        };
        let fitting = &bytes[..bytes.len().min(MAX_FILE_BYTES - self.written)];
        self.written += fitting.len();
        file.write_all(fitting)?;
        if fitting.len() < bytes.len() {
            return Err(io::Error::other(format!("the limit is {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some((_, path)) = self.file.take() {
            self.files.retire(path, self.written);
        }
    }
}
