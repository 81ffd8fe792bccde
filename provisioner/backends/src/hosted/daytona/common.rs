//! What Daytona's two APIs have in common.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::hosted::endpoint::Endpoint;
use crate::hosted::vendor::{Params, is_address, text_in};

pub fn with_key(params: &Params, endpoint: Endpoint) -> Result<Endpoint> {
    endpoint.secret("authorization", Some(&format!("Bearer {}", params.api_key("DAYTONA_API_KEY")?)))
}

pub fn sandbox_name(params: &Params) -> String {
    format!("napbox-{}", params.identity.key)
}

pub fn check_image(params: &Params) -> Result<()> {
    // On v0 it goes into a Dockerfile.
    let image = params.options.container.image();
    ensure!(!image.contains(char::is_whitespace), "`image` has a space in it; give the name of one image");
    Ok(())
}

/// An address from one of the API's answers, which will be sent a credential.
pub fn named_by(api: &Endpoint, params: &Params, url: &str) -> Result<Endpoint> {
    let named = Endpoint::new(params, url)?;
    ensure!(named.is_tls() || !api.is_tls(), "{} named {} for the sandbox, which has no TLS", api.origin, named.origin);
    Ok(named)
}

pub fn preview(api: &Endpoint, params: &Params, answer: &Value) -> Result<Endpoint> {
    named_by(api, params, text_in(answer, "url")?)?
        .header("x-daytona-skip-preview-warning", "true")?
        .secret("x-daytona-preview-token", Some(text_in(answer, "token")?))
}

/// The CIDR blocks and the domains that are let through a closed network, spelled as Daytona stores them.
pub fn allowed(params: &Params) -> Result<(Vec<String>, Vec<String>)> {
    let (mut blocks, mut domains) = (Vec::new(), Vec::new());
    for entry in params.common.allow_out.iter().filter(|_| params.is_closed()) {
        let (list, spelled) = match is_address(entry) {
            true => (&mut blocks, block(entry)?),
            false => (&mut domains, entry.trim_end_matches('.').to_lowercase()),
        };
        if !list.contains(&spelled) {
            list.push(spelled);
        }
    }
    Ok((blocks, domains))
}

/// Daytona refuses a block whose address is not its first.
fn block(entry: &str) -> Result<String> {
    let (address, length) = entry.split_once('/').unwrap_or((entry, "32"));
    let parsed = address.parse::<Ipv4Addr>().ok().zip(length.parse::<u32>().ok().filter(|length| *length <= 32));
    let (address, length) = parsed.with_context(|| {
        format!("Daytona takes only IPv4 addresses and blocks; remove {entry} from `allow_out` under [sandbox.daytona]")
    })?;
    let mask = u32::MAX.checked_shl(32 - length).unwrap_or(0);
    Ok(format!("{}/{length}", Ipv4Addr::from_bits(address.to_bits() & mask)))
}
