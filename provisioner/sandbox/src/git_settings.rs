//! Gives git in the sandbox the user's name, e-mail address and global ignore file, and none of the other settings.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use napbox_base::blocking;
use napbox_config::SandboxConfig;
use napbox_shared::protocol::Settings;
use tokio::process::Command;

const KEYS: &str = r"^(user\.name|user\.email|core\.excludesfile)$";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IGNORE_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct GitSettings {
    name: Option<String>,
    email: Option<String>,
    ignore_patterns: Option<String>,
}

impl GitSettings {
    /// Empty for a sandbox that has none of the user's folders, such as a chat's.
    pub async fn of_the_user(options: &SandboxConfig) -> Self {
        let Some(folder) = options.project.as_ref().or(options.writable_folders().next()) else {
            return Self::default();
        };
        let mut values = global_values(options, folder).await.unwrap_or_default();
        let named = values.remove("core.excludesfile").map(|path| match (path.strip_prefix("~/"), env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => path.into(),
        });
        let ignore_file = named.or_else(|| Some(settings_folder()?.join("ignore"))).filter(|path| path.is_absolute());
        // The sandbox could make one in its own folders a link to any file.
        let ignore_file = ignore_file.filter(|path| !options.can_change(path) && path.is_file());
        let ignore_patterns = match ignore_file {
            Some(path) => blocking(move || read_start(&path)).await.ok(),
            None => None,
        };
        Self { name: values.remove("user.name"), email: values.remove("user.email"), ignore_patterns }
    }

    /// They become the system's configuration, which a repository's own and `git config --global` override.
    pub fn add_to(self, settings: &mut Settings) {
        let Settings { env, scratch_dir, scratch_files, keeps_image_env, .. } = settings;
        let ignore_file = self.ignore_patterns.as_ref().map(|_| format!("{scratch_dir}/gitignore"));
        let values =
            [("user", "name", self.name), ("user", "email", self.email), ("core", "excludesFile", ignore_file)];
        let line = |(section, name, value): (&str, &str, Option<String>)| {
            let quoted = value?.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            Some(format!("[{section}]\n\t{name} = \"{quoted}\"\n"))
        };
        let text: String = values.into_iter().filter_map(line).collect();
        if text.is_empty() {
            return;
        }
        let of_the_image = if *keeps_image_env { "[include]\n\tpath = /etc/gitconfig\n" } else { "" };
        scratch_files.insert("gitconfig".into(), format!("{of_the_image}{text}"));
        scratch_files.extend(self.ignore_patterns.map(|patterns| ("gitignore".into(), patterns)));
        env.entry("GIT_CONFIG_SYSTEM".into()).or_insert_with(|| format!("{scratch_dir}/gitconfig"));
        env.remove("GIT_CONFIG_NOSYSTEM");
    }
}

/// git itself is asked, since conditional includes choose the address by the repository's path, branch or remote.
async fn global_values(options: &SandboxConfig, folder: &Path) -> Option<BTreeMap<String, String>> {
    let in_home = env::home_dir().map(|home| home.join(".gitconfig"));
    let files =
        [env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from), in_home, settings_folder().map(|it| it.join("config"))];
    files.iter().flatten().find(|file| file.exists())?;
    let mut git = Command::new(options.find_host_program("git")?);
    git.args(["config", "--null", "--show-scope", "--get-regexp", KEYS]).current_dir(folder);
    let output = git.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, output).await.ok()?.ok()?.stdout;
    let fields: Vec<_> = str::from_utf8(&output).ok()?.split('\0').collect();
    // A repository's own setting could name any file of the host.
    let own = fields.chunks_exact(2).filter(|pair| matches!(pair[0], "global" | "system"));
    Some(own.filter_map(|pair| pair[1].split_once('\n')).map(|(key, value)| (key.into(), value.into())).collect())
}

fn settings_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    Some(named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("git"))
}

fn read_start(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
