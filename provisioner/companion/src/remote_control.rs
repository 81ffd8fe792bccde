//! Wake, Sleep and Reset, in the process that [serves](crate::peers) the workspace.
//!
//! Several stdio servers may share a workspace, each with its own sandbox. Sleep and Reset end all of those.

use anyhow::{Result, bail, ensure};
use napbox_base::locks;
use napbox_workspace::{Rights, Workspace};

use crate::{conflict, peers};

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Wake,
    Sleep,
    Reset,
}

pub async fn command(workspace: &Workspace, command: Command) -> Result<()> {
    if command == Command::Wake {
        return Ok(workspace.initialize().await?);
    }
    let (id, root) = (workspace.id(), workspace.site.folders().root);
    // Its own sandbox is ended below, so that the timeline has the reason.
    let has_card = workspace.site.is_served_on_stdio() || peers::is_stand_in(workspace);
    let is_other = |card: &&peers::Card| card.workspace == *id && !(has_card && card.pid == std::process::id());
    for card in peers::cards(&workspace.provisioner).await?.iter().filter(is_other) {
        let has_closed = card.peer.answers().await && card.peer.post(&format!("/v1/workspaces/{id}/close")).await;
        ensure!(has_closed || locks::awake_elsewhere(&root) != Some(card.pid), peers::no_answer(card));
    }
    if command == Command::Reset {
        return Ok(workspace.reset(&workspace.context(Rights::Operator)).await?);
    }
    workspace.put_to_sleep().await;
    if let Some(pid) = locks::awake_elsewhere(&root) {
        bail!(conflict(format!(
            "another napbox process (pid {pid}), which is no stdio server, has `{id}` awake; close it there"
        )));
    }
    Ok(())
}
