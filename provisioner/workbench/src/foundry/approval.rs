//! Lists and approves the pending tools of all owners. This is for the operator: no MCP tool reaches it.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use napbox_base::folder_names;
use napbox_config::Config;
use napbox_shared::sha256_hex;
use serde::Serialize;
use serde_json::{Value, json};

use super::catalogue::{self, ToolFolder};
use crate::workbench::RECORDS_FOLDER;

#[derive(Serialize)]
pub struct Pending {
    /// Identifies the owner, the tool and the digest of its code and manifest.
    id: String,
    pub tool: String,
    pub version: u32,
    pub owner: String,
    description: String,
    input_schema: Value,
    run: Value,
    snapshot: PathBuf,
    digest: String,
    #[serde(skip)]
    stored: ToolFolder,
}

pub fn pending_tools(config: &Config) -> Result<Vec<Pending>> {
    let top = config.state_dir.join(RECORDS_FOLDER);
    let mut pending = Vec::new();
    for (stored, tool) in folder_names::<String>(&top).iter().flat_map(|workbench| catalogue::all(&top.join(workbench)))
    {
        for version in tool.versions.into_iter().filter(|version| !version.is_approved) {
            let snapshot = stored.snapshot(&version);
            let from_top = snapshot.strip_prefix(&top)?.as_os_str().as_encoded_bytes();
            pending.push(Pending {
                id: sha256_hex(from_top)[..32].to_owned(),
                tool: tool.name.published(),
                version: version.version,
                owner: tool.owner.clone(),
                description: version.manifest.description,
                input_schema: version.manifest.input_schema,
                run: json!(version.manifest.run),
                snapshot,
                digest: version.digest,
                stored: stored.clone(),
            });
        }
    }
    Ok(pending)
}

pub async fn approve_tool(config: &Config, id: &str) -> Result<Pending> {
    let found = pending_tools(config)?.into_iter().find(|pending| pending.id == id);
    let pending = found
        .with_context(|| format!("no tool with the id {id:?} waits for approval; see `napbox workbench pending`"))?;
    pending.stored.approve(pending.digest.clone()).await.map(|()| pending)
}

impl fmt::Display for Pending {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An agent wrote these, and must not hide anything from the reader or send codes to their terminal.
        let visible = |value: &Value| value.to_string().escape_debug().to_string().replace("\\\"", "\"");
        writeln!(formatter, "{} version {} of {}", self.tool, self.version, self.owner)?;
        writeln!(formatter, "  description: {:?}", self.description)?;
        writeln!(formatter, "  arguments:   {}", visible(&self.input_schema))?;
        writeln!(formatter, "  runs:        {}", visible(&self.run))?;
        writeln!(formatter, "  code:        {}", self.snapshot.display())?;
        writeln!(formatter, "  to publish:  napbox workbench approve {}", self.id)
    }
}
