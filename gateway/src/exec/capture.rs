//! A command's output since its last report.

use std::sync::Arc;

use napbox_shared::protocol::Stream;

use super::excerpt::{Excerpt, HALF, SHOWN_BYTES};
use super::output_file::{OutputFile, OutputFiles};
use super::transcript::Transcript;

pub struct Capture {
    unseen: [Excerpt; 2],
    pub transcript: Transcript,
    pub file: OutputFile,
}

pub struct Output {
    /// By [`Stream`].
    pub streams: [String; 2],
    pub text: String,
    pub truncated: bool,
}

impl Capture {
    pub fn new(files: Arc<OutputFiles>) -> Self {
        Self { unseen: Default::default(), transcript: Transcript::default(), file: OutputFile::new(files) }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        self.unseen[stream as usize].push(bytes);
        self.transcript.push(stream, bytes);
        self.file.append(bytes);
    }

    pub fn has_unseen(&self) -> bool {
        self.unseen.iter().any(|excerpt| excerpt.length > 0)
    }

    /// While `more_may_come`, the first bytes of a character wait for their rest.
    pub fn take(&mut self, more_may_come: bool) -> Output {
        let [stdout, stderr] = self.unseen.each_ref().map(|excerpt| excerpt.length);
        // Each stream has half the room, and whatever the other leaves.
        let room_beside = |other: u64| SHOWN_BYTES - other.min(HALF as u64) as usize;
        let streams = [
            self.unseen[0].take(room_beside(stderr), more_may_come),
            self.unseen[1].take(room_beside(stdout), more_may_come),
        ];
        let (text, is_text_cut) = self.transcript.take(more_may_come);
        if is_text_cut {
            self.file.write_now(&[]);
        }
        Output { streams, text, truncated: is_text_cut || stdout + stderr > SHOWN_BYTES as u64 }
    }
}
