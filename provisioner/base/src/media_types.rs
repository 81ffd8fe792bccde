//! Media types and file extensions, for the kinds of file that chats pass around.

use std::path::Path;

pub const UNKNOWN: &str = "application/octet-stream";

/// Lookups by extension or by type take the first matching row.
#[rustfmt::skip]
const TYPES: &[(&str, &str)] = &[
    ("png", "image/png"), ("jpg", "image/jpeg"), ("jpeg", "image/jpeg"), ("jpg", "image/jpg"), ("gif", "image/gif"),
    ("webp", "image/webp"), ("svg", "image/svg+xml"), ("bmp", "image/bmp"), ("tiff", "image/tiff"),
    ("wav", "audio/wav"), ("wav", "audio/x-wav"), ("mp3", "audio/mpeg"), ("mp3", "audio/mp3"), ("ogg", "audio/ogg"),
    ("flac", "audio/flac"), ("m4a", "audio/mp4"), ("mp4", "video/mp4"), ("webm", "video/webm"),
    ("pdf", "application/pdf"), ("json", "application/json"), ("jsonl", "application/jsonl"),
    ("xml", "application/xml"), ("zip", "application/zip"), ("gz", "application/gzip"),
    ("docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ("xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ("pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"), ("txt", "text/plain"),
    ("md", "text/markdown"), ("csv", "text/csv"), ("html", "text/html"), ("js", "text/javascript"),
    ("mjs", "text/javascript"), ("py", "text/x-python"), ("sh", "text/x-shellscript"), ("yaml", "application/yaml"),
    ("yml", "application/yaml"),
];

pub fn of_path(path: impl AsRef<Path>) -> Option<&'static str> {
    let extension = path.as_ref().extension()?;
    TYPES.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|(_, media_type)| *media_type)
}

pub fn extension(media_type: &str) -> &'static str {
    let essence = media_type.split(';').next().unwrap_or_default().trim();
    TYPES.iter().find(|(_, known)| known.eq_ignore_ascii_case(essence)).map_or("bin", |(extension, _)| extension)
}
