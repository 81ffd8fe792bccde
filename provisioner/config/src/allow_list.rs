//! Which hosts and addresses a sandbox may reach. Nothing here touches the network.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::Destination;
use crate::destination::Host;

#[derive(Clone, Debug, Default)]
pub struct AllowList(pub Vec<Rule>);

/// `HOST` or `*.DOMAIN`, on any port or with `:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    host: Host,
    /// Matches the subdomains of `host`, but not `host` itself.
    is_wildcard: bool,
    port: Option<u16>,
}

impl AllowList {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub fn allows(&self, destination: &Destination) -> bool {
        self.0.iter().any(|rule| rule.covers(&destination.host) && rule.port.is_none_or(|it| it == destination.port))
    }

    /// Whether an allowed name may resolve to `address`. Its owner could point it at a private address.
    pub fn allows_resolved(&self, address: IpAddr, port: u16) -> bool {
        let address = address.to_canonical();
        is_public(address) || self.allows(&Destination { host: Host::Address(address), port })
    }

    pub fn names(&self, host: &Host) -> bool {
        self.0.iter().any(|rule| rule.covers(host))
    }

    /// Whether it allows this host's own `port`, where 0 stands for any.
    pub fn reaches_loopback(&self, port: u16) -> bool {
        let is_here = |host: &Host| matches!(host, Host::Address(it) if it.is_loopback() || it.is_unspecified());
        self.0.iter().any(|rule| is_here(&rule.host) && (port == 0 || rule.port.is_none_or(|it| it == port)))
    }

    pub fn has_inner_address(&self) -> bool {
        self.0.iter().any(|rule| matches!(rule.host, Host::Address(address) if !is_public(address)))
    }

    pub fn entries(&self) -> Vec<String> {
        self.0.iter().map(Rule::to_string).collect()
    }
}

impl Rule {
    fn covers(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
            }
            (allowed, host) => allowed == host,
        }
    }
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Err("would allow every host; for that, set `network = \"open\"`");
        }
        let (is_wildcard, rest) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        let bare_address = || Some((Host::Address(rest.parse::<Ipv6Addr>().ok()?.to_canonical()), None));
        match Host::parse_with_port(rest).or_else(bare_address) {
            Some((host, port)) if !is_wildcard || matches!(host, Host::Name(_)) => Ok(Self { host, is_wildcard, port }),
            _ => {
                Err("must be HOST or HOST:PORT, with no scheme or path, as in \"example.com\", \"*.example.com:443\" \
                      or \"[::1]:8080\"")
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.is_wildcard { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

/// Whether `address` is on the internet, and not on this host, on its own networks or in a reserved range.
fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0 | 2, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
                // Azure's platform address, which only looks public.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)).into())
            }
            [0x2001, ..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(entries: &[&str]) -> AllowList {
        AllowList(entries.iter().map(|entry| entry.parse().unwrap()).collect())
    }

    #[test]
    fn a_name_may_lead_only_to_a_public_address_or_a_listed_one() {
        let list = list(&["10.1.2.3:443"]);
        let allows = |address: &str, port| list.allows_resolved(address.parse().unwrap(), port);
        let inner = "0.0.0.0 127.8.9.1 10.0.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1 \
                     255.255.255.255 168.63.129.16 :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 \
                     64:ff9b::a9fe:a9fe 2002:7f00:1:: 2001::1";
        for address in inner.split_whitespace() {
            assert!(!allows(address, 443), "{address}");
        }
        for address in ["1.1.1.1", "172.32.0.1", "2606:4700::1", "64:ff9b::101:101", "10.1.2.3", "::ffff:10.1.2.3"] {
            assert!(allows(address, 443), "{address}");
        }
        assert!(!allows("10.1.2.3", 80));
    }

    #[test]
    fn a_rule_covers_whole_labels_and_its_port() {
        let list = list(&["*.Example.com", "one.test:8443", "::1"]);
        let allows = |text| {
            let (host, port) = Host::parse_with_port(text).unwrap();
            list.allows(&Destination { host, port: port.unwrap() })
        };
        for text in ["a.example.com:1", "A.b.EXAMPLE.com.:443", "one.test:8443", "[0::1]:80"] {
            assert!(allows(text), "{text}");
        }
        for text in ["example.com:1", "badexample.com:1", "a.example.com.test:1", "one.test:443", "a.one.test:8443"] {
            assert!(!allows(text), "{text}");
        }
    }

    #[test]
    fn odd_spellings_are_no_hosts() {
        for text in ["", "127.1", "0x7f000001", "2130706433", "a..b", "a:0", "a:+1", "http://a", "*.1.2.3.4", "a*.b"] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
