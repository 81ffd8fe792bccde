//! Tunes the C library's allocator for a process that is mostly idle.

/// Has large buffers go back to the system when they are freed. Call it before any thread starts.
///
/// By default glibc raises both thresholds after the first large buffer, and an idle process then holds tens of MB.
/// Lower thresholds would fault in fresh pages for each copy of a one-megabyte result.
#[allow(unsafe_code)]
pub fn release_large_buffers_promptly() {
    #[cfg(target_env = "gnu")]
    for (threshold, bytes) in [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)] {
        // SAFETY: this only sets a number, before any other thread allocates.
        unsafe { libc::mallopt(threshold, bytes) };
    }
}
