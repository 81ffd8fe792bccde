//! Takes base64 content out of JSON and puts a path in its place. Every other byte stays as it is.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use napbox_base::media_types;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::names::blob_path;
use crate::host_files::Layout;

/// Bounded because each level of nesting parses its part of the text again.
const MAX_DEPTH: usize = 32;
/// The members in which a `data:` URL is an attachment. Anywhere else it may be what someone typed.
const URL_MEMBERS: &[&str] = &["url", "image_url", "audio_url", "video_url", "file_data", "image", "data"];
const MEDIA_TYPE_MEMBERS: &[&str] = &["media_type", "mimeType", "mime_type", "mediaType"];

pub struct Blobs<'a> {
    layout: &'a Layout,
    /// Keyed by path relative to the workdir.
    pub contents: BTreeMap<PathBuf, Vec<u8>>,
    /// The sandbox path and the media type of each blob that the last `extract` found.
    pub(super) latest: Vec<(String, String)>,
}

/// A slice of the JSON, and its replacement.
type Edit<'j> = (&'j str, String);

impl<'a> Blobs<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, contents: BTreeMap::new(), latest: Vec::new() }
    }

    pub(super) fn extract<'j>(&mut self, json: &'j RawValue) -> Cow<'j, str> {
        self.latest.clear();
        let json = json.get();
        let mut edits = Vec::new();
        self.search(json, "", 0, &mut edits);
        if edits.is_empty() {
            return json.into();
        }
        edits.sort_by_key(|(old, _)| old.as_ptr());
        let mut edited = String::new();
        let mut copied = 0;
        for (old, new) in edits {
            let start = old.as_ptr().addr() - json.as_ptr().addr();
            edited.extend([&json[copied..start], &new]);
            copied = start + old.len();
        }
        (edited + &json[copied..]).into()
    }

    /// `label` is the name of the member that holds `json`.
    fn search<'j>(&mut self, json: &'j str, label: &str, depth: usize, edits: &mut Vec<Edit<'j>>) {
        if depth > MAX_DEPTH {
            return;
        }
        if json.starts_with('[') {
            for item in serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default() {
                self.search(item.get(), label, depth + 1, edits);
            }
        } else if let Some(object) = Object::parse(json) {
            let moved = self.move_payload(&object, label, edits);
            for member in object.0.iter().filter(|member| moved.is_none_or(|moved| !std::ptr::eq(moved, *member))) {
                self.search(member.value, &member.name, depth + 1, edits);
            }
        } else if URL_MEMBERS.contains(&label) && json.starts_with("\"data:") {
            edits.extend(self.keep_data_url(json).map(|reference| (json, reference)));
        }
    }

    /// If `object` is a block with base64 in one member, rewrites that member as a `url` and returns it.
    fn move_payload<'o, 'j>(
        &mut self,
        object: &'o Object<'j>,
        label: &str,
        edits: &mut Vec<Edit<'j>>,
    ) -> Option<&'o Member<'j>> {
        let payload = ["data", "blob", "file_data"].iter().find_map(|name| object.member(name))?;
        let declared = MEDIA_TYPE_MEMBERS.iter().find_map(|name| object.text(name));
        let kind = object.text("type").unwrap_or_default();
        let media_type = match (payload.name.as_str(), kind.as_str(), label) {
            ("data", "base64", _) => declared,
            ("data", "image" | "audio", _) | ("data", _, "inlineData" | "inline_data") => Some(declared?),
            ("data", _, "input_audio") => object.text("format").map(|format| format!("audio/{format}")),
            ("blob", ..) if object.member("uri").is_some() => declared,
            ("file_data", ..) => media_types::of_path(object.text("filename")?).map(Into::into),
            _ => return None,
        };
        let base64 = serde_json::from_str(payload.value).ok()?;
        let reference = self.keep(base64, media_type.as_deref().unwrap_or(media_types::UNKNOWN))?;
        let name = if object.member("url").is_some() { payload.key } else { "\"url\"" };
        edits.extend([(payload.key, name.into()), (payload.value, reference)]);
        edits.extend(object.member("type").filter(|_| kind == "base64").map(|kind| (kind.value, "\"url\"".into())));
        Some(payload)
    }

    fn keep_data_url(&mut self, json: &str) -> Option<String> {
        let mut header: String = serde_json::from_str(json).ok()?;
        let base64 = header.split_off(header.find(',')? + 1);
        self.keep(base64, header.strip_prefix("data:")?.strip_suffix(";base64,")?)
    }

    /// Stores the blob and returns its path as JSON. `None` if the text is not valid base64.
    fn keep(&mut self, mut base64: String, media_type: &str) -> Option<String> {
        base64.retain(|letter| !letter.is_ascii_whitespace());
        let base64 = Some(base64.trim_end_matches('=')).filter(|base64| !base64.is_empty())?;
        let content = STANDARD_NO_PAD.decode(base64).or_else(|_| URL_SAFE_NO_PAD.decode(base64)).ok()?;
        let path = blob_path(&content, media_type);
        let reference = self.layout.sandbox_path(&path);
        self.contents.insert(path, content);
        self.latest.push((reference.clone(), media_type.into()));
        Some(Value::from(reference).to_string())
    }
}

/// A JSON object as slices of its text.
pub(super) struct Object<'j>(Vec<Member<'j>>);

struct Member<'j> {
    name: String,
    key: &'j str,
    value: &'j str,
}

impl<'j> Object<'j> {
    pub fn parse(json: &'j str) -> Option<Self> {
        json.starts_with('{')
            .then(|| serde_json::Deserializer::from_str(json).deserialize_map(Self(Vec::new())).ok())?
    }

    pub fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.member(name)?.value).ok()
    }

    fn member(&self, name: &str) -> Option<&Member<'j>> {
        self.0.iter().rfind(|member| member.name == name)
    }
}

impl<'j> Visitor<'j> for Object<'j> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'j>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let name = serde_json::from_str(key.get()).unwrap_or_default();
            self.0.push(Member { name, key: key.get(), value: value.get() });
        }
        Ok(self)
    }
}
