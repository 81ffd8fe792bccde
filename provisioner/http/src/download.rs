//! A file as a response.

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use napbox_workspace::{FileContent, FileInfo};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::io::ReaderStream;

pub const CHUNK_BYTES: usize = 128 << 10;

pub fn response_of(file: Box<FileContent>) -> Response {
    let FileInfo { path, size, .. } = file.info();
    let media_type = file.media_type();
    let charset = if media_type.starts_with("text/") { "; charset=utf-8" } else { "" };
    let headers = [
        (CONTENT_TYPE, format!("{media_type}{charset}")),
        (CONTENT_LENGTH, size.to_string()),
        (CONTENT_DISPOSITION, disposition("inline", path.rsplit('/').next().unwrap_or(path))),
    ];
    (headers, axum::body::Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES))).into_response()
}

/// Gives the name twice: in ASCII for curl, which reads no other form, and exactly in `filename*`.
pub fn disposition(kind: &str, name: &str) -> String {
    let plain = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !".-_ ".contains(letter), "_");
    format!("{kind}; filename=\"{plain}\"; filename*=UTF-8''{}", escaped(name))
}

pub fn escaped(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(name, ESCAPED).to_string()
}
