//! Which settings need approval. An unlisted key does, so a new key is safe by default.

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// It reaches nothing outside the sandbox, unless it reads a variable.
    Free,
    /// It grants access: adding it needs approval, and removing it does not.
    Grant,
    /// A list of restrictions, which may grow.
    Restriction,
    /// A limit, which may be lowered, or set within an HTTP server's default.
    Ceiling,
    /// Any change may weaken something, and so may its removal.
    Fixed,
}

#[rustfmt::skip]
const RULES: &[(Rule, &[&str])] = &[
    (Rule::Free, &[
        "workspace.start", "workspace.idle_timeout", "workspace.job_after", "workspace.discovery_timeout",
        "workspace.max_tool_name_length", "workspace.instructions", "workspace.context_files",
        "http.shutdown_timeout",
        "workspace.max_upload_size", "workspace.max_result_size", "skills.materialize", "sandbox.env", "sandbox.setup",
        "sandbox.extra_pip", "sandbox.prepare", "sandbox.timeout", "sandbox.lease", "pool.max_awake", "pool.max_queued",
        "pool.max_workspaces", "http.max_connections", "http.max_sessions", "http.session_timeout", "http.read_timeout",
        "companion.min_interval", "companion.max_failures", "workspace.server_tools", "http.create_on_use",
        "pool.max_awake_per_owner",
    ]),
    (Rule::Grant, &[
        "mcp_configs", "toolsets", "workspace.id", "workspace.delete_after", "skills.paths", "sandbox.project",
        "sandbox.mounts", "sandbox.writable", "sandbox.read_only", "sandbox.unprotected", "sandbox.network",
        "sandbox.allow_hosts", "sandbox.ca_file", "sandbox.setup_network", "sandbox.gateway", "sandbox.labels",
        "sandbox.local.confine", "sandbox.local.ptys", "sandbox.docker.cap_add", "sandbox.docker.no_new_privileges",
        "sandbox.e2b.allow_out", "sandbox.daytona.allow_out", "sandbox.opensandbox.allow_out", "pool.size",
        "http.allowed_hosts", "http.allowed_origins", "workbench.projects_dir", "workbench.devices",
        "companion.public_url", "history.enabled", "credentials", "http.links_address", "http.links_url",
    ]),
    (Rule::Restriction, &["sandbox.hide", "sandbox.e2b.deny_out", "sandbox.opensandbox.deny_out"]),
    (Rule::Ceiling, &["sandbox.memory", "sandbox.cpus", "sandbox.pids"]),
];

/// Values that allow no more than any other.
#[rustfmt::skip]
pub const STRICTEST: &[(&str, &[&str])] = &[
    ("toolsets", &["core", "manage", "python", "companion"]), ("workspace.delete_after", &["never"]),
    ("sandbox.network", &["none"]), ("sandbox.setup_network", &["none"]), ("sandbox.local.confine", &["true"]),
    ("sandbox.local.ptys", &["false"]), ("sandbox.docker.no_new_privileges", &["true"]), ("pool.size", &["0"]),
    ("workbench.network", &["none"]), ("workbench.install_network", &["none"]),
    ("workbench.install_scripts", &["false"]), ("workbench.approval", &["true"]),
    ("companion.require_approval", &["true"]), ("history.enabled", &["true"]),
];

/// Values of [`Rule::Fixed`] settings that allow no more than leaving the setting out.
#[rustfmt::skip]
pub const AS_GOOD_AS_UNSET: &[(&str, &[&str])] = &[
    ("sandbox.backend", &["auto", "bubblewrap"]), ("workbench.backend", &["auto", "bubblewrap"]),
    ("workbench.approval", &["false"]), ("companion.require_approval", &["false"]),
];

/// Values of such settings whose removal allows nothing more.
#[rustfmt::skip]
pub const LOOSEST: &[(&str, &[&str])] = &[
    ("sandbox.backend", &["auto", "local"]), ("workbench.backend", &["auto", "local"]), ("workbench.network", &["open"]),
    ("workbench.install_network", &["open"]), ("workbench.install_scripts", &["true"]),
    ("workbench.approval", &["false"]), ("companion.require_approval", &["false"]),
];

/// Keys in which `${NAME}` is not expanded.
pub const VERBATIM: &[&str] = &["workspace.instructions", "sandbox.setup", "sandbox.extra_pip", "sandbox.prepare"];

/// Free keys that decide what runs with `setup_network`, and so need approval where that is open.
pub const RUN_BY_SETUP: &[&str] = &["sandbox.setup", "sandbox.extra_pip", "sandbox.prepare", "sandbox.env"];

pub fn rule_of(key: &str) -> Rule {
    RULES.iter().find(|(_, keys)| keys.contains(&key)).map_or(Rule::Fixed, |(rule, _)| *rule)
}

pub fn is_listed(table: &[(&str, &[&str])], key: &str, value: &str) -> bool {
    table.iter().any(|(known, values)| *known == key && values.contains(&value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KEYS;

    #[test]
    fn every_rule_is_for_a_key_that_exists() {
        let values = [STRICTEST, AS_GOOD_AS_UNSET, LOOSEST].concat().into_iter().map(|(key, _)| key);
        for name in RULES.iter().flat_map(|(_, keys)| *keys).chain(VERBATIM).chain(RUN_BY_SETUP).copied().chain(values)
        {
            assert!(KEYS.iter().any(|key| key.name == name), "{name}");
        }
    }
}
