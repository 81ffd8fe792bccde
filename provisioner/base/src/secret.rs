//! Constant-time comparison of tokens and keys.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Compares digests, so that timing does not leak even the length.
pub fn is_same_secret(presented: &str, secret: &str) -> bool {
    Sha256::digest(presented)[..].ct_eq(&Sha256::digest(secret)[..]).into()
}
