//! The text of a context file's lines and of a tool result's file.

use std::path::Path;

use serde_json::value::RawValue;

use super::blobs::{Blobs, Object};

/// The block types that carry nothing but binary content.
const BINARY_BLOCKS: &[&str] = &["data", "image", "audio", "video", "image_url", "input_image", "input_audio"];

/// One line for each message.
pub fn context_lines(messages: &[Box<RawValue>], blobs: &mut Blobs<'_>) -> String {
    let mut lines = String::new();
    for message in messages {
        // JSON has line breaks only between tokens, so the whitespace next to one is never inside a string.
        lines.extend(blobs.extract(message).split(['\n', '\r']).map(str::trim_ascii));
        lines.push('\n');
    }
    lines
}

/// `content` is a string, a block or a list of blocks. Each starts on a new line.
pub fn result_text(content: &RawValue, blobs: &mut Blobs<'_>) -> String {
    let is_block = |item: &&RawValue| Object::parse(item.get()).is_some_and(|block| block.text("type").is_some());
    let blocks = serde_json::from_str::<Vec<&RawValue>>(content.get()).ok().filter(|items| items.iter().all(is_block));
    let mut text = String::new();
    for block in blocks.unwrap_or_else(|| vec![content]) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &block_text(block, blobs);
    }
    text
}

fn block_text(block: &RawValue, blobs: &mut Blobs<'_>) -> String {
    let object = Object::parse(block.get());
    let member = |name| object.as_ref()?.text(name);
    let kind = member("type").unwrap_or_default();
    let text = if kind == "text" { member("text") } else { serde_json::from_str(block.get()).ok() };
    if let Some(text) = text {
        return text;
    }
    let json = blobs.extract(block);
    match blobs.latest.as_slice() {
        [(path, media_type)] if BINARY_BLOCKS.contains(&kind.as_str()) => {
            let name = member("name").or_else(|| Some(Path::new(path).file_name()?.display().to_string()));
            let [url, name, media_type] = [path, &name.unwrap_or_default(), media_type].map(|value| attribute(value));
            format!("<data url='{url}' name='{name}' media_type='{media_type}'/>")
        }
        _ => json.into(),
    }
}

fn attribute(value: &str) -> String {
    value.replace('&', "&amp;").replace('<', "&lt;").replace('\'', "&apos;")
}
