//! Takes base64 content out of JSON and puts a path in its place. Every other byte stays as it is.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use napbox_base::media_types;
use napbox_shared::json;
use serde_json::Value;

use super::names::blob_path;
use crate::host_files::Layout;

/// Bounded because each level of nesting parses its part of the text again.
const MAX_DEPTH: usize = 32;
/// Each is a file, and its path may be longer than its content. Further ones stay in the text.
const MAX_BLOBS: usize = 10_000;
/// For a type, a media type or a file's name.
const MAX_LABEL_BYTES: usize = 4 << 10;
/// The members in which a `data:` URL is an attachment. Anywhere else it may be what someone typed.
const URL_MEMBERS: &[&str] = &["url", "image_url", "audio_url", "video_url", "file_data", "image", "data"];
const MEDIA_TYPE_MEMBERS: &[&str] = &["media_type", "mimeType", "mime_type", "mediaType"];
const OTHER_MEMBERS: &[&str] = &["blob", "filename", "format", "name", "text", "type", "uri"];

pub struct Blobs<'a> {
    layout: &'a Layout,
    /// Keyed by path relative to the workdir.
    pub contents: BTreeMap<PathBuf, Vec<u8>>,
    /// The sandbox path and the media type of each blob that the last `extract` found.
    pub(super) latest: Vec<(String, String)>,
    count: usize,
}

/// A slice of the JSON, and its replacement.
type Edit<'j> = (&'j str, String);

impl<'a> Blobs<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, contents: BTreeMap::new(), latest: Vec::new(), count: 0 }
    }

    pub(super) fn extract<'j>(&mut self, json: &'j str) -> Cow<'j, str> {
        self.latest.clear();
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
        if depth > MAX_DEPTH || self.count >= MAX_BLOBS {
            return;
        }
        if json.starts_with('[') {
            for item in json::items(json) {
                self.search(item, label, depth + 1, edits);
            }
        } else if json.starts_with('{') {
            let mut object = Object::default();
            for member in json::members(json).map(Member::new) {
                self.search(member.value, &member.name, depth + 1, edits);
                object.note(member);
            }
            // A `data:` URL is not valid base64, so nothing is moved twice.
            self.move_payload(&object, label, edits);
        } else if URL_MEMBERS.contains(&label) && json.starts_with("\"data:") {
            edits.extend(self.keep_data_url(json).map(|reference| (json, reference)));
        }
    }

    /// If `object` is a block with base64 in one member, rewrites that member as a `url`.
    fn move_payload<'j>(&mut self, object: &Object<'j>, label: &str, edits: &mut Vec<Edit<'j>>) -> Option<()> {
        let payload = ["data", "blob", "file_data"].iter().find_map(|name| object.member(name))?;
        let declared = MEDIA_TYPE_MEMBERS.iter().find_map(|name| object.label(name));
        let kind = object.label("type").unwrap_or_default();
        let media_type = match (&*payload.name, kind.as_str(), label) {
            ("data", "base64", _) => declared,
            ("data", "image" | "audio", _) | ("data", _, "inlineData" | "inline_data") => Some(declared?),
            ("data", _, "input_audio") => object.label("format").map(|format| format!("audio/{format}")),
            ("blob", ..) if object.member("uri").is_some() => declared,
            ("file_data", ..) => media_types::of_path(object.label("filename")?).map(Into::into),
            _ => return None,
        };
        let base64 = json::text(payload.value)?;
        let reference = self.keep(base64, media_type.as_deref().unwrap_or(media_types::UNKNOWN))?;
        let name = if object.member("url").is_some() { payload.key } else { "\"url\"" };
        edits.extend([(payload.key, name.into()), (payload.value, reference)]);
        edits.extend(object.member("type").filter(|_| kind == "base64").map(|kind| (kind.value, "\"url\"".into())));
        Some(())
    }

    fn keep_data_url(&mut self, json: &str) -> Option<String> {
        let mut base64 = json::text(json)?;
        let comma = base64.find(',').filter(|comma| *comma <= MAX_LABEL_BYTES)?;
        let header: String = base64.drain(..=comma).collect();
        self.keep(base64, header.strip_prefix("data:")?.strip_suffix(";base64,")?)
    }

    /// Stores the blob and returns its path as JSON. `None` if the text is not valid base64.
    fn keep(&mut self, mut base64: String, media_type: &str) -> Option<String> {
        base64.retain(|letter| !letter.is_ascii_whitespace());
        let base64 = Some(base64.trim_end_matches('=')).filter(|base64| !base64.is_empty())?;
        let content = STANDARD_NO_PAD.decode(base64).or_else(|_| URL_SAFE_NO_PAD.decode(base64)).ok()?;
        let path = blob_path(&content, media_type);
        let reference = self.layout.sandbox_path(&path);
        self.count += 1;
        self.contents.insert(path, content);
        self.latest.push((reference.clone(), media_type.into()));
        Some(Value::from(reference).to_string())
    }
}

/// The members of a JSON object that tell what kind of block it is, as slices of its text.
#[derive(Default)]
pub(super) struct Object<'j>(Vec<Member<'j>>);

struct Member<'j> {
    name: Cow<'j, str>,
    key: &'j str,
    value: &'j str,
}

impl<'j> Member<'j> {
    fn new((key, value): (&'j str, &'j str)) -> Self {
        let unescaped = (key.len() <= MAX_LABEL_BYTES && key.contains('\\')).then(|| json::text(key)).flatten();
        Self { name: unescaped.map_or(key.trim_matches('"').into(), Cow::Owned), key, value }
    }
}

impl<'j> Object<'j> {
    /// Anything but an object has no members.
    pub fn of(json: &'j str) -> Self {
        let mut object = Self::default();
        json::members(json).for_each(|member| object.note(Member::new(member)));
        object
    }

    pub fn text(&self, name: &str) -> Option<String> {
        json::text(self.member(name)?.value)
    }

    pub fn label(&self, name: &str) -> Option<String> {
        json::text(self.member(name).filter(|member| member.value.len() <= MAX_LABEL_BYTES)?.value)
    }

    fn member(&self, name: &str) -> Option<&Member<'j>> {
        self.0.iter().find(|member| member.name == name)
    }

    fn note(&mut self, member: Member<'j>) {
        if [URL_MEMBERS, MEDIA_TYPE_MEMBERS, OTHER_MEMBERS].iter().any(|names| names.contains(&&*member.name)) {
            self.0.retain(|earlier| earlier.name != member.name);
            self.0.push(member);
        }
    }
}
