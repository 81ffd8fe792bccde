//! The text of a context file's lines and of a tool result's file.

use std::path::Path;

use napbox_shared::json;

use super::blobs::{Blobs, Object};

/// The block types that carry nothing but binary content.
const BINARY_BLOCKS: &[&str] = &["data", "image", "audio", "video", "image_url", "input_image", "input_audio"];

/// One line for each of the list `messages`.
pub fn context_lines(messages: &str, blobs: &mut Blobs<'_>) -> String {
    let mut lines = String::new();
    for message in json::items(messages) {
        // JSON has line breaks only between tokens, so the whitespace next to one is never inside a string.
        lines.extend(blobs.extract(message).split(['\n', '\r']).map(str::trim_ascii));
        lines.push('\n');
    }
    lines
}

/// `content` is a string, a block or a list of blocks. Each starts on a new line.
pub fn result_text(content: &str, blobs: &mut Blobs<'_>) -> String {
    if !content.starts_with('[') || !json::items(content).all(|item| Object::of(item).label("type").is_some()) {
        return block_text(content, blobs);
    }
    let mut text = String::new();
    for block in json::items(content) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &block_text(block, blobs);
    }
    text
}

fn block_text(block: &str, blobs: &mut Blobs<'_>) -> String {
    let object = Object::of(block);
    let kind = object.label("type").unwrap_or_default();
    if let Some(text) = if kind == "text" { object.text("text") } else { json::text(block) } {
        return text;
    }
    let json = blobs.extract(block);
    match blobs.latest.as_slice() {
        [(path, media_type)] if BINARY_BLOCKS.contains(&kind.as_str()) => {
            let name = object.label("name").or_else(|| Some(Path::new(path).file_name()?.display().to_string()));
            let [url, name, media_type] = [path, &name.unwrap_or_default(), media_type].map(|value| attribute(value));
            format!("<data url='{url}' name='{name}' media_type='{media_type}'/>")
        }
        _ => json.into(),
    }
}

fn attribute(value: &str) -> String {
    value.replace('&', "&amp;").replace('<', "&lt;").replace('\'', "&apos;")
}
