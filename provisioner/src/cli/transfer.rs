//! `napbox workspace export` and `import`.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use napbox_shared::atomic::Draft;
use napbox_workspace::{Rights, ServerReport, Workspace};
use tokio::fs::File;
use tokio::io::AsyncRead;

use super::output::{print, print_notice};
use super::progress_bar;

/// The file appears only once it is whole.
pub async fn export(workspace: &Workspace, path: &Path) -> Result<()> {
    if path == "-" {
        ensure!(!io::stdout().is_terminal(), "an export is no text; name a file, or redirect the standard output");
        return Ok(workspace.export(tokio::io::stdout()).await?);
    }
    let cannot_write = || format!("cannot write {}", path.display());
    // A device or a pipe must not be replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok(workspace.export(File::create(path).await.with_context(cannot_write)?).await?);
    }
    let draft = Draft::beside(path).with_context(cannot_write)?;
    let file = File::from_std(draft.file().try_clone().with_context(cannot_write)?);
    progress_bar::during(&workspace.site.activity, "Exporting", workspace.export(file)).await?;
    draft.replace().with_context(cannot_write)?;
    print(format!("Exported {} to {}.\n", workspace.id(), path.display()))
}

pub async fn import(workspace: &Workspace, path: &Path) -> Result<()> {
    let (input, size): (Box<dyn AsyncRead + Unpin>, _) = if path == "-" {
        (Box::new(tokio::io::stdin()), None)
    } else {
        let file = File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?;
        (Box::new(file), path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len()))
    };
    progress_bar::while_reading("Importing", input, size, async |input| {
        workspace.import(&workspace.context(Rights::Operator), input).await
    })
    .await?;
    for ServerReport { name, state, error, .. } in workspace.servers.list().await? {
        if state == "disabled" {
            print_notice(format_args!("the MCP server `{name}` is disabled: {}", error.unwrap_or_default()));
        }
    }
    print(format!("Imported {}.\n", workspace.id()))
}
