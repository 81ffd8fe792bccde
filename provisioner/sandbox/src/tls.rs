//! Selects the cryptography provider for every TLS client.

/// To be called before a client is made. A program that has chosen its own keeps that.
pub fn choose_provider() {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with a C compiler alone")]
    rustls::crypto::ring::default_provider().install_default().ok();
}
