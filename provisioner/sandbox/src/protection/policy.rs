//! What is protected in the sandbox that a spec describes.

use std::env;
use std::path::PathBuf;

use napbox_protect::Policy;
use napbox_shared::resolve;

use crate::backend::Spec;

/// What shells and sessions read in the home as they start. They count only where the sandbox can write the home.
#[rustfmt::skip]
const START_FILES: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".zshenv", ".zprofile",
    ".zshrc", ".zlogin", ".vimrc", ".ssh/config", ".ssh/rc", ".ssh/authorized_keys", ".config/fish/config.fish",
    ".config/fish/conf.d", ".config/autostart", ".config/systemd/user", ".config/Code/User/settings.json",
    ".config/Code/User/mcp.json",
];

pub fn policy_of(spec: &Spec, workspace: &str) -> Policy {
    let options = &spec.options;
    let real = |path: &PathBuf| resolve(path).real;
    let roots: Vec<_> = options.writable_folders().cloned().collect();
    let home = env::home_dir().filter(|home| home.is_absolute());
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home = |name: &str| home.as_ref().map(|home| home.join(name));
    let git_configs = [
        variable("GIT_CONFIG_SYSTEM").or(Some("/etc/gitconfig".into())),
        variable("XDG_CONFIG_HOME").or_else(|| in_home(".config")).map(|folder| folder.join("git/config")),
        variable("GIT_CONFIG_GLOBAL").or_else(|| in_home(".gitconfig")),
    ];
    let programs = spec.programs.iter().cloned().chain(START_FILES.iter().filter_map(|name| in_home(name)));
    let is_in_reach =
        |path: &PathBuf| resolve(path).route().any(|step| roots.iter().any(|root| step.starts_with(root)));
    Policy {
        workspace: workspace.into(),
        shown: options.project.iter().chain(&options.writable).cloned().collect(),
        // Not resolved, since the sandbox could point a link in them at a protected file.
        unprotected: options.unprotected.clone(),
        read_only: options.read_only.iter().map(real).collect(),
        hidden: options.hide.iter().map(real).collect(),
        programs: programs.filter(is_in_reach).collect(),
        kept: spec.config_file.iter().filter(|file| is_in_reach(file)).cloned().collect(),
        git_configs: git_configs.into_iter().flatten().collect(),
        home: home.as_ref().map(real),
        state_dirs: vec![real(&spec.state_dir)],
        roots,
    }
}
