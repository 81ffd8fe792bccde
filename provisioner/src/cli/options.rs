//! The flags that become the configuration. `config` checks their values, as it does the file's.

use napbox_config::Flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct Options {
    /// The TOML file to read [default: napbox/napbox.toml in the user's configuration folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<String>,
    /// Where workspaces and their records are kept [default: napbox in the user's state folder]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<String>,
    /// The workspace to use [default: one for each current directory]
    #[arg(long, global = true, value_name = "ID")]
    workspace: Option<String>,
    /// A skill, a folder of skills or an archive (repeatable)
    #[arg(long, global = true, value_name = "DIR")]
    skills: Vec<String>,
    /// MCP servers in a file of Claude, Cursor, VS Code, Codex or another client (repeatable)
    #[arg(long, global = true, value_name = "FILE")]
    mcp_config: Vec<String>,
    /// What makes the sandbox: auto, bubblewrap, local, docker, kubernetes, e2b, daytona or opensandbox
    /// [default: auto]
    #[arg(long, global = true, value_name = "NAME")]
    backend: Option<String>,
    /// The container image; with `auto` it selects Docker [default: python:3.12-bookworm]
    #[arg(long, global = true)]
    image: Option<String>,
    /// A folder that is writable at its host path, and where commands start
    #[arg(long, global = true, value_name = "DIR")]
    project: Option<String>,
    /// A folder that appears in the workdir under its own name; read-only with :ro (repeatable)
    #[arg(long, global = true, value_name = "PATH[:ro]")]
    mount: Vec<String>,
    /// A further folder that is writable at its host path (repeatable)
    #[arg(long, global = true, value_name = "DIR")]
    writable: Vec<String>,
    /// A toolchain or other path that is readable at its host path (repeatable)
    #[arg(long, global = true, value_name = "PATH")]
    read_only: Vec<String>,
    /// Whether the sandbox can reach the network [default: none]
    #[arg(long, global = true, value_name = "none|open")]
    network: Option<String>,
    /// Start the sandbox at once, not when it is first needed
    #[arg(long, global = true)]
    prewarm: bool,
    /// A host that a sandbox without a network may reach, such as *.example.com:443 (repeatable)
    #[arg(long, global = true, value_name = "HOST[:PORT]")]
    allow_host: Vec<String>,
    /// Append calls, wakes and network decisions to this file, as JSON lines
    #[arg(long, global = true, value_name = "FILE")]
    audit_log: Option<String>,
}

impl Options {
    pub fn into_flags(self) -> Flags {
        Flags::from([
            ("state-dir", Vec::from_iter(self.state_dir)),
            ("workspace", Vec::from_iter(self.workspace)),
            ("skills", self.skills),
            ("mcp-config", self.mcp_config),
            ("backend", Vec::from_iter(self.backend)),
            ("project", Vec::from_iter(self.project)),
            ("mount", self.mount),
            ("writable", self.writable),
            ("read-only", self.read_only),
            ("network", Vec::from_iter(self.network)),
            ("prewarm", Vec::from_iter(self.prewarm.then(|| "true".to_owned()))),
            ("image", Vec::from_iter(self.image)),
            ("allow-host", self.allow_host),
            ("audit-log", Vec::from_iter(self.audit_log)),
        ])
    }
}
