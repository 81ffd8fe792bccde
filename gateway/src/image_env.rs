//! Keeps the variables that an image sets, which the host need not know.

use napbox_shared::protocol::{IMAGE_PATH, SYSTEM_PATH, Settings};

/// Those of napbox itself, and the cluster's address, which the sandbox has no use for.
const WITHHELD_PREFIXES: [&str; 2] = ["NAPBOX_", "KUBERNETES_"];

pub fn merge_into(settings: &mut Settings) {
    let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    for (name, value) in own.filter(|(name, _)| !WITHHELD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))) {
        settings.env.entry(name).or_insert(value);
    }
    let own_path = std::env::var("PATH").unwrap_or_else(|_| SYSTEM_PATH.into());
    if let Some(path) = settings.env.get_mut("PATH") {
        let folders = path.split(':').map(|folder| if folder == IMAGE_PATH { &own_path } else { folder });
        *path = folders.collect::<Vec<_>>().join(":");
    }
}
