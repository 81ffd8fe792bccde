//! Every key of the file: its shape and meaning, and the flag and variable that stand for it.
//!
//! To add a setting, give it a row here, read it in its table's module and, if it has a flag, declare that in
//! `cli/options.rs`. If it needs no approval, list it in `trust/rules.rs`. If a running napbox cannot
//! take it up, list it in `reload.rs`.
//! Then regenerate `docs/napbox.schema.json` with `napbox schema`.

use Shape::*;

pub struct Key {
    /// With its table: `sandbox.network`.
    pub name: &'static str,
    pub shape: Shape,
    pub meaning: &'static str,
    /// `read-only` stands for `--read-only` and for `NAPBOX_READ_ONLY`.
    pub flag: Option<&'static str>,
    /// Whether the flag adds to the file's list. Hints suggest such a flag, which must then take nothing away.
    pub flag_adds: bool,
}

/// A value's type, for the schema. The code that reads the key does the real validation.
#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    Path,
    Switch,
    Number,
    Count(u32, u32),
    Time,
    Size,
    Table,
    /// A table of tables, each with the schema definition of this name.
    Tables(&'static str),
    /// Space-separated names.
    Choice(&'static str),
    List(&'static Shape),
    /// A reference to the schema definition of this name.
    Defined(&'static str),
}

impl Key {
    pub(crate) fn find(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    /// The key's table, which is empty at the top level, and its name in that table.
    pub fn split(&self) -> (&'static str, &'static str) {
        self.name.rsplit_once('.').unwrap_or(("", self.name))
    }

    pub fn variable(&self) -> Option<String> {
        Some(format!("NAPBOX_{}", self.flag?.replace('-', "_").to_ascii_uppercase()))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.shape, List(_))
    }

    pub fn has_items(&self) -> bool {
        matches!(self.shape, List(_) | Table | Tables(_))
    }

    pub fn holds_paths(&self) -> bool {
        matches!(self.shape, Path | List(Path))
    }

    const fn flag(self, flag: &'static str) -> Self {
        Self { flag: Some(flag), ..self }
    }

    const fn adding_flag(self, flag: &'static str) -> Self {
        Self { flag_adds: true, ..self.flag(flag) }
    }
}

const fn key(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, shape, meaning, flag: None, flag_adds: false }
}

const NETWORK: Shape = Choice("none open");
const BACKEND: Shape = Choice("auto bubblewrap local docker kubernetes e2b daytona opensandbox");
const RUNTIME: Shape = Choice("python node bash deno go lua perl ruby wasm zig python3 javascript");

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    key("state_dir", Path, "Where workspaces and their records are kept").flag("state-dir"),
    key("mcp_configs", List(&Path), "Other tools' files of MCP servers, read as they are").flag("mcp-config"),
    key("audit_log", Path, "A file for calls, wakes and network decisions, as JSON lines").flag("audit-log"),
    key("toolsets", List(&Choice("core manage python workbench companion")), "The groups of built-in tools"),
    key("mcp", Defined("servers"), "MCP servers, each as [mcp.NAME]"),
    key("credentials", Tables("credential"), "Keys that the sandbox can use and never holds, as [credentials.NAME]"),

    key("workspace.id", Text, "The workspace to use; by default one for each current directory").flag("workspace"),
    key("workspace.start", Choice("lazy prewarm"), "Whether the sandbox starts on need or at once").flag("prewarm"),
    key("workspace.idle_timeout", Time, "When an unused sandbox sleeps, or \"never\""),
    key("workspace.delete_after", Time, "When an unused workspace is destroyed, or \"never\""),
    key("workspace.job_after", Time, "When a command without a timeout becomes a job"),
    key("workspace.discovery_timeout", Time, "How long a list request waits for MCP servers"),
    key("workspace.max_tool_name_length", Count(16, 128), "The longest name of a server's tool"),
    key("workspace.server_tools", Choice("listed searched"), "With searched, only mcp_tools and mcp_call are listed"),
    key("workspace.instructions", Text, "Text for the model; {workdir} and {backend} are filled in"),
    key("workspace.context_files", List(&Text), "Workspace files that are added to the instructions"),
    key("workspace.max_upload_size", Size, "The limit for one upload"),
    key("workspace.max_result_size", Size, "Above this, an MCP server's result goes into a file"),

    key("skills.paths", List(&Path), "Skills, folders of skills or archives; the first of a name wins").flag("skills"),
    key("skills.materialize", Choice("on-demand all"), "Which skills are copied into the sandbox"),

    key("sandbox.backend", BACKEND, "What makes the sandbox").flag("backend"),
    key("sandbox.project", Path, "A folder, writable at its host path, where commands start").flag("project"),
    key("sandbox.mounts", List(&Path), "Folders that appear in the workdir, each PATH or PATH:ro").flag("mount"),
    key("sandbox.writable", List(&Path), "More folders that are writable at their host paths").adding_flag("writable"),
    key("sandbox.read_only", List(&Path), "Toolchains that are readable at their host paths").adding_flag("read-only"),
    key("sandbox.hide", List(&Text), "Files and folders in the project that the sandbox cannot read"),
    key("sandbox.unprotected", List(&Text), "Protected paths in the project that the sandbox may change after all"),
    key("sandbox.env", Table, "Variables for the sandbox, which sees none of the host's"),
    key("sandbox.network", NETWORK, "Whether the sandbox can reach the network").flag("network"),
    key("sandbox.allow_hosts", List(&Text), "What it reaches without a network: HOST[:PORT]").adding_flag("allow-host"),
    key("sandbox.ca_file", Path, "Certificates in PEM that programs and napbox trust for every allowed host"),
    key("sandbox.setup", List(&Text), "Commands that run once for each workspace, and again when changed"),
    key("sandbox.extra_pip", List(&Text), "Python packages on the sandbox's PATH, installed once for all workspaces"),
    key("sandbox.prepare", List(&Text), "Commands that run once, and whose files all workspaces share"),
    key("sandbox.setup_network", Choice("none open always-open"), "The network of setup, extra_pip and prepare alone"),
    key("sandbox.timeout", Time, "The limit for each start, stop, step of the setup and wait in the queue"),
    key("sandbox.gateway", Path, "A gateway program in place of the embedded one"),
    key("sandbox.local.confine", Switch, "Whether the local backend is confined"),
    key("sandbox.local.ptys", Switch, "Whether it may open pseudo-terminals, and with them your other terminals"),
    key("sandbox.image", Text, "The image, for the backends that run one; with auto it selects Docker").flag("image"),
    key("sandbox.memory", Size, "The sandbox's memory"),
    key("sandbox.cpus", Number, "Its processors, such as 0.5 or 2"),
    key("sandbox.pids", Count(16, 4_000_000), "The most processes in it"),
    key("sandbox.temporary", Size, "The limit for its temporary files"),
    key("sandbox.disk", Size, "The limit for each workspace's workdir and home"),
    key("sandbox.user", Text, "Its user, such as \"1000:1000\""),
    key("sandbox.labels", Table, "Labels for the container or the hosted sandbox"),
    key("sandbox.lease", Time, "How long a remote sandbox, or a replica's, outlives a silent napbox"),

    key("sandbox.docker.host", Text, "The engine, in place of DOCKER_HOST"),
    key("sandbox.docker.storage", Choice("auto bind volume"), "Where the workdir and the home lie"),
    key("sandbox.docker.runtime", Text, "The container runtime, such as \"runsc\""),
    key("sandbox.docker.cap_add", List(&Text), "Capabilities to keep; every other is dropped"),
    key("sandbox.docker.no_new_privileges", Switch, "Whether programs are kept from gaining privileges"),

    key("sandbox.kubernetes.kubeconfig", Path, "The file that names the cluster, in place of KUBECONFIG"),
    key("sandbox.kubernetes.context", Text, "The context in that file"),
    key("sandbox.kubernetes.namespace", Text, "The namespace of pods and claims"),
    key("sandbox.kubernetes.storage", Size, "The claim's size, or \"ephemeral\" for files that end with the pod"),
    key("sandbox.kubernetes.storage_class", Text, "The claim's class"),
    key("sandbox.kubernetes.resources", Defined("resources"), "The pod's requests and limits"),
    key("sandbox.kubernetes.node_selector", Table, "As in a pod"),
    key("sandbox.kubernetes.tolerations", List(&Defined("toleration")), "As in a pod"),
    key("sandbox.kubernetes.service_account", Text, "The pod's service account"),
    key("sandbox.kubernetes.runtime_class", Text, "The pod's runtime class"),
    key("sandbox.kubernetes.pull_policy", Choice("IfNotPresent Always Never"), "When images are pulled"),
    key("sandbox.kubernetes.pull_secrets", List(&Text), "The names of secrets for pulling images"),
    key("sandbox.kubernetes.init_image", Text, "Any image with sh, head, timeout and wc"),
    key("sandbox.kubernetes.schedule_timeout", Time, "How long a pod may be unschedulable"),

    key("sandbox.gateway_port", Count(3000, 9999), "Where the gateway listens in a hosted sandbox; not 8080"),
    key("sandbox.e2b.api_key", Text, "In place of E2B_API_KEY"),
    key("sandbox.e2b.api_url", Text, "In place of E2B_API_URL"),
    key("sandbox.e2b.timeout", Time, LIFETIME),
    key("sandbox.e2b.workdir", Text, WORKDIR),
    key("sandbox.e2b.os_user", Text, OS_USER),
    key("sandbox.e2b.sandbox_metadata", Table, METADATA),
    key("sandbox.e2b.allow_out", List(&Text), ALLOW_OUT),
    key("sandbox.e2b.deny_out", List(&Text), "Addresses and CIDR blocks kept from an open network"),
    key("sandbox.e2b.domain", Text, "In place of E2B_DOMAIN"),
    key("sandbox.e2b.sandbox_url", Text, "One address for all sandboxes, in place of a host name for each"),
    key("sandbox.e2b.template", Text, "The template to start from"),
    key("sandbox.daytona.api", Choice("v0 v2"), "The API that makes the sandboxes of new workspaces"),
    key("sandbox.daytona.api_key", Text, "In place of DAYTONA_API_KEY"),
    key("sandbox.daytona.api_url", Text, "In place of DAYTONA_V2_API_URL, or on v0 of DAYTONA_API_URL"),
    key("sandbox.daytona.timeout", Time, LIFETIME),
    key("sandbox.daytona.workdir", Text, WORKDIR),
    key("sandbox.daytona.os_user", Text, OS_USER),
    key("sandbox.daytona.sandbox_metadata", Table, METADATA),
    key("sandbox.daytona.allow_out", List(&Text), ALLOW_OUT),
    key("sandbox.daytona.target", Text, "The region"),
    key("sandbox.daytona.snapshot", Text, "The snapshot to start from, on v0"),
    key("sandbox.daytona.disk", Size, "The sandbox's disk"),
    key("sandbox.opensandbox.api_key", Text, "In place of OPEN_SANDBOX_API_KEY"),
    key("sandbox.opensandbox.api_url", Text, "The server's URL"),
    key("sandbox.opensandbox.timeout", Time, "The lifetime of a sandbox, only where the server demands one"),
    key("sandbox.opensandbox.workdir", Text, WORKDIR),
    key("sandbox.opensandbox.os_user", Text, OS_USER),
    key("sandbox.opensandbox.sandbox_metadata", Table, METADATA),
    key("sandbox.opensandbox.allow_out", List(&Text), ALLOW_OUT),
    key("sandbox.opensandbox.deny_out", List(&Text), "Domains that are kept out, whatever `allow_out` names"),
    key("sandbox.opensandbox.domain", Text, "A host and port for plain HTTP, or a URL"),
    key("sandbox.opensandbox.use_server_proxy", Switch, "Whether sandboxes are always or never reached through the server"),
    key("sandbox.opensandbox.secure_access", Switch, "Whether a Kubernetes ingress demands a token"),
    key("sandbox.opensandbox.volumes", List(&Defined("volume")), "Volumes to mount"),

    key("history.enabled", Switch, "Whether each call that changes files leaves a checkpoint"),
    key("history.keep_arguments", Switch, "Whether the timeline and checkpoints keep calls' arguments and output"),
    key("history.max_size", Size, "For the whole state directory; past it the oldest automatic checkpoints go"),
    key("history.max_file_size", Size, "Automatic checkpoints leave out larger files"),

    key("pool.size", Count(0, 1000), "Ready sandboxes for new workspaces"),
    key("pool.max_awake", Count(1, 100_000), "The most sandboxes of one process"),
    key("pool.max_awake_per_owner", Count(1, 100_000), "The most of those for one owner; by default seven eighths"),
    key("pool.max_queued", Count(1, 100_000), "The most wakes that wait for a place"),
    key("pool.max_workspaces", Count(1, 100_000_000), "The most workspaces, asleep or awake"),

    key("http.allowed_hosts", List(&Text), "Names by which the server may be reached"),
    key("http.allowed_origins", List(&Text), "Web sites whose pages may call it"),
    key("http.create_on_use", Switch, "Whether any request makes the workspace that it names, and not only a PUT"),
    key("http.shutdown_timeout", Time, "How long running calls get to finish after SIGTERM"),
    key("http.links_address", Text, "Where links are served, as IP:PORT; by default a free port beside the server's"),
    key("http.links_url", Text, "Where browsers reach that, as in https://*.example.net; the * is each link's name"),
    key("http.max_connections", Count(1, 1_000_000), "The most connections"),
    key("http.max_sessions", Count(1, 1_000_000), "The most MCP sessions"),
    key("http.session_timeout", Time, "When a session without a call or a stream is ended"),
    key("http.read_timeout", Time, "The limit for a request's headers, and for each pause in its body"),

    key("cluster.database_url", Text, "The PostgreSQL database that all replicas share, as postgres://USER@HOST/NAME"),
    key("cluster.storage_url", Text, "Where they keep files, as s3://BUCKET/PREFIX or file:///FOLDER"),
    key("cluster.advertise_url", Text, "Where the others reach this replica; by default the address of --http"),
    key("cluster.secret_key", Text, "Encrypts workspaces' variables, secrets and servers in the database"),

    key("workbench.projects_dir", Path, "Where projects lie; setting it turns the workbench on"),
    key("workbench.backend", Choice("auto bubblewrap local"), "What fences a run"),
    key("workbench.network", NETWORK, "The network of runs and tools"),
    key("workbench.install_network", NETWORK, "The network of uv and npm"),
    key("workbench.install_hosts", List(&Text), "The hosts that uv and npm reach without a network"),
    key("workbench.install_scripts", Switch, "Whether packages may run code while they are installed"),
    key("workbench.runtimes", List(&RUNTIME), "What an entry may be run with"),
    key("workbench.timeout", Time, "The limit for a run"),
    key("workbench.install_timeout", Time, "The limit for an installation"),
    key("workbench.memory", Size, "A run's memory, or \"unlimited\""),
    key("workbench.max_output", Size, "What is kept of each of a run's streams"),
    key("workbench.quota", Size, "The limit for each project, dependencies included"),
    key("workbench.max_projects", Count(1, 100_000), "The most projects of each owner"),
    key("workbench.max_tool_size", Size, "The limit for each tool's snapshot"),
    key("workbench.max_running", Count(1, 100_000), "The most runs at once on one state directory"),
    key("workbench.keep_runs", Count(1, 100_000), "How many runs are kept for each owner"),
    key("workbench.devices", List(&Path), "Character devices, or folders in /dev, for runs and tools"),
    key("workbench.read_only", List(&Path), "In place of sandbox.read_only"),
    key("workbench.env", Table, "In place of sandbox.env"),
    key("workbench.install_env", Table, "More variables, for installers alone"),
    key("workbench.approval", Switch, "Whether a tool waits for the operator"),

    key("companion.require_approval", Switch, "Whether every plan and mission needs approval"),
    key("companion.min_interval", Time, "The shortest interval of a schedule"),
    key("companion.max_failures", Count(1, 1000), "A schedule pauses after this many of its runs fail in a row"),
    key("companion.public_url", Text, "Where browsers reach serve --http, for screens' links"),
];

const LIFETIME: &str = "How long the vendor lets a sandbox live after its last renewal";
const WORKDIR: &str = "The workdir in the sandbox";
const OS_USER: &str = "The user in the sandbox";
const METADATA: &str = "More labels";
const ALLOW_OUT: &str = "Addresses, CIDR blocks and domains that the vendor lets through a closed network";
