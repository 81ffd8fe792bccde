//! Finds, creates, wakes, suspends and deletes a vendor's sandbox, coping with failed requests.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use napbox_sandbox::backend::{Identity, obstacle};
use tokio::time::Instant;

use super::retry::{
    ATTEMPTS, Backoff, CONFLICT, NOT_FOUND, has_status, ignore_status, is_outcome_unknown, note_refusal,
};
use super::vendor::{State, Vendor};

/// A sandbox may be listed some time after it was made.
const SEARCHES_AFTER_FAILURE: u32 = 3;
/// How long the state may lag behind a resume that was accepted, and how long a pause may meet a conflict.
const LAG: Duration = Duration::from_secs(15);

pub fn location(vendor: &dyn Vendor) -> String {
    format!("{} at {}", vendor.service(), vendor.api().origin)
}

/// A sandbox can lose its files and keep its id, so a `marker` among the files is part of it.
pub fn storage(vendor: &dyn Vendor, id: &str, marker: &str, wake: &str) -> String {
    Identity::storage_at(&location(vendor), &format!("{id}/{marker}@{wake}"))
}

pub fn stored_id(identity: &Identity) -> Option<String> {
    Some(identity.storage.as_ref()?.rsplit(' ').next()?.split('/').next()?.into())
}

pub async fn state(vendor: &dyn Vendor, id: &str) -> Result<State> {
    Ok(ignore_status(NOT_FOUND, vendor.state(id).await)?.unwrap_or(State::Gone))
}

/// Why the sandbox does not run, if the vendor says so. One that cannot be asked may be behind a network that recovers.
pub async fn why_ended(vendor: &dyn Vendor, id: &str) -> Option<String> {
    let name = vendor.params().kind.name();
    match state(vendor, id).await.ok()? {
        State::Gone => Some(format!("the sandbox {id} has expired or was deleted at {name}")),
        State::Asleep => {
            Some(format!("{name} has paused or stopped the sandbox {id}{}", vendor.likely_cause_of_pause()))
        }
        State::Failed(reason) => Some(format!("the sandbox {id} has failed: {reason}")),
        State::Running | State::Changing(_) => None,
    }
}

/// `None` only if the vendor has said that there is none.
pub async fn find(vendor: &dyn Vendor) -> Result<Option<String>> {
    let identity = &vendor.params().identity;
    identity.refuse_other_location(&location(vendor))?;
    if let Some(id) = stored_id(identity)
        && can_run(vendor, &id).await.with_context(|| format!("cannot look up the sandbox {id}"))?
    {
        return Ok(Some(id));
    }
    search(vendor).await
}

async fn search(vendor: &dyn Vendor) -> Result<Option<String>> {
    for id in vendor.search().await.context("cannot search for the workspace's sandbox")? {
        if can_run(vendor, &id).await? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

async fn can_run(vendor: &dyn Vendor, id: &str) -> Result<bool> {
    Ok(match state(vendor, id).await? {
        State::Gone => false,
        State::Failed(_) => !vendor.is_failure_final(),
        _ => true,
    })
}

/// Whether a failed [`create`] may have left a sandbox.
pub fn may_have_created(error: &anyhow::Error) -> bool {
    is_outcome_unknown(error) || has_status(error, CONFLICT)
}

/// Returns the id, and whether an earlier attempt may have created a duplicate.
pub async fn create(vendor: &dyn Vendor) -> Result<(String, bool)> {
    let mut attempts = 0;
    let mut last_error = None::<anyhow::Error>;
    loop {
        attempts += 1;
        let error = match vendor.create().await {
            Err(error) if may_have_created(&error) && attempts < ATTEMPTS - 1 => error,
            // The refusal may be for a quota that the earlier attempt has filled.
            Err(error) if let Some(earlier) = last_error.take() => {
                return Err(
                    earlier.context(format!("cannot create a sandbox: {error:#}; an earlier attempt may have worked"))
                );
            }
            outcome => return Ok((outcome.context("cannot create a sandbox")?, attempts > 1)),
        };
        note_refusal(&error);
        let mut backoff = Backoff::for_failures();
        for _ in 0..SEARCHES_AFTER_FAILURE {
            backoff.pause().await;
            match search(vendor).await {
                Ok(Some(id)) => return Ok((id, attempts > 1)),
                Ok(None) => {}
                Err(failure) => return Err(error.context(format!("{failure:#}; a create may have worked"))),
            }
        }
        last_error = Some(error);
    }
}

/// Returns once it is running. One that may recover is never replaced, since it holds the workspace's files.
pub async fn wake(vendor: &dyn Vendor, id: &str, deadline: Instant) -> Result<()> {
    let mut backoff = Backoff::for_polling();
    let (mut resumes, mut resumed_at) = (0, None::<Instant>);
    let advice = "try again later or, to begin anew without its files, delete it at the vendor";
    loop {
        let status = match state(vendor, id).await? {
            State::Running => return Ok(()),
            State::Gone => bail!("the sandbox {id} has expired or was deleted; the next call starts a new one"),
            State::Failed(reason) => bail!("the sandbox {id} has failed: {reason}; {advice}"),
            State::Changing(status) => {
                resumed_at = None;
                status
            }
            State::Asleep if resumed_at.is_some_and(|at| at.elapsed() < LAG) => "asleep".into(),
            State::Asleep => {
                ensure!(resumes < ATTEMPTS, "the sandbox {id} does not stay awake; {advice}");
                match vendor.resume(id).await {
                    // Mostly it is still being paused. If the conflict lasts, its words are the only clue.
                    Err(error) if has_status(&error, CONFLICT) => format!("asleep ({error:#})"),
                    resumed => {
                        resumed.with_context(|| format!("cannot resume the sandbox {id} ({advice})"))?;
                        (resumes, resumed_at) = (resumes + 1, Some(Instant::now()));
                        "asleep".into()
                    }
                }
            }
        };
        let delay = format!("the sandbox {id} is still {status}");
        ensure!(Instant::now() < deadline, "{delay}; raise `timeout` under [sandbox]");
        obstacle::note(delay);
        backoff.pause().await;
    }
}

/// Returns once it has stopped. The caller sets the timeout.
pub async fn suspend(vendor: &dyn Vendor, id: &str) -> Result<()> {
    let mut backoff = Backoff::for_polling();
    let (mut is_accepted, mut has_begun, mut refused_at) = (false, false, None);
    loop {
        match state(vendor, id).await? {
            State::Running if !is_accepted => match vendor.suspend(id).await {
                Err(error)
                    if has_status(&error, CONFLICT) && refused_at.get_or_insert_with(Instant::now).elapsed() < LAG => {}
                outcome => {
                    is_accepted = outcome.map(|()| true)?;
                    continue;
                }
            },
            State::Running => ensure!(!has_begun, "the pause of the sandbox {id} has failed"),
            State::Changing(_) => (has_begun, refused_at) = (is_accepted, None),
            State::Asleep | State::Failed(_) | State::Gone => return Ok(()),
        }
        backoff.pause().await;
    }
}

/// Deletes the stored sandbox and all that is listed under the key. The caller sets the time limit.
pub async fn delete_all(vendor: &dyn Vendor) -> Result<()> {
    if let Some(id) = stored_id(&vendor.params().identity) {
        delete(vendor, &id).await?;
    }
    delete_new(vendor, None).await
}

/// Deletes what is listed under the key, but for `kept` and the stored sandbox. Even if that has failed, its disk may hold
/// files that no checkpoint has.
pub async fn delete_new(vendor: &dyn Vendor, kept: Option<&str>) -> Result<()> {
    let stored = stored_id(&vendor.params().identity);
    for id in vendor.search().await?.iter().filter(|id| ![kept, stored.as_deref()].contains(&Some(id))) {
        delete(vendor, id).await?;
    }
    Ok(())
}

pub async fn delete(vendor: &dyn Vendor, id: &str) -> Result<()> {
    let mut backoff = Backoff::for_polling();
    // A conflict says only that it is changing, perhaps because it is being deleted already.
    while ignore_status(CONFLICT, ignore_status(NOT_FOUND, vendor.delete(id).await))?.is_none()
        && state(vendor, id).await? != State::Gone
    {
        backoff.pause().await;
    }
    Ok(())
}
