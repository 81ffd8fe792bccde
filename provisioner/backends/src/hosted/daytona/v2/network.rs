//! A sandbox's network on Daytona's v2 API, where a policy takes effect some time after it was accepted.

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use napbox_sandbox::backend::obstacle;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::hosted::daytona::common;
use crate::hosted::endpoint::Endpoint;
use crate::hosted::retry::{Backoff, CONFLICT, ignore_status};
use crate::hosted::vendor::{Params, without_nulls};

const STALE_REVISION: u16 = 412;
const NOT_APPLIED: &str = "Daytona has not applied the network policy yet";

/// `null` is an open network. An empty list of domains would close the web's ports to the allowed blocks.
pub fn wanted(params: &Params) -> Result<Value> {
    if !params.is_closed() {
        return Ok(Value::Null);
    }
    let (blocks, domains) = common::allowed(params)?;
    let domains = Some(domains).filter(|domains| !domains.is_empty());
    Ok(without_nulls(json!({ "block_all": true, "allow_cidrs": blocks, "allow_domains": domains })))
}

/// Returns once the wanted policy is in force, so that no command runs under an earlier one.
pub async fn apply(api: &Endpoint, params: &Params, id: &str) -> Result<()> {
    let wanted = wanted(params)?;
    let path = format!("/sandboxes/{id}/network-policy");
    let deadline = Instant::now() + params.options.timeout / 2;
    let mut backoff = Backoff::for_polling();
    // The revision that napbox's own change got. Daytona may spell that policy differently.
    let mut accepted = None;
    loop {
        let (policy, tag) = api.call(Method::GET, &path).tagged_value().await?;
        let revision = &policy["desired_revision"];
        let is_own = accepted.as_ref() == Some(revision);
        let is_wanted = is_own || is_same(&policy["desired"], &wanted);
        if is_wanted && (policy["applied_revision"] == *revision || wanted.is_null() && policy["applied"].is_null()) {
            return Ok(());
        }
        let failure = policy["error"].as_str();
        if let Some(failure) = failure.filter(|_| is_own) {
            bail!("Daytona could not apply the policy: {failure}; try again");
        }
        if !is_wanted || failure.is_some() {
            let call = api.call(Method::PUT, &path).header("if-match", &tag.context("the policy has no ETag")?)?;
            let changed = ignore_status(CONFLICT, ignore_status(STALE_REVISION, call.json(&wanted).value().await))?;
            accepted = changed.flatten().map(|changed| changed["desired_revision"].clone());
        }
        ensure!(Instant::now() < deadline, "{NOT_APPLIED}; raise `timeout` under [sandbox]");
        obstacle::note(NOT_APPLIED.into());
        backoff.pause().await;
    }
}

/// A proxy, which somebody else must have set, is a way out too.
fn is_same(stored: &Value, wanted: &Value) -> bool {
    ["block_all", "allow_cidrs", "allow_domains", "outbound_proxy"].iter().all(|name| stored[name] == wanted[name])
}
