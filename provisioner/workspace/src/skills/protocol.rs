//! Skills as MCP's Skills extension, resources and prompts present them.
//!
//! Each method returns a request's result. An error that `is::<skills::NotFound>()` is the client's mistake.

use anyhow::{Context, Result, bail};
use napbox_base::cores::{HEAVY_BYTES, Place};
use napbox_shared::json;
use napbox_skills::{MANIFEST, Node, NotFound, extension, instructions};
use serde_json::{Value, json};

use super::Skills;

const PAGE_SKILLS: usize = 100;
const CURSOR_PREFIX: &str = "after:";
/// The one argument of a skill's prompt.
const PROMPT_ARGUMENT: &str = "arguments";
const MAX_ARGUMENTS_BYTES: usize = 1 << 20;

impl Skills {
    /// `skills/list`.
    pub(crate) async fn list_entries(&self, cursor: Option<&str>) -> Result<Value> {
        let after = cursor.map_or(Some(""), |cursor| cursor.strip_prefix(CURSOR_PREFIX));
        let after = after.ok_or_else(unknown_cursor)?.to_owned();
        self.read(move |skills| {
            let mut rest = skills.list()?.skills.into_iter().filter(|skill| skill.name > after).peekable();
            let mut entries = Vec::new();
            while let Some(skill) = rest.next() {
                match skills.open(&skill.folder).and_then(|open| extension::entry(&open)) {
                    Ok(entry) => entries.push(entry),
                    Err(error) => tracing::debug!("skills/list leaves out {}: {error:#}", skill.name),
                }
                if entries.len() == PAGE_SKILLS && rest.peek().is_some() {
                    return Ok(json!({ "skills": entries, "nextCursor": format!("{CURSOR_PREFIX}{}", skill.name) }));
                }
            }
            Ok(json!({ "skills": entries }))
        })
        .await
    }

    /// `skills/get`.
    pub(crate) async fn get_entry(&self, uri: &str) -> Result<Value> {
        let (folder, path) = extension::parse_uri(uri)?;
        if path.as_os_str() != MANIFEST {
            bail!(NotFound(format!("a skill's URI is {}{folder}/{MANIFEST}", extension::SCHEME)));
        }
        self.read(move |skills| {
            let entry = extension::entry(&skills.open(&folder)?)
                .map_err(|error| NotFound(format!("the Skills extension cannot serve {folder:?}: {error:#}")))?;
            Ok(json!({ "skill": entry }))
        })
        .await
    }

    /// The skills' entries in `resources/list`.
    pub(crate) async fn resources(&self) -> Result<Vec<Value>> {
        self.read(|skills| {
            let listing = skills.list()?;
            Ok(listing.skills.iter().filter(|skill| !skill.header.hidden).map(extension::manifest_resource).collect())
        })
        .await
    }

    /// `resources/read` of a `skill://` URI.
    pub(crate) async fn read_resource(&self, uri: &str) -> Result<Value> {
        let (folder, path) = extension::parse_uri(uri)?;
        let (uri, place) = (uri.to_owned(), Place::take(self.site.tenant().await).await);
        self.read(move |skills| match skills.open(&folder)?.open_path(&path)? {
            Node::File(file) => {
                let _turn = (file.metadata()?.len() >= HEAVY_BYTES).then(|| place.turn());
                let content = extension::content(&uri, &path, &file).with_context(|| format!("cannot read {uri}"))?;
                // `json!` would copy it.
                Ok(Value::from_iter([("contents", vec![content])]))
            }
            Node::Folder(_) => {
                bail!(NotFound(format!("{uri} is a folder; use resources/directory/read")))
            }
        })
        .await
    }

    /// `resources/directory/read` of a `skill://` URI. A folder is always one page.
    pub(crate) async fn read_directory(&self, uri: &str, cursor: Option<&str>) -> Result<Value> {
        if cursor.is_some() {
            bail!(unknown_cursor());
        }
        let (folder, path) = extension::parse_uri(uri)?;
        let uri = uri.to_owned();
        self.read(move |skills| {
            let open = skills.open(&folder)?;
            let Node::Folder(names) = open.open_path(&path)? else {
                bail!(NotFound(format!("{uri} is a file; use resources/read")));
            };
            let children = names.iter().filter_map(|name| extension::child_resource(&open, &path, name));
            Ok(json!({ "resources": children.collect::<Vec<_>>() }))
        })
        .await
    }

    /// The skills' entries in `prompts/list`. Each is named after its folder, which is safe in a slash command.
    pub(crate) async fn prompts(&self) -> Result<Vec<Value>> {
        self.read(|skills| {
            let invocable = skills.list()?.skills.into_iter().filter(|skill| skill.header.user_invocable);
            let prompts = invocable.map(|skill| {
                let hint = skill.header.argument_hint.as_deref().unwrap_or("What to apply the skill to");
                json!({
                    "name": skill.folder,
                    "description": skill.header.description.trim(),
                    "arguments": [{ "name": PROMPT_ARGUMENT, "description": hint, "required": false }],
                })
            });
            Ok(prompts.collect())
        })
        .await
    }

    /// `prompts/get`, given the JSON of the request's `arguments`.
    pub(crate) async fn get_prompt(&self, name: &str, arguments: &str) -> Result<Value> {
        let name = name.to_owned();
        // There is one argument, whatever the client calls it.
        let given = (arguments.len() <= MAX_ARGUMENTS_BYTES)
            .then(|| Vec::from_iter(json::members(arguments).filter_map(|(_, value)| json::text(value))).join(" "));
        self.read(move |skills| {
            let open = skills.find_by_folder(&name)?;
            if !open.skill.header.user_invocable {
                bail!(NotFound(format!("the skill {name:?} is not a prompt: it sets `user-invocable: false`")));
            }
            let Some(arguments) = given else {
                let limit = MAX_ARGUMENTS_BYTES >> 20;
                bail!("the prompt's arguments are over the limit of {limit} MiB; give the path of a file instead");
            };
            let text = instructions::render(skills, &open, Some(&arguments))?;
            skills.note_opened(&open);
            Ok(json!({
                "description": open.skill.header.description.trim(),
                "messages": [{ "role": "user", "content": { "type": "text", "text": text } }],
            }))
        })
        .await
    }
}

fn unknown_cursor() -> NotFound {
    NotFound("this server did not give that cursor; ask again without one".into())
}
