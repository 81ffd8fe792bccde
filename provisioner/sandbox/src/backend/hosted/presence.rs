//! Finds, makes, wakes, suspends and deletes a vendor's sandbox, however its requests fail.

use anyhow::{Context, Result, bail, ensure};
use tokio::time::Instant;

use super::retry::{ATTEMPTS, Backoff, CONFLICT, NOT_FOUND, has_status, is_in_doubt, unless};
use super::vendor::{State, Vendor};
use crate::backend::Identity;

/// A sandbox may be listed some time after it was made.
const SEARCHES_AFTER_DOUBT: u32 = 3;

pub fn place(vendor: &dyn Vendor) -> String {
    format!("{} at {}", vendor.terms().kind.name(), vendor.api().origin)
}

/// A sandbox can lose its files and keep its id, so a `marker` among the files is part of it.
pub fn storage(vendor: &dyn Vendor, id: &str, marker: &str) -> String {
    Identity::storage_at(&place(vendor), &format!("{id}/{marker}"))
}

pub fn stored_id(identity: &Identity) -> Option<String> {
    Some(identity.storage.as_ref()?.rsplit(' ').next()?.split('/').next()?.into())
}

pub async fn state(vendor: &dyn Vendor, id: &str) -> Result<State> {
    Ok(unless(NOT_FOUND, vendor.state(id).await)?.unwrap_or(State::Gone))
}

/// `None` only if the vendor has said that there is none.
pub async fn find(vendor: &dyn Vendor) -> Result<Option<String>> {
    let identity = &vendor.terms().identity;
    identity.refuse_other_place(&place(vendor))?;
    if let Some(id) = stored_id(identity)
        && state(vendor, &id).await.with_context(|| format!("cannot look up the sandbox {id}"))? != State::Gone
    {
        return Ok(Some(id));
    }
    search(vendor).await
}

async fn search(vendor: &dyn Vendor) -> Result<Option<String>> {
    for id in vendor.search().await.context("cannot search for the workspace's sandbox")? {
        if state(vendor, &id).await? != State::Gone {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Whether a failed [`create`] may have left a sandbox.
pub fn may_have_created(error: &anyhow::Error) -> bool {
    is_in_doubt(error) || has_status(error, CONFLICT)
}

/// Also says whether an earlier attempt may yet turn out to have made another.
pub async fn create(vendor: &dyn Vendor) -> Result<(String, bool)> {
    let mut attempts = 0;
    let mut doubt = None::<anyhow::Error>;
    loop {
        attempts += 1;
        let error = match vendor.create().await {
            Err(error) if may_have_created(&error) && attempts < ATTEMPTS - 1 => error,
            // The refusal may be for a quota that the earlier attempt has filled.
            Err(error) if let Some(earlier) = doubt.take() => {
                return Err(
                    earlier.context(format!("cannot create a sandbox: {error:#}; an earlier attempt may have worked"))
                );
            }
            outcome => return Ok((outcome.context("cannot create a sandbox")?, attempts > 1)),
        };
        let mut backoff = Backoff::for_failures();
        for _ in 0..SEARCHES_AFTER_DOUBT {
            backoff.pause().await;
            match search(vendor).await {
                Ok(Some(id)) => return Ok((id, attempts > 1)),
                Ok(None) => {}
                Err(failure) => return Err(error.context(format!("{failure:#}; a create may have worked"))),
            }
        }
        doubt = Some(error);
    }
}

/// Returns when it runs. One that will not is never replaced, since it holds the workspace's files.
pub async fn wake(vendor: &dyn Vendor, id: &str, deadline: Instant) -> Result<()> {
    let mut backoff = Backoff::for_polling();
    let mut resumes = 0;
    let way_out = "try again later or, to begin anew without its files, delete it at the vendor";
    loop {
        let word = match state(vendor, id).await? {
            State::Running => return Ok(()),
            State::Gone => bail!("the sandbox {id} has expired or was deleted; the next call starts a new one"),
            State::Failed(reason) => bail!("the sandbox {id} has failed: {reason}; {way_out}"),
            State::Changing(word) => word,
            State::Asleep => {
                ensure!(resumes < ATTEMPTS, "the sandbox {id} does not stay awake; {way_out}");
                let resumed = unless(CONFLICT, vendor.resume(id).await);
                let resumed = resumed.with_context(|| format!("cannot resume the sandbox {id} ({way_out})"))?;
                resumes += u32::from(resumed.is_some());
                "asleep".into()
            }
        };
        ensure!(Instant::now() < deadline, "the sandbox {id} is still {word}; raise `timeout` under [sandbox]");
        backoff.pause().await;
    }
}

/// Returns when it runs no longer. The caller sets the time limit.
pub async fn suspend(vendor: &dyn Vendor, id: &str) -> Result<()> {
    let mut backoff = Backoff::for_polling();
    let mut is_accepted = false;
    loop {
        match state(vendor, id).await? {
            State::Running if !is_accepted => {
                is_accepted = unless(CONFLICT, vendor.suspend(id).await)?.is_some();
                if is_accepted {
                    continue;
                }
            }
            State::Running | State::Changing(_) => {}
            State::Asleep | State::Failed(_) | State::Gone => return Ok(()),
        }
        backoff.pause().await;
    }
}

/// Deletes `known` and all that is listed under the key. The caller sets the time limit.
pub async fn delete_all(vendor: &dyn Vendor, known: Option<String>) -> Result<()> {
    if let Some(id) = &known {
        delete(vendor, id).await?;
    }
    delete_all_but(vendor, known.as_deref()).await
}

pub async fn delete_all_but(vendor: &dyn Vendor, spared: Option<&str>) -> Result<()> {
    for id in vendor.search().await?.iter().filter(|id| Some(id.as_str()) != spared) {
        delete(vendor, id).await?;
    }
    Ok(())
}

async fn delete(vendor: &dyn Vendor, id: &str) -> Result<()> {
    let mut backoff = Backoff::for_polling();
    // A conflict says only that it is changing, perhaps because it is being deleted already.
    while unless(CONFLICT, unless(NOT_FOUND, vendor.delete(id).await))?.is_none()
        && state(vendor, id).await? != State::Gone
    {
        backoff.pause().await;
    }
    Ok(())
}
