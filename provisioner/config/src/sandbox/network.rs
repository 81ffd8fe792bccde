//! The sandbox's host allow-list and extra CA certificates.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use anyhow::Result;

use crate::{AllowList, Network, Setting, Sources};

const MAX_CA_FILE_BYTES: u64 = 4 << 20;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// The list at `key`, for a sandbox that otherwise has `network`.
pub fn allow_list(sources: &Sources, key: &str, network: Network) -> Result<AllowList> {
    let rules = sources.read_each(key, |setting| {
        if network == Network::Open {
            return Err(setting.error("cannot go with an open network, which reaches every host; remove one of them"));
        }
        setting.word()?.parse().map_err(|fault: &str| setting.error(fault))
    })?;
    Ok(AllowList(rules))
}

/// The certificates in a PEM file, without any private keys in it.
pub fn certificates(setting: &Setting) -> Result<Arc<str>> {
    let path = setting.file()?;
    let mut content = Vec::new();
    let unusable = |cause: &dyn std::fmt::Display| {
        setting.error(format!("names {}, which {cause}; name a file of certificates in PEM", path.display()))
    };
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_CA_FILE_BYTES) {
        return Err(unusable(&format!("is no plain file of at most {} MiB", MAX_CA_FILE_BYTES >> 20)));
    }
    let reading = File::open(&path).and_then(|file| file.take(MAX_CA_FILE_BYTES).read_to_end(&mut content));
    reading.map_err(|error| unusable(&format!("cannot be read ({error})")))?;
    let text = String::from_utf8_lossy(&content);
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    let found: String = bodies.filter(|body| !body.contains('-')).map(|body| format!("{BEGIN}{body}{END}\n")).collect();
    if found.is_empty() { Err(unusable(&"holds no certificate")) } else { Ok(found.into()) }
}
