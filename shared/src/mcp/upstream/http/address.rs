//! Minimal URL handling. A full parser would add Unicode tables to the gateway.

use std::net::IpAddr;

use http::Uri;

/// Scheme, host and port: all of a URL that is safe to show, since even a path may hold a key.
pub fn origin(url: &Uri) -> String {
    let scheme = url.scheme_str().unwrap_or_default().to_ascii_lowercase();
    let host = url.host().unwrap_or_default().to_ascii_lowercase();
    match (scheme.as_str(), url.port_u16()) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}"),
    }
}

pub fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().to_ascii_lowercase();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

/// Where `reference` leads from `base`. Another origin is refused, since it would be sent the server's headers.
pub fn follow(base: &Uri, reference: &str) -> Result<Uri, String> {
    let url = resolve(base, reference.trim()).ok_or("an address that is no URL")?;
    if origin(&url) != origin(base) {
        return Err(format!("another origin, {}; if you trust that, put it in `url`", origin(&url)));
    }
    Ok(url)
}

fn resolve(base: &Uri, reference: &str) -> Option<Uri> {
    let reference = reference.split('#').next()?;
    let (path, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
    if path.starts_with("//") {
        return format!("{}:{reference}", base.scheme_str()?).parse().ok();
    }
    if path.split('/').next()?.contains(':') {
        return reference.parse().ok();
    }
    let path = match path {
        "" => base.path().to_owned(),
        _ if path.starts_with('/') => path.to_owned(),
        _ => {
            let mut segments: Vec<_> = base.path().split('/').skip(1).collect();
            segments.pop();
            for segment in path.split('/') {
                match segment {
                    "." => {}
                    ".." => drop(segments.pop()),
                    _ => segments.push(segment),
                }
            }
            format!("/{}", segments.join("/"))
        }
    };
    format!("{}://{}{path}{query}", base.scheme_str()?, base.authority()?).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_stay_within_the_origin() {
        let base = Uri::from_static("https://example.com/a/b/sse?key=1");
        for (reference, path) in [
            ("/messages?s=http://x", "/messages?s=http://x"),
            ("messages/", "/a/b/messages/"),
            ("../../../m#top", "/m"),
            ("?s=2", "/a/b/sse?s=2"),
            ("https://EXAMPLE.com:443/m", "/m"),
        ] {
            assert_eq!(follow(&base, reference).unwrap().path_and_query().unwrap(), path);
        }
        for reference in [
            "//example.org/m",
            "http://example.com/m",
            "https://example.com:444/m",
            "https://example.com@example.org/m",
            "file:///m",
        ] {
            assert!(follow(&base, reference).is_err(), "{reference}");
        }
    }
}
