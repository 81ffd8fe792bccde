//! Every key of the file, and the flag and variable that stand for it.
//!
//! To add a setting, give it a row here, read it in `resolve.rs` and, if it has a flag, declare that in
//! `cli/options.rs`.

use napbox_mcp_config::document::{Field, Invalid, nearest};

pub struct Key {
    /// With its table: `sandbox.network`.
    pub name: &'static str,
    /// `read-only` stands for `--read-only` and for `NAPBOX_READ_ONLY`.
    pub flag: Option<&'static str>,
    pub is_list: bool,
}

const fn key(name: &'static str) -> Key {
    Key { name, flag: None, is_list: false }
}

const fn flag(name: &'static str, flag: &'static str) -> Key {
    Key { name, flag: Some(flag), is_list: false }
}

const fn list_flag(name: &'static str, flag: &'static str) -> Key {
    Key { name, flag: Some(flag), is_list: true }
}

pub const KEYS: &[Key] = &[
    flag("state_dir", "state-dir"),
    list_flag("mcp_configs", "mcp-config"),
    flag("audit_log", "audit-log"),
    key("toolsets"),
    key("mcp"),
    flag("workspace.id", "workspace"),
    flag("workspace.start", "prewarm"),
    key("workspace.idle_timeout"),
    key("workspace.delete_after"),
    key("workspace.job_after"),
    key("workspace.discovery_timeout"),
    key("workspace.max_tool_name_length"),
    key("workspace.instructions"),
    key("workspace.context_files"),
    key("workspace.max_upload_size"),
    key("workspace.max_result_size"),
    list_flag("skills.paths", "skills"),
    key("skills.materialize"),
    flag("sandbox.backend", "backend"),
    flag("sandbox.project", "project"),
    list_flag("sandbox.mounts", "mount"),
    list_flag("sandbox.read_only", "read-only"),
    key("sandbox.env"),
    flag("sandbox.network", "network"),
    list_flag("sandbox.allow_hosts", "allow-host"),
    key("sandbox.ca_file"),
    key("sandbox.setup"),
    key("sandbox.extra_pip"),
    key("sandbox.setup_network"),
    key("sandbox.timeout"),
    key("sandbox.gateway"),
    key("sandbox.local.confine"),
    key("sandbox.local.ptys"),
    flag("sandbox.image", "image"),
    key("sandbox.memory"),
    key("sandbox.cpus"),
    key("sandbox.pids"),
    key("sandbox.user"),
    key("sandbox.labels"),
    key("sandbox.lease"),
    key("sandbox.docker.host"),
    key("sandbox.docker.storage"),
    key("sandbox.docker.runtime"),
    key("sandbox.docker.cap_add"),
    key("sandbox.docker.no_new_privileges"),
    key("sandbox.kubernetes.kubeconfig"),
    key("sandbox.kubernetes.context"),
    key("sandbox.kubernetes.namespace"),
    key("sandbox.kubernetes.storage"),
    key("sandbox.kubernetes.storage_class"),
    key("sandbox.kubernetes.resources"),
    key("sandbox.kubernetes.node_selector"),
    key("sandbox.kubernetes.tolerations"),
    key("sandbox.kubernetes.service_account"),
    key("sandbox.kubernetes.runtime_class"),
    key("sandbox.kubernetes.pull_policy"),
    key("sandbox.kubernetes.pull_secrets"),
    key("sandbox.kubernetes.init_image"),
    key("sandbox.kubernetes.schedule_timeout"),
    key("sandbox.gateway_port"),
    key("sandbox.e2b.api_key"),
    key("sandbox.e2b.api_url"),
    key("sandbox.e2b.timeout"),
    key("sandbox.e2b.workdir"),
    key("sandbox.e2b.os_user"),
    key("sandbox.e2b.sandbox_metadata"),
    key("sandbox.e2b.allow_out"),
    key("sandbox.e2b.deny_out"),
    key("sandbox.e2b.domain"),
    key("sandbox.e2b.sandbox_url"),
    key("sandbox.e2b.template"),
    key("sandbox.daytona.api_key"),
    key("sandbox.daytona.api_url"),
    key("sandbox.daytona.timeout"),
    key("sandbox.daytona.workdir"),
    key("sandbox.daytona.os_user"),
    key("sandbox.daytona.sandbox_metadata"),
    key("sandbox.daytona.allow_out"),
    key("sandbox.daytona.target"),
    key("sandbox.daytona.snapshot"),
    key("sandbox.daytona.disk"),
    key("sandbox.opensandbox.api_key"),
    key("sandbox.opensandbox.api_url"),
    key("sandbox.opensandbox.timeout"),
    key("sandbox.opensandbox.workdir"),
    key("sandbox.opensandbox.os_user"),
    key("sandbox.opensandbox.sandbox_metadata"),
    key("sandbox.opensandbox.allow_out"),
    key("sandbox.opensandbox.deny_out"),
    key("sandbox.opensandbox.domain"),
    key("sandbox.opensandbox.use_server_proxy"),
    key("sandbox.opensandbox.secure_access"),
    key("sandbox.opensandbox.volumes"),
    key("pool.size"),
    key("pool.max_awake"),
    key("pool.max_queued"),
    key("pool.max_workspaces"),
    key("http.allowed_hosts"),
    key("http.allowed_origins"),
    key("http.max_connections"),
    key("http.max_sessions"),
    key("http.session_timeout"),
    key("http.read_timeout"),
    key("workbench.projects_dir"),
    key("workbench.backend"),
    key("workbench.network"),
    key("workbench.install_network"),
    key("workbench.install_hosts"),
    key("workbench.install_scripts"),
    key("workbench.runtimes"),
    key("workbench.timeout"),
    key("workbench.install_timeout"),
    key("workbench.memory"),
    key("workbench.max_output"),
    key("workbench.quota"),
    key("workbench.max_projects"),
    key("workbench.max_tool_size"),
    key("workbench.max_running"),
    key("workbench.keep_runs"),
    key("workbench.devices"),
    key("workbench.read_only"),
    key("workbench.env"),
    key("workbench.install_env"),
    key("workbench.approval"),
    key("companion.require_approval"),
    key("companion.min_interval"),
    key("companion.max_failures"),
    key("companion.public_url"),
];

impl Key {
    pub fn variable(&self) -> Option<String> {
        Some(format!("NAPBOX_{}", self.flag?.replace('-', "_").to_ascii_uppercase()))
    }
}

/// The settings in a table and the tables beneath it. A key that is not in the list above is an error.
pub fn settings_in<'a>(table: &Field<'a>) -> Result<Vec<Field<'a>>, Invalid> {
    let mut settings = Vec::new();
    for (name, member) in table.members()? {
        // A quoted key with a dot in it could set a second value for one that is set in its table.
        let is_plain = !name.contains('.') && !name.is_empty();
        if is_plain && KEYS.iter().any(|key| key.name == member.key()) {
            settings.push(member);
        } else if is_plain && names_in(member.key()).next().is_some() {
            settings.extend(settings_in(&member)?);
        } else {
            return Err(member.invalid(format!("is not a known key; {}", advice(table.key(), name))));
        }
    }
    Ok(settings)
}

/// The keys and tables directly in a table, some of them more than once.
fn names_in(table: &str) -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(move |key| {
        let rest = if table.is_empty() { key.name } else { key.name.strip_prefix(table)?.strip_prefix('.')? };
        rest.split('.').next()
    })
}

fn advice(table: &str, name: &str) -> String {
    let place = |key: &Key| key.name.rsplit_once('.').unwrap_or(("", key.name));
    let elsewhere = |name: &str| {
        let (home, name) = KEYS.iter().map(place).find(|(home, leaf)| *leaf == name && *home != table)?;
        Some(match home {
            "" => {
                format!("did you mean `{name}`, at the top of the file, above the first [table]?")
            }
            _ => format!("did you mean `{name}` under [{home}]?"),
        })
    };
    if nearest(name, ["mcp_servers", "servers"]).is_some() {
        return "write each server as [mcp.NAME], or name another tool's file in `mcp_configs`".to_owned();
    }
    elsewhere(name)
        .or_else(|| nearest(name, names_in(table)).map(|meant| format!("did you mean `{meant}`?")))
        .or_else(|| elsewhere(nearest(name, KEYS.iter().map(|key| place(key).1))?))
        .unwrap_or_else(|| {
            let mut names: Vec<_> = names_in(table).collect();
            names.dedup();
            format!("the keys here are {}", names.join(", "))
        })
}
