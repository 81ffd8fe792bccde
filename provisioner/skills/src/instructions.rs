//! The text that the model gets when a skill is opened.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use napbox_base::{SKILLS_FOLDER, shorten};

use crate::front_matter::Document;
use crate::text::strip_ansi;
use crate::{MANIFEST, OpenSkill, Text, View};

/// Clients cut or refuse a tool result of much more than this.
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_READ_BYTES: u64 = 512 << 10;
/// How other clients let a skill name its own folder.
const BASE_PLACEHOLDERS: [&str; 6] =
    ["${CLAUDE_SKILL_DIR}", "$CLAUDE_SKILL_DIR", "{{baseDir}}", "${baseDir}", "{baseDir}", "{skillDir}"];
const PLUGIN_PLACEHOLDERS: [&str; 2] = ["${CLAUDE_PLUGIN_ROOT}", "$CLAUDE_PLUGIN_ROOT"];
const ARGUMENTS: &str = "$ARGUMENTS";

/// Where the skill lies, its body and its files.
pub fn render(skills: &View<'_>, open: &OpenSkill, arguments: Option<&str>) -> Result<String> {
    let manifest = open.files.manifest()?;
    let path = open.base.join(MANIFEST);
    let context = || format!("cannot read {}", path.display());
    let text = Text::read(manifest, manifest.metadata()?.len().min(MAX_READ_BYTES)).with_context(context)?.content;
    let text = strip_ansi(&text);
    let body = Document::parse(&text).map_err(|reason| anyhow!(reason)).with_context(context)?.body;
    let mut shown = shorten(body, MAX_BODY_BYTES);
    let mut continuation = String::new();
    if shown.len() < body.len() {
        shown = shown.rfind('\n').map_or(shown, |end| &shown[..=end]);
        let line = text[..text.len() - body.len() + shown.len()].matches('\n').count() + 1;
        continuation = format!("\n\n[The instructions go on: read {} with offset {line}.]", path.display());
    }
    let shared = open.skill.source.as_ref().map(|source| skills.sources.shared_by(source)).unwrap_or_default();
    let folder_of = |name: &str| skills.skills_path().join(name);
    let plugin_root = shared.plugin.as_ref().map(|(folder, _)| folder_of(folder));
    let mut places = String::new();
    if let Some((root, (_, inner))) = plugin_root.as_ref().zip(shared.plugin.as_ref()) {
        places += &format!(
            "\nPlugin folder: {}. Set CLAUDE_PLUGIN_ROOT to it for a script that reads that. For a path that leaves the \
             skill by ../, start at its copy there, {}.",
            root.display(),
            root.join(inner).display()
        );
    }
    for (name, folder) in shared.beside.iter().filter(|(name, folder)| name != folder) {
        places += &format!("\nWhat it calls ../{name} is {}.", folder_of(folder).display());
    }
    let mut body = fill_placeholders(shown.trim_start_matches('\n').trim_end(), &open.base, plugin_root.as_deref());
    if let Some(arguments) = arguments {
        body = fill_arguments(&body, arguments.trim());
    }
    Ok(format!(
        "Skill: {}\nBase folder: {}\nRelative paths below start there, and it stands for any other place where the skill \
         expects to be installed. Run its scripts by their full path.{places}\n\n{body}{continuation}\n\n{}",
        open.skill.name,
        open.base.display(),
        open.file_list()
    ))
}

fn fill_placeholders(body: &str, base: &Path, plugin_root: Option<&Path>) -> String {
    let mut body = body.to_owned();
    if memchr::memchr2(b'$', b'{', body.as_bytes()).is_none() {
        return body;
    }
    for placeholder in PLUGIN_PLACEHOLDERS {
        // A skill that was taken out of its plugin still finds its siblings.
        if let (None, Some(skills)) = (plugin_root, base.parent()) {
            body = body.replace(&format!("{placeholder}/{SKILLS_FOLDER}/"), &format!("{}/", skills.display()));
        }
        body = body.replace(placeholder, &plugin_root.unwrap_or(base).to_string_lossy());
    }
    BASE_PLACEHOLDERS.iter().fold(body, |body, placeholder| body.replace(placeholder, &base.to_string_lossy()))
}

/// `$ARGUMENTS` is all of them and `$ARGUMENTS[n]` one word. Where neither is used, they follow the body.
fn fill_arguments(body: &str, arguments: &str) -> String {
    let uses = body.matches(ARGUMENTS).count();
    if uses == 0 || uses.saturating_mul(arguments.len()) > MAX_READ_BYTES as usize {
        return if arguments.is_empty() { body.into() } else { format!("{body}\n\nARGUMENTS: {arguments}") };
    }
    let mut parts = body.split(ARGUMENTS);
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let indexed = part.strip_prefix('[').and_then(|rest| rest.split_once(']')).and_then(|(index, rest)| {
            Some([arguments.split_whitespace().nth(index.parse().ok()?).unwrap_or_default(), rest])
        });
        filled.extend(indexed.unwrap_or([arguments, part]));
    }
    filled
}
