//! Notices for the model after a call, about a lost sandbox, its limits, protected files and the configuration.

use napbox_sandbox::Loss;

use super::Lifecycle;
use crate::remote::{FILES_LOST, HOW_TO_RESTORE};
use crate::{Entry, Reader};

const FILES_KEPT: &str = "Files in the workdir, the home, the project and mounts were kept.";
const FILES_COME_BACK: &str = "The next sandbox gets the workdir and the home of the last checkpoint.";

impl Lifecycle {
    /// Runs at the end of a call: checks the protected files, and returns the pending notices for the model.
    pub(crate) async fn take_notices(&self, reader: Reader, entry: Option<&Entry>) -> Vec<String> {
        let watch = self.watch();
        if let Some(watch) = &watch {
            watch.after_call().await;
        }
        if reader == Reader::Background {
            self.protected.check().await;
            return Vec::new();
        }
        let held = self.protected.settle(entry).await;
        let untold = self.site.take_untold();
        let loss = self.take_loss_notice(untold.is_some()).await;
        let limits = watch.map(|watch| watch.take_notices()).unwrap_or_default();
        loss.into_iter().chain(untold).chain(held).chain(limits).chain(self.take_config_notice()).collect()
    }

    /// What an edit has left waiting or pending, once.
    fn take_config_notice(&self) -> Option<String> {
        // Comparing two configurations would take longer than the call.
        let versions = (self.site.host.config.reloads(), self.site.config().generation);
        let (told_at, told) = &mut *self.told_of_config.lock();
        if std::mem::replace(told_at, versions) == versions {
            return None;
        }
        let config = self.site.host.config.get();
        let waiting = (config.generation > 0).then(|| config.waiting_notice()).flatten();
        let parts: Vec<_> = waiting.into_iter().chain(self.site.pending_config()).collect();
        let notice = (!parts.is_empty()).then(|| format!("Note: {}", parts.join(" ")));
        let before = std::mem::replace(told, notice.clone());
        notice.filter(|notice| before.as_ref() != Some(notice))
    }

    /// A notice if the sandbox was lost or put to sleep (reported once), or rejected a staged file.
    async fn take_loss_notice(&self, has_news_of_files: bool) -> Option<String> {
        self.notice_restart();
        let Some(loss) = self.sandbox.take_loss() else {
            return Some(format!("Note: {}.", self.remote.mirror()?.refusal()?));
        };
        self.forget_lost_jobs();
        let keeps_files = self.site.keeps_files().await;
        let has_history = self.site.config().history.is_enabled && self.site.timeline().exists();
        let files = match loss {
            Loss::Files(_) if has_news_of_files => "",
            Loss::Files(_) => FILES_LOST,
            _ if keeps_files && has_news_of_files => "",
            _ if keeps_files => FILES_KEPT,
            Loss::Died(_) if has_history => FILES_COME_BACK,
            Loss::Restarted => "",
            Loss::Slept if has_history => &format!("{FILES_LOST} {HOW_TO_RESTORE}"),
            _ => FILES_LOST,
        };
        let in_brackets = |cause: Option<String>| {
            cause.map(|cause| format!(" ({})", cause.trim_end_matches(['.', ' ']))).unwrap_or_default()
        };
        let notice = match loss {
            Loss::Slept => format!(
                "Note: the sandbox was put to sleep since the last result, so its processes and jobs ended and its \
                 temporary files (/tmp, $TMPDIR) are gone. {files}"
            ),
            Loss::Restarted => format!(
                "Note: napbox was restarted since jobs were last running here, so those jobs and the sandbox's other \
                 processes ended, and its temporary files (/tmp, $TMPDIR) are gone. {files}"
            ),
            Loss::Died(cause) => format!(
                "Note: the sandbox was lost since the last result{}. Its processes and jobs are gone, and so are its \
                 temporary files (/tmp, $TMPDIR). {files}",
                in_brackets(cause)
            ),
            Loss::Files(cause) => format!(
                "Note: the sandbox was lost together with its storage{}, and this is a new one. {files}",
                in_brackets(cause)
            ),
        };
        Some(notice.trim_end().into())
    }
}

/// The failure of a call that was in flight when its sandbox ended.
pub fn outcome_unknown(call: &str) -> String {
    format!(
        "The sandbox ended before `{call}` had answered, so the outcome is unknown: it may have done all, part or \
         none of its work, and it was not repeated. The next call starts a new sandbox; check before you try again."
    )
}
