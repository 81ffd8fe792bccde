//! The allow-list of git settings that are known to start no program.

use std::path::{Component, Path, PathBuf};

use napbox_shared::{is_script, resolve};

use super::config::Setting;
use super::{STRATEGIES, is_dot_git, is_git_dir};
use crate::Policy;
use crate::names::scope_of;

/// By section, whatever their values and subsections.
#[rustfmt::skip]
const HARMLESS: &[(&str, &str)] = &[
    ("core", "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol \
        safecrlf quotepath sparsecheckout sparsecheckoutcone untrackedcache splitindex commitgraph multipackindex \
        compression abbrev commentchar whitespace longpaths preloadindex trustctime checkstat"),
    ("extensions", "objectformat refstorage worktreeconfig relativeworktrees"),
    ("user", "name email useconfigonly"),
    ("author", "name email"),
    ("committer", "name email"),
    ("remote", "fetch push tagopt prune prunetags mirror promisor partialclonefilter skipdefaultupdate skipfetchall \
        followremotehead gh-resolved"),
    ("submodule", "active branch ignore shallow recurse fetchrecursesubmodules fetchjobs"),
    ("init", "defaultbranch"),
    ("commit", "gpgsign verbose cleanup status"),
    ("tag", "gpgsign sort"),
    ("pull", "rebase ff"),
    ("push", "default autosetupremote followtags recursesubmodules"),
    ("fetch", "prune prunetags recursesubmodules writecommitgraph parallel"),
    ("merge", "conflictstyle ff log stat autostash renames renamelimit"),
    ("rebase", "autostash autosquash updaterefs stat"),
    ("rerere", "enabled autoupdate"),
    ("diff", "algorithm renames renamelimit colormoved mnemonicprefix noprefix context"),
    ("status", "showuntrackedfiles short branch submodulesummary"),
    ("log", "date decorate follow"),
    ("checkout", "workers"),
    ("index", "sparse version"),
    ("gc", "auto autodetach"),
    ("maintenance", "auto"),
    ("safe", "directory"),
    ("http", "postbuffer"),
    ("lfs", "repositoryformatversion locksverify access"),
    // The saved options of a cherry-pick or a revert.
    ("options", "no-commit edit allow-empty allow-empty-message keep-redundant-commits drop-redundant-commits signoff \
        record-origin allow-ff mainline strategy-option allow-rerere-auto default-msg-cleanup"),
];
/// For any other scheme, git starts a helper program of that name.
const SCHEMES: &[&str] = &["http", "https", "ssh", "git", "git+ssh", "ssh+git"];
/// The folders of a state directory that hold the sandboxes' own files.
const SANDBOX_FOLDERS: &[&str] = &["workspaces", "spares"];

/// Whether a sandbox may add, change or remove `setting` in a file of `git_dir`.
pub fn is_harmless(setting: &Setting, git_dir: &Path, policy: &Policy) -> bool {
    let value = setting.text();
    // git passes some of these on to its own commands, which would take them for options.
    let is_option = |text: &str| text.starts_with('-') && text.parse::<i32>().is_err();
    let is_plain_name = |name: &str| !is_option(name) && !name.contains(':');
    match setting.key() {
        (_, subsection, name) if subsection.is_some_and(is_option) || is_option(value) && name != "sort" => false,
        ("remote", Some(remote), _) if !is_plain_name(remote) => false,
        ("extensions", None, "partialclone") => is_plain_name(value) && !value.contains('/'),
        _ if names_remote(setting) => is_harmless_remote(value, git_dir, policy),
        ("branch", _, name) => name != "mergeoptions",
        ("color" | "advice", ..) => true,
        ("core", None, "worktree") => is_submodule_folder(value, git_dir, policy),
        ("core", None, "fsmonitor") => value == "false",
        ("core", None, "pager" | "editor") => matches!(value, "cat" | "true"),
        ("submodule", _, "update") => matches!(value, "checkout" | "rebase" | "merge" | "none"),
        ("options", None, "strategy") => STRATEGIES.contains(&value),
        (section, _, name) => {
            HARMLESS.iter().any(|(known, names)| *known == section && names.split(' ').any(|known| known == name))
        }
    }
}

/// Whether its meaning depends on where its repository is.
pub fn is_location(setting: &Setting) -> bool {
    names_remote(setting) && local_path(setting.text()).is_some() || setting.key() == ("core", None, "worktree")
}

/// Where git expects the name of a remote, it takes an address too.
pub fn names_remote(setting: &Setting) -> bool {
    matches!(
        setting.key(),
        ("remote", _, "url" | "pushurl" | "pushdefault")
            | ("branch", _, "remote" | "pushremote")
            | ("submodule", _, "url")
            | ("checkout", _, "defaultremote")
    )
}

/// The folder that a remote's address names, if it is on this host.
pub fn local_path(address: &str) -> Option<&Path> {
    let is_remote = address.find(':').is_some_and(|colon| !address[..colon].contains('/'));
    address.strip_prefix("file://").or((!is_remote).then_some(address)).map(Path::new)
}

/// git also tries a remote's path with this ending.
pub fn with_git_ending(path: &Path) -> PathBuf {
    let mut path = path.components().collect::<PathBuf>().into_os_string();
    path.push(".git");
    path.into()
}

/// A push to a repository on this host runs that one's hooks.
fn is_harmless_remote(address: &str, git_dir: &Path, policy: &Policy) -> bool {
    if address.starts_with('~') || address.contains(|letter: char| letter.is_control() || letter == '\u{fffd}') {
        return false;
    }
    let Some(path) = local_path(address) else {
        let (before, after) = address.split_once(':').unwrap_or_default();
        return !after.starts_with(':') && (!after.starts_with("//") || SCHEMES.contains(&before));
    };
    if address.starts_with("file://") && (address.contains('%') || path.is_relative()) {
        return false;
    }
    // A relative path starts at whichever work tree is in use.
    let may_reach_state = path.is_relative() && path.iter().any(|name| SANDBOX_FOLDERS.iter().any(|own| name == *own));
    let path = git_dir.parent().filter(|_| is_dot_git(git_dir)).unwrap_or(git_dir).join(path);
    !may_reach_state && [with_git_ending(&path), path].iter().all(|path| follow_safely(path, policy).is_some())
}

/// A checkout writes to the work tree, so that must not be made of protected files.
fn is_submodule_folder(value: &str, git_dir: &Path, policy: &Policy) -> bool {
    let is_module = git_dir.components().any(|part| part == Component::Normal("modules".as_ref()));
    let Some(folder) = follow_safely(&git_dir.join(value), policy).filter(|_| is_module) else { return false };
    let Some(root) = policy.root_of(&folder).filter(|_| !policy.is_root(&folder)) else { return false };
    let mut inner = folder.ancestors().take_while(|above| *above != root);
    // An existing folder must be the submodule's own, or new.
    let is_own = folder.join(".git").is_file() || folder.read_dir().map_or(true, |mut names| names.next().is_none());
    is_own && !inner.any(|above| is_dot_git(above) || is_git_dir(above, None) || scope_of(above).is_some())
}

/// Resolves `path`. `None` if the sandbox can change a link on the way, or can write there unguarded.
pub fn follow_safely(path: &Path, policy: &Policy) -> Option<PathBuf> {
    let resolved = resolve(path);
    let is_changeable = resolved.links.iter().any(|link| policy.root_of(&link.location).is_some());
    let is_safe = !is_changeable && !resolved.route().any(|step| policy.is_unguarded(step));
    is_safe.then_some(resolved.real)
}

/// The files that a setting's command starts: a program that it names by its path, and scripts.
pub fn scripts_in(setting: &Setting) -> impl Iterator<Item = &str> {
    #[rustfmt::skip]
    const COMMANDS: &[&str] = &[
        "fsmonitor", "clean", "smudge", "process", "textconv", "command", "external", "driver", "cmd", "helper",
        "sshcommand", "askpass", "editor", "pager", "program",
    ];
    let is_command = COMMANDS.contains(&setting.name.as_str()) || setting.section == "alias";
    let words = setting.text().split(|letter: char| letter.is_whitespace() || "!;&|\"'()".contains(letter));
    let words = words.filter(move |word| is_command && !word.is_empty()).enumerate();
    let is_run = |(index, word): &(usize, &str)| *index == 0 && word.contains('/') || is_script(word.as_ref());
    words.filter(is_run).map(|(_, word)| word)
}
