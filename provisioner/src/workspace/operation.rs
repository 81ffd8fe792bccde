//! The guards that every use of a workspace holds.

use super::Workspace;
use super::gate::{Claim, Pass};
use crate::{Error, ErrorKind};

/// A use of a workspace. While one is held the workspace neither falls asleep nor is reset, destroyed or replaced.
pub(crate) struct Operation {
    _pass: Pass,
}

/// A workspace that is asleep and that nothing else uses.
pub(crate) struct Exclusive {
    _claim: Claim,
}

impl Workspace {
    /// Begins a use. It may be taken while another is held, but not under an [`Exclusive`].
    pub(crate) async fn operation(&self) -> Result<Operation, Error> {
        Ok(Operation { _pass: self.0.gate.admit_operation().await })
    }

    /// Interrupts the calls in flight, waits for other operations and puts the workspace to sleep, in order to `verb`
    /// it. The caller must hold no [`Operation`].
    pub(crate) async fn exclusive(&self, verb: &str) -> Result<Exclusive, Error> {
        let claim = self.0.gate.claim().await.ok_or_else(|| {
            let id = self.id();
            ErrorKind::Conflict.error(format!(
                "cannot {verb} the workspace `{id}` while a transfer to or from it is under way; try again after that"
            ))
        })?;
        self.close().await;
        Ok(Exclusive { _claim: claim })
    }
}
