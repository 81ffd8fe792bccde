//! One value from the file, a variable or a flag, and the types that it can be read as.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Error, Result};
use napbox_mcp_config::Variables;
use napbox_mcp_config::document::{Field, Node};
use napbox_shared::without_dots;

pub struct Setting<'a> {
    pub field: Field<'a>,
    pub variables: Variables<'a>,
}

impl<'a> Setting<'a> {
    /// `predicate` follows the setting's name in the message: "must be …".
    pub fn error(&self, predicate: impl std::fmt::Display) -> Error {
        self.field.invalid(predicate).into()
    }

    /// With `${VARIABLE}` filled in.
    pub fn text(&self) -> Result<String> {
        Ok(self.variables.text(&self.field)?)
    }

    /// Trimmed text, which must not be empty.
    pub fn word(&self) -> Result<String> {
        match self.text()?.trim() {
            "" => Err(self.error("is empty; remove it")),
            word => Ok(word.into()),
        }
    }

    /// Whether it is `word`, such as `never` in place of a length of time.
    pub fn is(&self, word: &str) -> bool {
        self.text().is_ok_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    pub fn flag(&self) -> Result<bool> {
        Ok(self.field.flag()?)
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        Ok(self.field.items()?.into_iter().map(|field| Self { field, variables: self.variables.clone() }).collect())
    }

    pub fn members(&self) -> Result<Vec<(&'a str, Self)>> {
        let members = self.field.members()?.into_iter();
        Ok(members.map(|(name, field)| (name, Self { field, variables: self.variables.clone() })).collect())
    }

    pub fn table(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.variables.environment(&self.field)?)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let Ok(text) = self.field.text() else { return Ok(self.field.choice(choices)?) };
        let text = self.variables.expand(&self.field, text)?;
        Ok(self.field.holding(&Node::text(text)).choice(choices)?)
    }

    pub fn count(&self, range: std::ops::RangeInclusive<usize>) -> Result<usize> {
        let number = self.text().ok().and_then(|text| text.trim().parse().ok());
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.error(format!("must be a whole number from {} to {}", range.start(), range.end())))
    }

    /// At least `least` bytes. A bare number is bytes.
    pub fn size(&self, least: u64) -> Result<u64> {
        let size = self.text().ok().and_then(|text| parse_size(&text)).filter(|size| *size >= least);
        size.ok_or_else(|| {
            self.error(format!("must be a size such as \"50KB\" or \"2GiB\", in bytes at least {least}"))
        })
    }

    /// A bare number is seconds.
    pub fn duration(&self) -> Result<Duration> {
        let text = if self.field.word().is_ok() { self.text()? } else { String::new() };
        let duration = self.field.holding(&Node::text(text)).duration(|_| Duration::from_secs(1))?;
        if duration.is_zero() {
            return Err(self.error("must be longer than zero"));
        }
        Ok(duration)
    }

    pub fn duration_or_never(&self) -> Result<Option<Duration>> {
        if self.is("never") { Ok(None) } else { self.duration().map(Some) }
    }

    /// An absolute path, which need not exist.
    pub fn path(&self) -> Result<PathBuf> {
        self.path_from(self.field.text()?)
    }

    /// A path that starts at `folder`, with `.` and `..` worked out from its text.
    pub fn path_within(&self, folder: &Path) -> Result<PathBuf> {
        Ok(without_dots(&self.variables.starting_at(folder, &self.field, self.field.text()?)?))
    }

    /// Symbolic links stay, since `PATH` and scripts know a toolchain by the name that the operator uses. Only what
    /// lies before a `..` has to be resolved.
    pub fn path_from(&self, text: &str) -> Result<PathBuf> {
        let mut path = PathBuf::new();
        for component in self.variables.path(&self.field, text)?.components() {
            path.push(component);
            if component == Component::ParentDir {
                path = path.canonicalize().unwrap_or(path);
            }
        }
        Ok(path)
    }

    pub fn existing_path(&self) -> Result<PathBuf> {
        let path = self.path()?;
        self.real_path(&path)?;
        Ok(path)
    }

    /// As [`existing_path`](Self::existing_path), but keeps a symlink before a `..` for the caller to check.
    pub fn unresolved_path(&self) -> Result<PathBuf> {
        let path = self.existing_path()?;
        let as_named = self.variables.path(&self.field, self.field.text()?)?;
        let passes_link = as_named.ancestors().any(Path::is_symlink);
        Ok(if passes_link { as_named.components().collect() } else { path })
    }

    /// `path`, which must exist, without symbolic links.
    pub fn real_path(&self, path: &Path) -> Result<PathBuf> {
        let cause = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => "does not exist; create it or correct the path".into(),
            _ => format!("cannot be reached: {error}"),
        };
        path.canonicalize().map_err(|error| self.error(format!("names {}, which {}", path.display(), cause(error))))
    }

    /// `path`, which must be a folder, without symbolic links.
    pub fn real_folder(&self, path: &Path) -> Result<PathBuf> {
        let real = self.real_path(path)?;
        if !real.is_dir() {
            return Err(self.error(format!("names {}, which is a file; name a folder", path.display())));
        }
        Ok(real)
    }

    pub fn file(&self) -> Result<PathBuf> {
        let path = self.path()?;
        if self.real_path(&path)?.is_dir() {
            return Err(self.error(format!("names {}, which is a folder; name a file", path.display())));
        }
        Ok(path)
    }
}

pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
    let power = (0..).zip(["", "k", "m", "g", "t"]).find(|(_, known)| *known == prefix)?.0;
    Some((number.trim().parse::<f64>().ok()? * base.powi(power)).round() as u64)
}

pub fn without_repeats(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()
}
