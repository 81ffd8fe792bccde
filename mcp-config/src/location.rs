//! Where a server runs.

/// Where a server runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In the sandbox, on the same files as the shell.
    Sandbox,
    /// On the host, where calling it wakes nothing.
    Host,
}
