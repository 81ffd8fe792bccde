//! The `context_files`, read afresh for each set of instructions.

use anyhow::Result;
use napbox_base::shorten;
use napbox_skills::Text;

use crate::{HostFiles, Workspace, WorkspacePath};

const MAX_FILE_BYTES: usize = 32 << 10;
const MAX_TOTAL_BYTES: usize = 128 << 10;

/// A section for each context file that exists and holds text.
pub async fn sections(workspace: &Workspace) -> Vec<String> {
    if workspace.config().workspace.context_files.is_empty() {
        return Vec::new();
    }
    let reading = workspace.files.on_host(|site, files| {
        let mut found: Vec<WorkspacePath> = Vec::new();
        for path in &site.config().workspace.context_files {
            // Look in both the project, which is shared, and the workdir, where this workspace's uploads go.
            for located in [files.layout.locate_for_tool(path), files.layout.locate(path)].into_iter().flatten() {
                if found.iter().all(|earlier| earlier.path != located.path) {
                    found.push(located);
                }
            }
        }
        let mut room = MAX_TOTAL_BYTES;
        let sections = found.iter().filter_map(|located| {
            let section = section(files, located, &mut room);
            section.inspect_err(|error| tracing::debug!("left out a context file: {error:#}")).ok()?
        });
        Ok(sections.collect())
    });
    reading.await.unwrap_or_default()
}

fn section(files: &HostFiles, located: &WorkspacePath, room: &mut usize) -> Result<Option<String>> {
    let Some((info, file)) = files.open(located)? else { return Ok(None) };
    // UTF-16 with CRLF takes up to four bytes for each byte that is shown.
    let read_bytes = info.size.min(4 * MAX_FILE_BYTES as u64);
    let text = Text::read(&file, read_bytes)?.content;
    let text = text.trim_end();
    if text.is_empty() || text.contains('\0') {
        return Ok(None);
    }
    let shown = shorten(text, MAX_FILE_BYTES.min(*room));
    *room -= shown.len();
    let mut section = format!("## {}\n{shown}", files.layout.sandbox_path(&located.path));
    if shown.len() < text.len() || read_bytes < info.size {
        section += &format!("\n[Cut short. The file has {} bytes; use `read` for the rest.]", info.size);
    }
    Ok(Some(section))
}
