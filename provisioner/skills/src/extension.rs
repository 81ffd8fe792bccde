//! Skills as `skill://<folder>/<path>` resources, byte for byte, for MCP's Skills extension.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use napbox_base::{media_types, shorten};
use napbox_shared::hex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rmcp::model::DIRECTORY_MIME_TYPE;
use serde_json::{Value, json};

use crate::contents::digest;
use crate::folder::read_start;
use crate::front_matter::Document;
use crate::header::MAX_DESCRIPTION_CHARS;
use crate::{MANIFEST, NotFound, OpenSkill, Reach, Skill};

pub const SCHEME: &str = "skill://";
/// What every host must accept of one skill.
const MAX_FILES: usize = 512;
const MAX_BYTES: u64 = 16 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

fn uri(folder: &str, path: &Path) -> String {
    let whole = Path::new(folder).join(path);
    format!("{SCHEME}{}", percent_encode(whole.as_os_str().as_bytes(), ESCAPED))
}

/// The skill's folder and the path in it.
pub fn parse_uri(uri: &str) -> Result<(String, PathBuf), NotFound> {
    let parse = || {
        let mut names = uri.strip_prefix(SCHEME)?.trim_end_matches('/').split('/').map(|segment| {
            let name: Vec<u8> = percent_decode_str(segment).collect();
            let is_name = !matches!(&name[..], b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
            is_name.then(|| OsString::from_vec(name))
        });
        Some((names.next()??.into_string().ok()?, names.collect::<Option<_>>()?))
    };
    parse().ok_or_else(|| NotFound(format!("{:?} is not of the form {SCHEME}<name>/<path>", shorten(uri, 200))))
}

pub fn manifest_resource(skill: &Skill) -> Value {
    json!({
        "uri": uri(&skill.folder, MANIFEST.as_ref()),
        "name": skill.name,
        "description": skill.header.description,
        "mimeType": "text/markdown",
    })
}

/// An entry in `resources/directory/read`; `name` ends in `/` for a folder.
pub fn child_resource(open: &OpenSkill, parent: &Path, name: &str) -> Option<Value> {
    let path = parent.join(name.trim_end_matches('/'));
    if path == Path::new(MANIFEST) {
        return Some(manifest_resource(&open.skill));
    }
    let mime_type = if name.ends_with('/') {
        Some(DIRECTORY_MIME_TYPE)
    } else {
        open.files.open_file(&path).ok()?;
        media_types::of_path(&path)
    };
    let mut resource = json!({ "uri": uri(&open.skill.folder, &path), "name": name.trim_end_matches('/') });
    if let Some(mime_type) = mime_type {
        resource["mimeType"] = mime_type.into();
    }
    Some(resource)
}

/// A skill's entry in `skills/list`. Hosts check it against the bytes, so one that breaks the format has none.
pub fn entry(open: &OpenSkill) -> Result<Value> {
    let folder = &open.skill.folder;
    let contents = open.files.contents(Reach::Everything);
    ensure!(
        contents.excess.is_none() && contents.files().count() <= MAX_FILES,
        "it has over {MAX_FILES} files or {} MiB",
        MAX_BYTES >> 20
    );
    let mut resources = Vec::new();
    let mut total = 0;
    for path in contents.files() {
        // A link to a folder, or out of the skill, is no resource.
        let Ok(file) = open.files.open_file(path) else { continue };
        let size = file.metadata()?.len();
        total += size;
        ensure!(total <= MAX_BYTES, "it has over {} MiB", MAX_BYTES >> 20);
        resources.push(
            json!({ "uri": uri(folder, path), "digest": format!("sha256:{}", hex(&digest(&file)?)), "size": size }),
        );
    }
    let text = String::from_utf8(read_whole(open.files.manifest()?)?).ok().filter(|text| text.starts_with("---"));
    let Some(text) = text.map(|text| text.replace("\r\n", "\n")) else {
        bail!("its {MANIFEST} is not UTF-8 that begins with `---`");
    };
    let document = Document::parse(&text).map_err(anyhow::Error::msg)?;
    ensure!(document.repairs.is_empty(), "{}", document.repairs.join("; "));
    let entry =
        json!({ "uri": uri(folder, MANIFEST.as_ref()), "frontmatter": document.fields, "resources": resources });
    let checked: rmcp::model::Skill = serde_json::from_value(entry.clone())?;
    checked.validate()?;
    let length = checked.frontmatter.description.trim().chars().count();
    ensure!(length <= MAX_DESCRIPTION_CHARS, "its description is over {MAX_DESCRIPTION_CHARS} characters");
    Ok(entry)
}

/// One of the `contents` of `resources/read`.
pub fn content(uri: &str, path: &Path, file: &File) -> Result<Value> {
    let bytes = read_whole(file)?;
    let (key, content, usual_type) = match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => ("text", text.to_owned(), "text/plain"),
        _ => ("blob", BASE64_STANDARD.encode(&bytes), "application/octet-stream"),
    };
    let media_type = media_types::of_path(path).unwrap_or(usual_type);
    Ok(Value::from_iter([("uri", uri.to_owned()), ("mimeType", media_type.into()), (key, content)]))
}

fn read_whole(file: &File) -> Result<Vec<u8>> {
    let size = file.metadata()?.len();
    ensure!(size <= MAX_BYTES, "it is over {} MiB; page through it with the `read` tool", MAX_BYTES >> 20);
    Ok(read_start(file, size)?)
}
