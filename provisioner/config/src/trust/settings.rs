//! Restricts the settings in napbox's own file to those that are approved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_mcp_config::document::Node;
use napbox_shared::resolve;
use serde_json::{Value, json};

use super::Review;
use super::power::{Item, Power};
use super::rules::{AS_GOOD_AS_UNSET, LOOSEST, RUN_BY_SETUP, Rule, STRICTEST, VERBATIM, is_listed, rule_of};
use crate::DefaultLimits;
use crate::keys::{Key, Shape};
use crate::sandbox::{credentials, mounts};
use crate::{KEYS, Replacements, Setting, Sources, workspace_id_of};

const PROJECT: &str = "sandbox.project";
const HIDE: &str = "sandbox.hide";
const READ_ONLY: &str = "sandbox.read_only";
const WORKBENCH: &str = "workbench.projects_dir";
/// Reviewed first, since the review of other keys depends on them.
const FIRST: [&str; 3] = [PROJECT, HIDE, WORKBENCH];

struct Reviewer<'a> {
    unreviewed: &'a Sources<'a>,
    own_folder: PathBuf,
    /// The effective values, here and in `hidden`.
    project: Option<PathBuf>,
    hidden: Vec<PathBuf>,
}

pub fn review(unreviewed: &Sources, review: &mut Review) -> Result<Replacements> {
    let own_folder = review.file.parent().unwrap_or(&review.file).to_owned();
    let project = unreviewed.get_override(PROJECT).and_then(|setting| Some(resolve(&setting.path().ok()?).real));
    let mut reviewer = Reviewer { unreviewed, own_folder, project, hidden: Vec::new() };
    let mut replacements = Replacements::new();
    let mut has_workbench = false;
    let first = FIRST.into_iter().filter_map(Key::find);
    for key in first.chain(KEYS.iter().filter(|key| !FIRST.contains(&key.name) && key.name != "mcp")) {
        let approved = review.approved.iter().filter_map(|power| match power {
            Power::Setting(item) if item.key == key.name => Some(item.clone()),
            _ => None,
        });
        let approved: Vec<_> = approved.collect();
        let asked = reviewer.items_of(key)?;
        let is_idle = key.name.starts_with("workbench.") && unreviewed.get(WORKBENCH).is_none();
        if unreviewed.is_overridden(key.name) || is_idle && asked.is_empty() {
            review.effective.extend(approved.into_iter().map(Power::Setting));
            continue;
        }
        let mut effective = reviewer.decide(key, &asked, &approved, &mut review.waiting);
        let is_kept =
            |item: &&Item| approved.iter().any(|it| it == *item || item.narrows(it)) || reviewer.must_stay(item);
        review.effective.extend(effective.iter().filter(is_kept).cloned().map(Power::Setting));
        match key.name {
            PROJECT => reviewer.project = effective.first().and_then(|item| item.path.clone()),
            HIDE => reviewer.hidden = effective.iter().filter_map(|item| reviewer.resolve_in_project(item)).collect(),
            WORKBENCH => has_workbench = !effective.is_empty(),
            _ => {}
        }
        // Without its folder, the workbench's other settings would be an error.
        if !has_workbench && unreviewed.get(WORKBENCH).is_some() {
            effective.retain(|item| {
                !key.name.starts_with("workbench.") && (key.name, item.text()) != ("toolsets", "workbench")
            });
        }
        if effective != asked {
            replacements
                .insert(key.name, value_of(key, effective).map(|it| Node::from_json(&it.to_string())).transpose()?);
        }
    }
    // A wrong credential is an error, and not a request.
    let is_readable =
        reviewer.is_in_project(&review.file) && !reviewer.hidden.iter().any(|it| review.file.starts_with(it));
    credentials::check(unreviewed, is_readable)?;
    Ok(replacements)
}

impl Reviewer<'_> {
    /// Returns a setting's effective items, and adds those that need approval to `waiting`.
    fn decide(&self, key: &Key, asked: &[Item], approved: &[Item], waiting: &mut Vec<Power>) -> Vec<Item> {
        let (mut effective, refused): (Vec<_>, Vec<_>) =
            asked.iter().cloned().partition(|item| approved.contains(item) || self.is_harmless(item, approved));
        for earlier in approved.iter().filter(|item| !asked.contains(item)) {
            let has_version = |items: &[Item]| items.iter().any(|item| item.is_version_of(earlier));
            let is_replaced = has_version(asked);
            let stays = if is_replaced { !has_version(&effective) } else { self.must_stay(earlier) };
            if stays && !is_replaced {
                waiting.push(Power::Lift(earlier.clone()));
            }
            // Its text must still mean what was approved, and a path must still be there.
            let is_unchanged = || self.item(key, earlier.value.clone()).is_ok_and(|item| item == *earlier);
            let is_usable = || key.name != READ_ONLY || earlier.path.as_deref().is_some_and(Path::exists);
            effective.extend((stays && is_unchanged() && is_usable()).then(|| earlier.clone()));
        }
        waiting.extend(refused.into_iter().map(Power::Setting));
        effective
    }

    fn is_harmless(&self, item: &Item, approved: &[Item]) -> bool {
        let key = item.key.as_str();
        let text = item.text();
        let is_visible =
            |path: &PathBuf| self.is_in_project(path) && !self.hidden.iter().any(|it| path.starts_with(it));
        let is_beside = |path: &PathBuf| path.starts_with(&self.own_folder) && self.project.is_none();
        match rule_of(key) {
            _ if approved.iter().any(|earlier| item.narrows(earlier)) => true,
            _ if !item.variables.is_empty() => false,
            _ if is_listed(STRICTEST, key, text) => true,
            _ if RUN_BY_SETUP.contains(&key) && self.opens_network_of_setup() => false,
            Rule::Free | Rule::Restriction => true,
            // On an HTTP server, a limit that is left out has a default.
            Rule::Ceiling if approved.is_empty() => {
                DefaultLimits::of_key(key).is_none_or(|most| self.amount(item) <= Some(most as f64))
            }
            Rule::Ceiling => approved.iter().all(|earlier| self.amount(item) <= self.amount(earlier)),
            Rule::Fixed => is_listed(AS_GOOD_AS_UNSET, key, text) && !approved.iter().any(|it| self.must_stay(it)),
            Rule::Grant => match key {
                // Whoever could write the file could write the folder.
                PROJECT => item.path.as_ref() == Some(&self.own_folder),
                "workspace.id" => workspace_id_of(&self.own_folder).is_ok_and(|id| id.as_str() == text),
                // That file gets a review of its own.
                "mcp_configs" => item.path.as_ref().is_some_and(|path| is_visible(path) || is_beside(path)),
                "skills.paths" | READ_ONLY => item.path.as_ref().is_some_and(is_visible),
                _ if item.is_read_only_mount() => {
                    item.path.as_ref().is_some_and(is_visible) || approved.iter().any(|it| it.path == item.path)
                }
                _ => false,
            },
        }
    }

    fn opens_network_of_setup(&self) -> bool {
        let is_closed = |setting: &Setting| setting.word().is_ok_and(|word| word.eq_ignore_ascii_case("none"));
        self.unreviewed.get("sandbox.setup_network").is_some_and(|setting| !is_closed(&setting))
    }

    /// Whether removing it from the file would allow more.
    fn must_stay(&self, item: &Item) -> bool {
        match rule_of(&item.key) {
            Rule::Restriction | Rule::Ceiling => true,
            Rule::Fixed => !is_listed(LOOSEST, &item.key, item.text()),
            Rule::Free => false,
            Rule::Grant => item.key == READ_ONLY && item.path.as_ref().is_some_and(|it| self.is_in_project(it)),
        }
    }

    fn is_in_project(&self, path: &Path) -> bool {
        self.project.as_ref().is_some_and(|project| path.starts_with(project))
    }

    fn items_of(&self, key: &Key) -> Result<Vec<Item>> {
        let Some(setting) = self.unreviewed.get(key.name) else { return Ok(Vec::new()) };
        let settings = match key.shape {
            Shape::Table | Shape::Tables(_) => {
                let members = setting.field.members()?.into_iter();
                return members.map(|(name, member)| self.item(key, json!({ name: member.to_json() }))).collect();
            }
            Shape::List(_) => setting.items()?,
            _ => vec![setting],
        };
        let item = |setting: Setting| {
            // Normalizes a choice's spelling. An invalid one is an error, not a request.
            let is_plain = setting.field.text().map_or(true, |text| !text.contains("${"));
            let value = match (key.shape, is_plain) {
                (Shape::Switch, _) => setting.flag()?.into(),
                (Shape::Choice(names) | Shape::List(&Shape::Choice(names)), true) => {
                    setting.choice(&Vec::from_iter(names.split(' ').map(|name| (name, name))))?.into()
                }
                _ => setting.field.to_json(),
            };
            self.item(key, value)
        };
        settings.into_iter().map(item).collect()
    }

    fn item(&self, key: &Key, value: Value) -> Result<Item> {
        let path = self.read(key.name, &value, |setting| match key.name {
            "sandbox.mounts" => mounts::path(setting).map(|(path, _)| path),
            _ => setting.path(),
        });
        let path = path.filter(|_| key.holds_paths()).map(|path| resolve(&path).real);
        let mut variables = BTreeSet::new();
        if !VERBATIM.contains(&key.name) {
            visit_texts(&value, &mut |text| variables.extend(self.unreviewed.file_variables().names_in(text)));
        }
        Ok(Item { key: key.name.into(), value, path, variables })
    }

    fn read<T>(&self, key: &str, value: &Value, read: impl FnOnce(&Setting) -> Result<T>) -> Option<T> {
        let node = Node::text(value.as_str()?.into());
        read(&Setting { field: node.named(key), variables: self.unreviewed.file_variables() }).ok()
    }

    fn amount(&self, item: &Item) -> Option<f64> {
        let amount =
            |setting: &Setting| setting.text()?.trim().parse().or_else(|_| setting.size(0).map(|it| it as f64));
        self.read(&item.key, &item.value, amount)
    }

    fn resolve_in_project(&self, item: &Item) -> Option<PathBuf> {
        let folder = self.project.as_deref().unwrap_or(&self.own_folder);
        self.read(&item.key, &item.value, |setting| setting.path_within(folder)).map(|path| resolve(&path).real)
    }
}

fn visit_texts(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| visit_texts(item, visit)),
        Value::Object(members) => members.values().for_each(|member| visit_texts(member, visit)),
        _ => {}
    }
}

/// A list that has lost all its items is unset, so that its default holds.
fn value_of(key: &Key, items: Vec<Item>) -> Option<Value> {
    let mut values = items.into_iter().map(|item| item.value).peekable();
    values.peek()?;
    match key.shape {
        Shape::List(_) => Some(values.collect()),
        Shape::Table | Shape::Tables(_) => {
            Some(Value::Object(values.filter_map(|it| it.as_object().cloned()).flatten().collect()))
        }
        _ => values.next(),
    }
}
