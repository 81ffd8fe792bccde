//! The backends that run an image, each behind a feature. No crate but the top one mentions them.
//!
//! They wait for an engine or a vendor, so they and their large clients are built without optimisation.

// Some helpers serve only a backend that a feature leaves out.
#![cfg_attr(not(all(feature = "docker", feature = "kubernetes", feature = "hosted")), allow(dead_code))]

mod cleanup;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "hosted")]
mod hosted;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod owner;

/// Makes those that this build has available. It may be called again.
pub fn register() {
    napbox_sandbox::backend::register(&[
        #[cfg(feature = "docker")]
        &docker::Docker,
        #[cfg(feature = "kubernetes")]
        &kubernetes::Kubernetes,
        #[cfg(feature = "hosted")]
        &hosted::Hosted::E2b,
        #[cfg(feature = "hosted")]
        &hosted::Hosted::Daytona,
        #[cfg(feature = "hosted")]
        &hosted::Hosted::OpenSandbox,
    ]);
}

/// To the engines' own commands, one that is empty is not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
