//! Which of this host's files a sandbox on this host sees.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use napbox_config::Network;
pub use napbox_shared::{Resolved, Symlink, resolve};

use super::Spec;

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// What programs need of /etc. The rest stays hidden, since it holds keys and package registries' passwords.
#[rustfmt::skip]
const ETC: &[&str] = &[
    // The system.
    "alternatives", "ld.so.cache", "ld-musl-x86_64.path", "ld-musl-aarch64.path", "localtime", "locale.alias",
    "os-release", "protocols", "services", "mime.types", "ssl/openssl.cnf", "pki/tls/openssl.cnf", "crypto-policies",
    // Documents and media.
    "fonts", "libreoffice", "texmf", "ghostscript", "papersize", "groff", "manpath.config", "man_db.conf", "X11/rgb.txt",
    "matplotlibrc",
    // Browsers, without their policies, which may hold tokens.
    "chromium.d", "chromium/master_preferences", "firefox-esr",
    // Languages.
    "R", "maven/m2.conf", "maven/logging", "java",
];
/// Families of names in /etc that carry a version.
const ETC_PREFIXES: &[&str] = &["java-", "ImageMagick-"];
/// What their packages generate, to which links in /usr lead.
const VAR: &[&str] = &["/var/lib/texmf", "/var/lib/ghostscript", "/var/lib/libreoffice", "/var/spool/libreoffice"];
/// What only a sandbox with an open network needs.
pub const RESOLVER_FILES: &[&str] = &["/etc/resolv.conf", "/etc/gai.conf"];
/// Any sandbox may be allowed a host while it runs.
#[rustfmt::skip]
pub const AUTHORITY_FILES: &[&str] = &[
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/ca-certificates/extracted",
    "/etc/pki/ca-trust/extracted", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/java",
];

pub struct View {
    pub grants: Vec<Grant>,
    /// The symlinks on the way to what appears at its host path.
    pub links: Vec<Symlink>,
    /// The real path of the state directory.
    pub state_dir: PathBuf,
    /// The real paths of `hide`.
    pub hidden: Vec<PathBuf>,
}

/// A host file or folder that the sandbox sees.
pub struct Grant {
    /// Its real path.
    pub source: PathBuf,
    pub origin: Origin,
    pub writable: bool,
}

#[derive(PartialEq, Eq)]
pub enum Origin {
    System,
    ReadOnly,
    Project,
    Writable,
    /// It appears under this name in the workdir. The others appear at their host paths.
    Mount(String),
}

impl View {
    /// For a sandbox that runs this host's own system.
    pub fn new(spec: &Spec) -> Result<Self> {
        Self::with_system(spec, system_paths(spec.options.network == Network::Open))
    }

    /// For a sandbox whose system is an image's.
    pub fn without_system(spec: &Spec) -> Result<Self> {
        Self::with_system(spec, [].into_iter())
    }

    fn with_system(spec: &Spec, system: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let options = &spec.options;
        let state_dir = resolve(&spec.state_dir);
        let hidden = options.hide.iter().map(|path| resolve(path).real).collect();
        let mut view = Self { grants: Vec::new(), links: Vec::new(), state_dir: state_dir.real.clone(), hidden };
        for path in system {
            let resolved = resolve(&path);
            view.links.extend(resolved.links);
            if !view.shows(&resolved.real) {
                view.grants.push(Grant { source: resolved.real, origin: Origin::System, writable: false });
            }
        }

        let project = options.project_as_named.iter().map(|path| (path, Origin::Project, true));
        let writable = options.writable_as_named.iter().map(|path| (path, Origin::Writable, true));
        let read_only = options.read_only.iter().map(|path| (path, Origin::ReadOnly, false));
        let mounts = options.mounts.iter();
        let mounts = mounts.map(|mount| (&mount.as_named, Origin::Mount(mount.name.clone()), mount.writable));
        let mut routes = vec![(&spec.state_dir, state_dir)];
        for (path, origin, writable) in project.chain(writable).chain(read_only).chain(mounts) {
            let resolved = resolve(path);
            let setting = origin.setting();
            if let Err(error) = fs::metadata(path) {
                bail!(
                    "cannot use {}, which `{setting}` names: {error}; create it or change the setting",
                    path.display()
                );
            }
            ensure!(
                resolved.real.parent().is_some() && resolved.real != view.state_dir,
                "`{setting}` cannot be {}, since the sandbox must not see all of that; name the folders that it needs",
                path.display()
            );
            if origin == Origin::ReadOnly
                && let Some(same) = view.grants.iter().find(|grant| grant.writable && grant.source == resolved.real)
            {
                let other =
                    if same.origin == Origin::Project { "the `project`, which is writable," } else { "in `writable`" };
                bail!("{} is both {other} and in `read_only`; take it out of one", path.display());
            }
            if !matches!(origin, Origin::Mount(_)) {
                view.links.extend(resolved.links.iter().cloned());
            }
            view.grants.push(Grant { source: resolved.real.clone(), origin, writable });
            routes.push((path, resolved));
        }
        routes.extend(options.hide.iter().map(|path| (path, resolve(path))));
        for (path, resolved) in routes {
            view.refuse_planted_link(path, &resolved)?;
        }
        Ok(view)
    }

    /// Where the sandbox's temporary files go. If the project is /tmp itself, they must not litter it.
    pub fn temporary_folder(&self) -> &'static str {
        if self.shows("/tmp".as_ref()) { "/.napbox/tmp" } else { "/tmp" }
    }

    /// Whether the real path `path` appears in the sandbox at that same path.
    pub fn shows(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| !matches!(grant.origin, Origin::Mount(_)) && path.starts_with(&grant.source))
    }

    /// The writable grant that holds the real path `path`.
    pub fn writable_grant_of(&self, path: &Path) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.writable && path.starts_with(&grant.source))
    }

    /// An earlier sandbox could have made such a link in order to be given its target.
    fn refuse_planted_link(&self, path: &Path, resolved: &Resolved) -> Result<()> {
        let writable = resolved.links.iter().find(|link| self.writable_grant_of(&link.location).is_some());
        let Some(link) = writable else { return Ok(()) };
        bail!(
            "{} leads through the symlink {}, which the sandbox can change; if {} is what you mean, name that instead",
            path.display(),
            link.location.display(),
            resolved.real.display()
        )
    }
}

impl Origin {
    /// The key under [sandbox] that it comes from.
    pub fn setting(&self) -> &'static str {
        match self {
            Self::System | Self::ReadOnly => "read_only",
            Self::Project => "project",
            Self::Writable => "writable",
            Self::Mount(_) => "mounts",
        }
    }
}

fn system_paths(has_network: bool) -> impl Iterator<Item = PathBuf> {
    let for_network = if has_network { RESOLVER_FILES } else { &[] };
    let named = ETC.iter().map(|name| Path::new("/etc").join(name));
    let versioned = fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
        let name = entry.file_name();
        ETC_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    let paths = SYSTEM
        .iter()
        .chain(VAR)
        .chain(AUTHORITY_FILES)
        .chain(for_network)
        .map(PathBuf::from)
        .chain(named)
        .chain(versioned.map(|entry| entry.path()));
    paths.filter(|path| path.exists())
}
