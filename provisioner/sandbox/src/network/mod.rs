//! The sandbox's way out: an HTTP proxy on the host, which holds the allow-list and the keys.
//!
//! The host reads each request, decides, resolves and connects, so a gateway that lies gains nothing.

mod answer;
mod dial;
mod entrance;
mod mask;
mod masked_body;
mod policy;
mod proxy;
mod swap;
mod terminate;
mod tls;

pub use entrance::{Entrance, add_proxy};
pub use policy::{Advice, Key, Policy, Rules};
