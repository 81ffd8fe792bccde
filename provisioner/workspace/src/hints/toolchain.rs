//! Finds the folders that a program on the host's `PATH` needs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use napbox_base::host_path;
use napbox_sandbox::backend::View;
use napbox_shared::{is_program, resolve};

/// Version managers and installers whose programs need the whole of such a folder.
#[rustfmt::skip]
const MANAGERS: &[&str] = &[
    ".nvm", ".pyenv", ".rbenv", ".nodenv", ".goenv", ".asdf", ".volta", ".sdkman", ".linuxbrew", ".local/share/fnm",
    ".local/share/mise", ".local/share/pipx/venvs", ".local/share/uv/tools", ".local/share/uv/python", "nix/store",
];

/// The folders that `view` lacks in order to run `program`; `None` if the host has no such program.
pub fn hidden_folders(program: &str, view: &View) -> Option<Vec<PathBuf>> {
    // Only the PATH is searched, so that forged output cannot probe the host's other files.
    let name = Path::new(program).file_name()?;
    let on_path = host_path().into_iter().map(|folder| folder.join(name));
    let mut candidates = on_path.filter(|path| !program.contains('/') || path == Path::new(program));
    let found = candidates.find(|path| is_program(path))?;

    let real = resolve(&found).real;
    let interpreter = interpreter_of(&real);
    let real_interpreter = interpreter.as_ref().map(|path| resolve(path).real);
    // The sandbox may have planted the program, as in a venv. Then suggest only version managers' folders.
    let is_writable = |path: &PathBuf| resolve(path).route().any(|step| view.writable_grant_of(step).is_some());
    let may_be_planted = is_writable(&found) || interpreter.as_ref().is_some_and(is_writable);
    let is_trusted = |folder: &PathBuf| !may_be_planted || is_version_manager_folder(folder);
    let files = [found.clone(), real].into_iter().chain(interpreter).chain(real_interpreter);
    let mut needed: Vec<PathBuf> = Vec::new();
    for folder in files.filter_map(|file| toolchain_of(&file)).chain(rustup_home(&found)).filter(is_trusted) {
        if !view.shows(&resolve(&folder).real) && !needed.iter().any(|known| folder.starts_with(known)) {
            needed.retain(|known| !known.starts_with(&folder));
            needed.push(folder);
        }
    }
    Some(needed)
}

pub fn hint(program: &str, view: &View) -> Option<String> {
    let name = Path::new(program).file_name()?;
    let needed = hidden_folders(program, view)?;
    let shown: Vec<&str> = needed.iter().filter_map(|folder| folder.to_str()).collect();
    if shown.is_empty() {
        return None;
    }
    let quoted = |text: &&str| serde_json::Value::from(*text).to_string();
    let list = shown.iter().map(quoted).collect::<Vec<_>>().join(", ");
    let flags = shown.iter().filter_map(|folder| Some(format!("--read-only {}", shlex::try_quote(folder).ok()?)));
    Some(format!(
        "Hint: `{}` is installed on the host but hidden from the sandbox. To show it, the user can add to \
         `read_only = [{list}]` under [sandbox] in napbox's configuration, which holds from the next wake, or \
         pass `{}` and restart napbox.",
        name.display(),
        flags.collect::<Vec<_>>().join(" ")
    ))
}

/// The smallest folder that is likely to hold all that `program` needs. Never the home, which holds secrets.
fn toolchain_of(program: &Path) -> Option<PathBuf> {
    let folder = program.parent()?;
    let holds_home = |folder: &Path| std::env::home_dir().is_some_and(|home| home.starts_with(folder));
    let managed = folder.ancestors().find(|above| is_version_manager_folder(above));
    let prefix = folder.parent().filter(|prefix| {
        folder.ends_with("bin") && prefix.join("lib").is_dir() && !prefix.ends_with(".local") && !holds_home(prefix)
    });
    managed
        .or(npm_package_of(program))
        .or(prefix)
        .or(Some(folder))
        .filter(|folder| !holds_home(folder))
        .map(Path::to_owned)
}

/// A Node program needs its whole package, and the `node_modules` around that unless it was installed globally.
fn npm_package_of(program: &Path) -> Option<&Path> {
    let folders = || program.ancestors().skip(1);
    let Some(modules) = folders().filter(|folder| folder.ends_with("node_modules")).last() else {
        // As after `npm link`.
        program.extension().filter(|extension| ["js", "mjs", "cjs"].iter().any(|known| extension == known))?;
        return folders().take(3).find(|folder| !folder.ends_with("dist") && folder.join("package.json").is_file());
    };
    let is_package = |folder: &&Path| folder.starts_with(modules) && folder.join("package.json").is_file();
    folders().filter(is_package).last().filter(|_| modules.ends_with("lib/node_modules")).or(Some(modules))
}

fn is_version_manager_folder(folder: &Path) -> bool {
    MANAGERS.iter().any(|name| folder.ends_with(name))
}

/// The programs in `~/.cargo/bin` are rustup proxies for the toolchains in `~/.rustup`.
fn rustup_home(program: &Path) -> Option<PathBuf> {
    let cargo_home = program.parent().filter(|folder| folder.ends_with(".cargo/bin"))?.parent()?;
    Some(cargo_home.with_file_name(".rustup")).filter(|folder| folder.is_dir())
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    Some(PathBuf::from(line.split_whitespace().next()?)).filter(|path| path.is_absolute() && is_program(path))
}
