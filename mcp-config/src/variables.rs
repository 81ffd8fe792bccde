//! Fills in `${NAME}` in each tool's spelling, and `~`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use crate::document::{Field, Invalid};
use crate::spelling::{Spelling, is_of_a_client};
use crate::{Location, is_secret_name, secrets};

/// How deep `${A:-${B:-…}}` may go.
const MAX_NESTING: usize = 8;

/// Everything outside a file that affects its meaning.
#[derive(Clone)]
pub struct Surroundings {
    pub environment: BTreeMap<String, String>,
    pub home: Option<PathBuf>,
    /// Where relative paths start outside a file.
    pub current_dir: PathBuf,
    /// The project for files that belong to no project.
    pub project: PathBuf,
    /// The real paths of the folders that a sandbox can write. No server on the host starts in one unless it says so.
    pub writable: Vec<PathBuf>,
    /// Where every server runs, whatever its entry says.
    pub fixed_location: Option<Location>,
}

impl Surroundings {
    /// This process's, with its current directory as the project.
    pub fn of_this_process() -> Result<Self, Invalid> {
        let current_dir = env::current_dir().map_err(|error| {
            Invalid(format!("the current directory cannot be used: {error}; start from a folder that exists"))
        })?;
        let environment =
            env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Ok(Self {
            environment: environment.collect(),
            home: env::home_dir().filter(|home| home.is_absolute()),
            project: current_dir.clone(),
            current_dir,
            writable: Vec::new(),
            fixed_location: None,
        })
    }

    /// A variable that is set to something.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

#[derive(Clone)]
pub struct Variables<'a> {
    pub(crate) surroundings: &'a Surroundings,
    /// `${workspaceFolder}`, where relative paths start.
    pub(crate) folder: PathBuf,
    /// The default of each of VS Code's `inputs` that has one.
    pub(crate) inputs: BTreeMap<&'a str, &'a str>,
    pub(crate) expansion: Expansion,
    pub(crate) spelling: Spelling,
    /// Whether `${secret:NAME}` may stand here.
    pub(crate) takes_secrets: bool,
    /// If set, the host's variables stay as they are written, and their names are collected here.
    pub(crate) named: Option<&'a RefCell<BTreeSet<String>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expansion {
    /// `${NAME}` is ordinary text.
    Off,
    On,
    /// A secret variable expands to its name, for a fingerprint.
    WithoutSecrets,
    /// As `Off`, for an agent's text, which must reveal nothing about the host.
    Untrusted,
}

impl<'a> Variables<'a> {
    /// For a file whose relative paths start at `folder`.
    pub fn new(surroundings: &'a Surroundings, folder: &Path) -> Self {
        let folder = folder.to_owned();
        let inputs = BTreeMap::new();
        Self {
            surroundings,
            folder,
            inputs,
            expansion: Expansion::On,
            spelling: Spelling::Braces,
            takes_secrets: false,
            named: None,
        }
    }

    /// The same, with `${NAME}` left as it is.
    pub fn literal(self) -> Self {
        Self { expansion: Expansion::Off, ..self }
    }

    /// The host's variables that `text` would read.
    pub fn names_in(&self, text: &str) -> BTreeSet<String> {
        let named = RefCell::default();
        Variables { named: Some(&named), takes_secrets: true, ..self.clone() }.substitute(text, 0).ok();
        named.into_inner()
    }

    pub fn text(&self, field: &Field) -> Result<String, Invalid> {
        self.expand(field, field.word()?)
    }

    /// As [`text`](Self::text), where `${secret:NAME}` may stand too.
    pub fn secret_text(&self, field: &Field) -> Result<secrets::Secret, Invalid> {
        Variables { takes_secrets: true, ..self.clone() }.text(field).map(secrets::Secret)
    }

    /// An absolute path, from `text` that was found in `field`.
    pub fn path(&self, field: &Field, text: &str) -> Result<PathBuf, Invalid> {
        self.starting_at(&self.folder, field, text)
    }

    /// The same for a path that starts at `folder` if it is relative.
    pub fn starting_at(&self, folder: &Path, field: &Field, text: &str) -> Result<PathBuf, Invalid> {
        let path = self.expand_with_home(field, text)?;
        if path.trim().is_empty() {
            return Err(field.invalid("is empty; give a path"));
        }
        Ok(folder.join(path).components().collect())
    }

    pub fn environment(&self, table: &Field) -> Result<BTreeMap<String, String>, Invalid> {
        let members = table.members()?.into_iter().map(|(name, value)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(table.invalid("has a name that is empty or holds `=`; give each name and its value apart"));
            }
            Ok((name.to_owned(), self.text(&value)?))
        });
        members.collect()
    }

    pub(crate) fn expand_with_home(&self, field: &Field, text: &str) -> Result<String, Invalid> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok(self.home().map_err(|cause| field.invalid(cause))? + &self.expand(field, rest)?),
            None => self.expand(field, text),
        }
    }

    /// `text`, which was found in `field`, with its variables filled in.
    pub fn expand(&self, field: &Field, text: &str) -> Result<String, Invalid> {
        match self.expansion {
            Expansion::Untrusted if text.contains("${secret:") => {
                Err(field.invalid("refers to a secret, which an agent's server cannot; ask the operator to add it"))
            }
            Expansion::Off | Expansion::Untrusted => Ok(text.to_owned()),
            Expansion::On | Expansion::WithoutSecrets => {
                self.substitute(&self.spelling.with_braces(text), 0).map_err(|cause| field.invalid(cause))
            }
        }
    }

    fn substitute(&self, mut text: &str, depth: usize) -> Result<String, String> {
        if depth > MAX_NESTING {
            return Err(format!("nests more than {MAX_NESTING} defaults; use fewer"));
        }
        let mut result = String::new();
        while let Some((before, after)) = text.split_once("${") {
            result += before;
            if before.ends_with('$') {
                result.push('{');
                text = after;
                continue;
            }
            let Some(end) = closing_brace(after) else { return Ok(result + "${" + after) };
            match self.resolve(&after[..end], depth)? {
                Some(value) => result += &value,
                None => result += &text[before.len()..][..end + 3],
            }
            text = &after[end + 1..];
        }
        Ok(result + text)
    }

    /// `None` for what is no variable of ours, such as a shell's `${1}` or `${file%.txt}`.
    fn resolve(&self, reference: &str, depth: usize) -> Result<Option<String>, String> {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, rest)| (name, Some(rest)));
        let value = match name.split_once(':').unwrap_or(("", name)) {
            ("", "workspaceFolder" | "workspaceRoot") | ("workspaceFolder", _) => Ok(self.folder.display().to_string()),
            ("", "workspaceFolderBasename") => Ok(self.folder.file_name().unwrap_or_default().display().to_string()),
            ("", "cwd") => Ok(self.surroundings.current_dir.display().to_string()),
            ("", "userHome") => self.home(),
            ("", "pathSeparator" | "/") => Ok("/".to_owned()),
            // Claude Code sets these itself, for the project or the plugin that holds the file.
            ("", name @ ("CLAUDE_PROJECT_DIR" | "CLAUDE_PLUGIN_ROOT")) => {
                let set = self.named.is_none().then(|| self.variable(name).ok()).flatten();
                Ok(set.unwrap_or_else(|| self.folder.display().to_string()))
            }
            ("" | "env", name) if is_variable_name(name) => self.variable(name),
            ("env", name) => Err(format!("needs the variable {name:?}, whose name is not valid; rename it")),
            ("input", id) => self.input(id),
            ("secret", name) => return self.secret(name, default).map(Some),
            (kind, _) if is_of_a_client(name) => {
                let form = if kind.is_empty() { format!("{name:.80}") } else { format!("{kind}:…") };
                Err(format!("uses ${{{form}}}, which napbox cannot fill in; use an environment variable"))
            }
            _ => return Ok(None),
        };
        match default {
            // Either may end up being used, so both are shown.
            Some(default) if self.named.is_some() => {
                let first = value.unwrap_or_default();
                let first = first.strip_prefix("${").and_then(|name| name.strip_suffix('}')).unwrap_or(&first);
                self.substitute(default, depth + 1).map(|default| format!("${{{first}:-{default}}}"))
            }
            Some(default) if !value.as_ref().is_ok_and(|value| !value.is_empty()) => {
                self.substitute(default, depth + 1)
            }
            _ => value,
        }
        .map(Some)
    }

    /// The error reads as a continuation of a field's name.
    pub(crate) fn variable(&self, name: &str) -> Result<String, String> {
        // `~` says as much as HOME.
        if let Some(named) = self.named.filter(|_| name != "HOME") {
            named.borrow_mut().insert(name.to_owned());
            return Ok(format!("${{{name}}}"));
        }
        match self.surroundings.environment.get(name) {
            Some(_) if self.expansion == Expansion::WithoutSecrets && is_secret_name(name) => Ok(name.to_owned()),
            Some(value) => Ok(value.clone()),
            None => Err(format!("needs the variable {name}, which is not set; set it in napbox's environment")),
        }
    }

    fn secret(&self, name: &str, default: Option<&str>) -> Result<String, String> {
        if !self.takes_secrets {
            Err("uses ${secret:…}, which only a credential and a server's args, env, url and headers can; use a variable".into())
        } else if default.is_some() {
            Err("gives a secret a default, which it cannot have; remove that".into())
        } else if !secrets::is_valid_secret_name(name) {
            Err("needs a secret whose name is not valid; use 1 to 128 letters, digits and `_-.`".into())
        } else {
            Ok(secrets::reference(name))
        }
    }

    /// VS Code would ask the user, which a server on stdio cannot.
    fn input(&self, id: &str) -> Result<String, String> {
        let name = format!("NAPBOX_INPUT_{}", id.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"));
        let name = name.to_ascii_uppercase();
        if let Some(default) = self.inputs.get(id).filter(|_| self.named.is_some()) {
            return self.variable(&name).map(|_| format!("${{{name}:-{default}}}"));
        }
        self.variable(&name)
            .ok()
            .or_else(|| self.inputs.get(id).map(|default| (*default).to_owned()))
            .ok_or_else(|| format!("needs the input {id:?}, which napbox cannot ask for; set the variable {name}"))
    }

    fn home(&self) -> Result<String, String> {
        let home = self.surroundings.home.as_ref().ok_or("needs the home folder, which is unknown; set HOME")?;
        Ok(home.display().to_string())
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Where the brace that was just opened closes.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1_usize;
    text.bytes().position(|byte| {
        open = open + usize::from(byte == b'{') - usize::from(byte == b'}');
        open == 0
    })
}
