//! Export and import as the library offers them: a workspace together with the companion's records.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::companion::transfer::Passage;
use crate::{Error, Workspace, companion};

impl Workspace {
    /// Writes the workdir, the home, the changes to skills and servers, the settings and the companion's records as a
    /// tar.gz.
    ///
    /// Secrets, tokens, approvals, servers on the host, the project and mounts stay out. Running commands go on.
    pub async fn export(&self, output: impl AsyncWrite) -> Result<(), Error> {
        let mut passage = Passage::out();
        self.export_through(move |row| passage.admit(row), output).await
    }

    /// Puts an export in the place of this workspace, whole or not at all, and leaves it asleep.
    ///
    /// It keeps its secrets, tokens and servers on the host, and its owner, labels and variables where it has any.
    /// Missions arrive paused and unapproved.
    pub async fn import(&self, archive: impl AsyncRead) -> Result<(), Error> {
        let mut passage = Passage::to(self);
        self.import_through(move |row| passage.admit(row), archive).await?;
        if let Err(error) = companion::screen::rewrite_events(self) {
            tracing::warn!("cannot write the imported clicks of `{}`: {error:#}", self.id());
        }
        Ok(())
    }
}
