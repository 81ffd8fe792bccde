//! Reads the part of an entry that says how to reach the server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use napbox_shared::mcp::{HttpEndpoint, HttpProtocol, Launch, Transport};
use napbox_shared::{is_script, resolve};

use super::{Dialect, Keys, optional};
use crate::document::{Field, Invalid};
use crate::endpoint::{check_headers, is_http_url};
use crate::secrets::holds_reference;
use crate::{Expansion, Location, Variables};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Stdio,
    Http,
    Sse,
}

const KINDS: &[(&str, Kind)] = &[
    ("stdio", Kind::Stdio),
    ("http", Kind::Http),
    ("sse", Kind::Sse),
    ("streamable-http", Kind::Http),
    ("streamable", Kind::Http),
    ("local", Kind::Stdio),
    ("remote", Kind::Http),
    ("stdio_mcp", Kind::Stdio),
    ("http_mcp", Kind::Http),
];

#[derive(Clone, Copy)]
pub struct TransportReader<'r> {
    pub entry: &'r Field<'r>,
    pub keys: &'r Keys<'r>,
    pub dialect: Dialect,
    pub location: Location,
    pub variables: &'r Variables<'r>,
    pub from_env_file: &'r BTreeMap<String, String>,
}

impl<'r> TransportReader<'r> {
    pub fn read_and_check(&self) -> Result<Transport, Invalid> {
        let transport = self.read()?;
        if let (Transport::Http { endpoint, .. }, Some(url)) = (&transport, &self.keys.url) {
            // What holds a secret is checked once that is filled in.
            if !holds_reference(&endpoint.url) && !is_http_url(&endpoint.url) {
                return Err(url.invalid("must be a URL that starts with http:// or https://"));
            }
            check_headers(endpoint).map_err(|fault| self.entry.invalid(fault))?;
        }
        Ok(transport)
    }

    pub fn read(&self) -> Result<Transport, Invalid> {
        let kind = optional(&self.keys.kind, |field| field.choice(KINDS))?;
        match (kind, &self.keys.command, &self.keys.url) {
            (Some(Kind::Stdio), Some(command), _) | (None, Some(command), None) => {
                Ok(Transport::Stdio(self.launch(command)?))
            }
            (Some(Kind::Http | Kind::Sse) | None, command, Some(url)) => Ok(Transport::Http {
                endpoint: self.endpoint(url, kind)?,
                launch: optional(command, |command| self.launch(command))?,
            }),
            (Some(Kind::Stdio), None, _) => Err(self.entry.invalid("has the type stdio, so it needs a `command`")),
            (Some(_), _, None) => Err(self.entry.invalid("has an HTTP type, so it needs a `url`")),
            (None, None, None) => Err(self.entry.invalid("needs a `command` to start or a `url` to dial")),
        }
    }

    fn launch(&self, field: &Field<'r>) -> Result<Launch, Invalid> {
        let mut words = self.words(field)?.into_iter();
        let program = words.next().map(|(_, word)| word).unwrap_or_default();
        let command = self.variables.expand_with_home(field, program.trim())?;
        if command.is_empty() {
            return Err(field.invalid("is empty; name the program to start"));
        }
        let args = words.map(|(field, word)| match self.dialect {
            Dialect::Napbox => self.variables.expand_with_home(&field, &word),
            _ => self.variables.expand(&field, &word),
        });
        let cwd = optional(&self.keys.cwd, |cwd| self.variables.expand_with_home(cwd, cwd.text()?))?;
        if holds_reference(&command) || cwd.as_deref().is_some_and(holds_reference) {
            return Err(self
                .entry
                .invalid("has a secret in its `command` or `cwd`; put it in args, env, url or headers"));
        }
        let mut launch = Launch {
            command,
            args: args.collect::<Result<_, _>>()?,
            env: self.environment()?,
            cwd: cwd.filter(|cwd| !cwd.is_empty()),
        };
        // In the sandbox a relative path starts where the shell does, which only the sandbox knows.
        if self.location == Location::Host {
            let absolute = |path: &Path| path.components().collect::<PathBuf>().display().to_string();
            let cwd = self.variables.folder.join(launch.cwd.as_deref().unwrap_or_default());
            if launch.command.contains('/') {
                launch.command = absolute(&cwd.join(&launch.command));
            }
            // `npx` and `python -m` would run what they find there before what is installed.
            let real = resolve(&cwd).real;
            if launch.cwd.is_none() && self.variables.surroundings.writable.iter().any(|it| real.starts_with(it)) {
                for argument in launch.args.iter_mut().filter(|argument| is_relative_path(argument, &cwd)) {
                    *argument = absolute(&cwd.join(&argument));
                }
                launch.cwd = Some("/".into());
            } else {
                launch.cwd = Some(absolute(&cwd));
            }
        }
        Ok(launch)
    }

    /// The program and its arguments, each with its field. They are split before variables are filled in, so that a
    /// value never becomes two arguments.
    fn words(&self, command: &Field<'r>) -> Result<Vec<(Field<'r>, String)>, Invalid> {
        let mut args = optional(&self.keys.args, words_of)?.unwrap_or_default();
        let mut words = if command.is_list() || args.is_empty() && self.is_command_line(command)? {
            words_of(command)?
        } else {
            vec![(command.clone(), command.text()?.to_owned())]
        };
        words.append(&mut args);
        // Files written on Windows start `npx` through its shell.
        if let [(_, shell), (_, flag), _, ..] = &words[..]
            && ["cmd", "cmd.exe"].contains(&shell.as_str())
            && flag.eq_ignore_ascii_case("/c")
        {
            words.drain(..2);
        }
        Ok(words)
    }

    /// Cursor takes `"command": "npx -y some-server"`; a path may hold a space too.
    fn is_command_line(&self, command: &Field) -> Result<bool, Invalid> {
        let text = command.text()?.trim();
        let exists =
            || Variables { named: None, ..self.variables.clone() }.path(command, text).is_ok_and(|it| it.exists());
        let is_path = || *self.keys.is_command_a_path.get_or_init(exists);
        Ok(text.contains(' ') && (self.variables.expansion == Expansion::Untrusted || !is_path()))
    }

    fn environment(&self) -> Result<BTreeMap<String, String>, Invalid> {
        let mut env = BTreeMap::new();
        // Codex passes on those that are set, and takes a name alone or in a table.
        for item in optional(&self.keys.env_vars, Field::items)?.unwrap_or_default() {
            let name = item.get("name").unwrap_or(item).text()?;
            env.extend(self.variables.variable(name).map(|value| (name.to_owned(), value)));
        }
        env.extend(self.from_env_file.clone());
        env.extend(optional(&self.keys.env, |table| self.variables.environment(table))?.unwrap_or_default());
        Ok(env)
    }

    fn endpoint(&self, url: &Field, kind: Option<Kind>) -> Result<HttpEndpoint, Invalid> {
        if let Some(helper) = &self.keys.headers_helper {
            return Err(helper.invalid("is not run by napbox; give `headers`, with ${VARIABLE} for a secret"));
        }
        if let Some(resource) = &self.keys.oauth_resource {
            return Err(resource
                .invalid("cannot be set, since napbox logs in for the resource that the server names; remove it"));
        }
        let mut headers = BTreeMap::new();
        let mut set = |name: &str, value: &str| {
            headers.retain(|other: &String, _| !other.eq_ignore_ascii_case(name.trim()));
            headers.insert(name.trim().to_owned(), value.trim().to_owned());
        };
        for (name, value) in optional(&self.keys.headers, Field::members)?.unwrap_or_default() {
            set(name, &self.variables.text(&value)?);
        }
        // Codex sends those that are set.
        for (name, variable) in optional(&self.keys.env_headers, Field::members)?.unwrap_or_default() {
            if let Ok(value) = self.variables.variable(variable.text()?) {
                set(name, &value);
            }
        }
        if let Some(field) = &self.keys.bearer_variable {
            let token = self.variables.variable(field.text()?).map_err(|cause| field.invalid(cause))?;
            set("Authorization", &format!("Bearer {token}"));
        }
        let url = self.variables.expand(url, url.text()?)?.trim().to_owned();
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let is_sse = kind == Some(Kind::Sse)
            || self.dialect == Dialect::AgentScope && (path.ends_with("/sse") || path.ends_with("/messages/"));
        Ok(HttpEndpoint { url, headers, protocol: if is_sse { HttpProtocol::Sse } else { HttpProtocol::Streamable } })
    }
}

/// A bare word may be a package's name, of which a sandbox must not be able to make a path by creating a file.
fn is_relative_path(argument: &str, folder: &Path) -> bool {
    let path = Path::new(argument);
    path.starts_with(".") || path.starts_with("..") || is_script(path) && folder.join(path).is_file()
}

/// The items of a list, or the words of a string as a shell would split it.
fn words_of<'a>(field: &Field<'a>) -> Result<Vec<(Field<'a>, String)>, Invalid> {
    let Ok(line) = field.text() else {
        return field.items()?.into_iter().map(|item| item.word().map(|word| (item, word.to_owned()))).collect();
    };
    let words = shlex::split(line).ok_or_else(|| field.invalid("has a quote that is not closed"))?;
    Ok(words.into_iter().map(|word| (field.clone(), word)).collect())
}
