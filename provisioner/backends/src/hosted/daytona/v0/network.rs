//! A sandbox's network on Daytona's v0 API, whose tiers 1 and 2 leave that to the organisation's own rules.

use anyhow::{Error, Result, ensure};
use serde_json::{Value, json};

use crate::hosted::daytona::common;
use crate::hosted::vendor::Params;

const MAX_BLOCKS: usize = 10;
const BLOCK_ALL: &str = "networkBlockAll";
const LISTS: [&str; 2] = ["networkAllowList", "domainAllowList"];
const CANNOT_CLOSE: &str = "this account's tier cannot close a sandbox's network on Daytona's v0 API; for new \
    workspaces set `api = \"v2\"` under [sandbox.daytona], or accept Daytona's own rules with `network = \"open\"` \
    under [sandbox]";

/// At most one member is set. A list blocks all else by itself.
#[derive(PartialEq)]
pub struct Rules {
    blocks_all: bool,
    /// In the order of [`LISTS`].
    lists: [String; 2],
}

impl Rules {
    pub fn wanted(params: &Params) -> Result<Self> {
        let (blocks, domains) = common::allowed(params)?;
        let or_v2 = "in `allow_out`, or for new workspaces set `api = \"v2\"`, under [sandbox.daytona]";
        ensure!(
            blocks.is_empty() || domains.is_empty(),
            "Daytona's v0 API allows addresses or domains, but not both; keep one kind {or_v2}"
        );
        ensure!(
            blocks.len() <= MAX_BLOCKS,
            "Daytona's v0 API allows at most {MAX_BLOCKS} addresses and blocks; name fewer {or_v2}"
        );
        let blocks_all = params.is_closed() && blocks.is_empty() && domains.is_empty();
        Ok(Self { blocks_all, lists: [blocks.join(","), domains.join(",")] })
    }

    pub fn of(sandbox: &Value) -> Self {
        let lists = LISTS.map(|name| sandbox[name].as_str().unwrap_or_default().to_owned());
        Self { blocks_all: sandbox[BLOCK_ALL] == true, lists }
    }

    /// Adds what is set to a request.
    pub fn add_to(&self, request: &mut Value) {
        if self.blocks_all {
            request[BLOCK_ALL] = true.into();
        }
        for (name, list) in LISTS.iter().zip(&self.lists).filter(|(_, list)| !list.is_empty()) {
            request[name] = list.as_str().into();
        }
    }

    /// The request that leads here from `current`. A list of domains alone does not lift `networkBlockAll`.
    pub fn change_from(&self, current: &Self) -> Value {
        let mut request = json!({});
        for (name, _) in LISTS.iter().zip(&current.lists).filter(|(_, list)| !list.is_empty()) {
            request[name] = "".into();
        }
        if current.blocks_all || self.lists.iter().all(String::is_empty) {
            request[BLOCK_ALL] = false.into();
        }
        self.add_to(&mut request);
        request
    }
}

/// The API has no code for this cause.
pub fn is_refused_by_tier(error: &Error) -> bool {
    format!("{error:#}").contains("cannot be overridden at the sandbox level")
}

pub fn with_advice(error: Error) -> Error {
    if is_refused_by_tier(&error) { error.context(CANNOT_CLOSE) } else { error }
}
