//! What one server offers, and how it is asked for that.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::mcp::upstream::Connection;
use crate::mcp::{Call, CallError, Client, RawObject, RpcError};

/// A list over any of these limits is an error, never silently truncated.
const MAX_PAGES: usize = 10_000;
const MAX_LIST_BYTES: usize = 32 << 20;
/// Of all its entries together. Each takes memory of its own, however short it is.
const MAX_LIST_FIELDS: usize = 250_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Kind {
    /// Each of them, in the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn listed_by(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.method() == method)
    }

    fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The field of a result that holds the list.
    pub fn field(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The field that identifies an item.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    /// The capability that covers it.
    pub(super) fn feature(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// The server's own name or URI for it.
    pub key: String,
    /// Its entry, as the server listed it.
    pub entry: RawObject,
}

/// All that a server offers to one kind of client. This is a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub instructions: Option<Arc<str>>,
    /// Whether it has resources, listed or not.
    pub has_resources: bool,
    /// By [`Kind`].
    pub(super) lists: [Arc<[Item]>; 4],
}

impl Catalogue {
    pub fn list(&self, kind: Kind) -> &[Item] {
        &self.lists[kind as usize]
    }

    /// Without the parts that tend to be about whoever asked: instructions, prompts and resources.
    pub fn tools_alone(&self) -> Self {
        let mut bare = Self { has_resources: self.has_resources, ..Self::default() };
        bare.lists[Kind::Tools as usize] = self.lists[Kind::Tools as usize].clone();
        bare
    }
}

/// Keeps one server's catalogues beyond the life of a process, so that listing starts nothing.
#[async_trait]
pub trait CatalogueStore: Send + Sync {
    /// The last one that was saved for this kind of client, or else one that may stand in for it.
    async fn load(&self, client: &Client) -> Option<Stored>;

    async fn save(&self, client: &Client, catalogue: &Arc<Catalogue>);

    /// Comes before a server is started for want of a catalogue, which another router may be about to save.
    async fn wait_for_turn(&self, client: &Client) -> Result<Turn, CallError>;
}

pub struct Stored {
    pub catalogue: Arc<Catalogue>,
    /// It is not known to fit this client, and serves only while the server cannot be asked without a wake.
    pub is_stand_in: bool,
}

pub enum Turn {
    /// Another has asked.
    Found(Stored),
    /// The server is to be asked. Others may wait until this is dropped.
    Ask(Box<dyn Send + Sync>),
}

pub(super) async fn fetch(connection: &Connection, client: &Client, kind: Kind) -> Result<Arc<[Item]>, CallError> {
    // Some servers with tools forget to declare them.
    if kind != Kind::Tools && !connection.introduction().offers(kind.feature()) {
        return Ok(Arc::default());
    }
    let mut items = Vec::new();
    let mut keys = HashSet::new();
    let mut cursors = HashSet::new();
    let mut params = RawObject::default();
    let (mut bytes, mut fields) = (0, 0);
    'pages: for _ in 0..MAX_PAGES {
        let page = match connection.call(Call::new(kind.method(), params, client)).await {
            Err(CallError::Rpc(error)) if error.code == RpcError::METHOD_NOT_FOUND => return Ok(items.into()),
            Err(CallError::Rpc(_)) if !connection.introduction().offers(kind.feature()) => return Ok(items.into()),
            Err(CallError::Rpc(error)) => return Err(CallError::Failed(format!("{} failed: {error}", kind.method()))),
            page => page?,
        };
        bytes +=
            [kind.field(), "nextCursor"].iter().filter_map(|key| page.raw(key)).map(|it| it.get().len()).sum::<usize>();
        if bytes > MAX_LIST_BYTES {
            break;
        }
        for item in page.objects(kind.field()).filter_map(|entry| item(entry, kind)) {
            fields += item.entry.len();
            if fields > MAX_LIST_FIELDS {
                break 'pages;
            }
            items.extend(keys.insert(item.key.clone()).then_some(item));
        }
        // The empty string is a cursor like any other. One that comes round again ends the list.
        match page.raw("nextCursor") {
            Some(cursor) if cursors.insert(cursor.get().to_owned()) => {
                params = RawObject::default().with("cursor", cursor)
            }
            _ => return Ok(items.into()),
        }
    }
    let limits = format!("{MAX_PAGES} pages, {MAX_LIST_FIELDS} fields or {} MiB", MAX_LIST_BYTES >> 20);
    Err(CallError::Failed(format!("its {} went past the limit of {limits}", kind.method())))
}

/// Strict clients reject a whole list for one bad entry, so each entry is repaired or left out.
fn item(mut entry: RawObject, kind: Kind) -> Option<Item> {
    let key: String = entry.get(kind.key())?;
    if entry.get::<String>("name").is_none() {
        entry.set("name", &key);
    }
    if kind == Kind::Tools {
        let schema = entry.object("inputSchema").unwrap_or_default();
        if schema.get::<String>("type").as_deref() != Some("object") {
            entry.set("inputSchema", &schema.with("type", "object"));
        }
    }
    for (field, opening) in OPTIONAL_FIELDS {
        if !entry.raw(field).is_some_and(|value| value.get().starts_with(*opening)) {
            entry.remove(field);
        }
    }
    if entry.get::<f64>("size").is_none() {
        entry.remove("size");
    }
    Some(Item { key, entry })
}

/// These may be absent but not `null` or of another type, which the first character of JSON tells.
const OPTIONAL_FIELDS: &[(&str, char)] = &[
    ("title", '"'),
    ("description", '"'),
    ("mimeType", '"'),
    ("outputSchema", '{'),
    ("annotations", '{'),
    ("_meta", '{'),
    ("arguments", '['),
    ("icons", '['),
];
