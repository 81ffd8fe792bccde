//! The ways into and out of a sandbox that has no network.

use serde::{Deserialize, Serialize};

/// Has the gateway listen on the sandbox's loopback. The reply is `()`.
///
/// Each connection becomes a channel that begins with [`Opening::Proxy`](super::Opening::Proxy). The gateway reads none
/// of it: the host is the proxy.
#[derive(Serialize, Deserialize)]
pub struct OfferProxy {
    pub port: u16,
    /// Authorities that programs are to trust besides the system's.
    pub trust: Option<Trust>,
}

/// A file of certificates for the gateway to write.
#[derive(Serialize, Deserialize)]
pub struct Trust {
    pub path: String,
    /// In PEM. They follow the system's own.
    pub certificates: String,
}
