//! The ways into and out of a sandbox that has no network.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// A file of certificates for the gateway to write. The reply is `()`.
#[derive(Serialize, Deserialize)]
pub struct Trust {
    pub path: String,
    /// In PEM. They follow the system's own.
    pub certificates: String,
}

/// The addresses on the host's loopback that belong to the `local` sandbox of the keeper with this process id.
///
/// The first stands for its 127.0.0.1 and the second for its ::1. Nothing listens on the third.
pub fn loopback_addresses(keeper: u32) -> [Ipv4Addr; 3] {
    // Process ids have 22 bits, so these stay in 127.0.0.0/8, above those that other programs use.
    let first = Ipv4Addr::new(127, 32, 0, 0).to_bits() + 3 * keeper;
    [first, first + 1, first + 2].map(Ipv4Addr::from_bits)
}
