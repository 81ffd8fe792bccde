//! The catalogues of all servers merged into one, as one kind of client sees it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::catalogue::{Catalogue, Item, Kind};
use super::member::Member;
use super::naming;
use crate::mcp::{RawObject, ServerDefinition};

/// Each server with its catalogue, if that is known. An earlier server wins a clash.
pub(super) type Sources = Vec<(Arc<Member>, Option<Arc<Catalogue>>)>;

/// The server and the item behind an exposed name.
#[derive(Clone)]
pub struct Route {
    pub(super) member: Arc<Member>,
    list: Arc<[Item]>,
    index: usize,
}

impl Route {
    /// The tool or prompt, as its server knows it.
    pub fn item(&self) -> &Item {
        &self.list[self.index]
    }

    pub fn server(&self) -> &ServerDefinition {
        self.member.server.definition()
    }

    /// Its entry in a list, under the name `exposed`.
    pub fn listed_as(&self, exposed: &str) -> RawObject {
        self.item().entry.clone().with("name", exposed)
    }
}

/// The exposed names of tools, or of prompts.
pub struct Names {
    catalogues: Vec<Option<Arc<Catalogue>>>,
    listed: IndexMap<String, Route>,
    /// Spellings that are accepted and not listed.
    aliases: HashMap<String, Route>,
}

impl Names {
    pub(super) fn new(sources: &Sources, kind: Kind, limit: usize, reserved: &[&str]) -> Self {
        let mut listed = IndexMap::new();
        let mut aliases = HashMap::new();
        for (member, catalogue) in sources {
            let Some(list) = catalogue.as_ref().map(|catalogue| &catalogue.lists[kind as usize]) else {
                continue;
            };
            let server = member.server.definition();
            // An MCP App calls its server's tools by their own names.
            let has_app = list.iter().any(|item| item.entry.meta().raw("ui").is_some());
            let mut items: Vec<_> = list.iter().enumerate().collect();
            items.retain(|(_, item)| kind != Kind::Tools || naming::is_offered(server, &item.key));
            let mut claims = HashMap::<_, usize>::new();
            for (_, item) in &items {
                *claims.entry(naming::uncut(server, &item.key)).or_default() += 1;
            }
            for (index, Item { key, .. }) in items {
                // `a.b` never takes a name that `a_b` or `a/b` could have, whichever the server lists first.
                let is_contested = naming::legal(key) != *key && claims[&naming::uncut(server, key)] > 1;
                let taken = |name: &str| is_contested || listed.contains_key(name) || reserved.contains(&name);
                let exposed = naming::choose(server, key, limit, taken);
                let route = Route { member: member.clone(), list: list.clone(), index };
                for alias in [Some(naming::uncut(server, key)), has_app.then(|| naming::legal(key))] {
                    if let Some(alias) = alias.filter(|alias| *alias != exposed) {
                        aliases.entry(alias).or_insert_with(|| route.clone());
                    }
                }
                listed.entry(exposed).or_insert(route);
            }
        }
        Self { catalogues: sources.iter().map(|(_, catalogue)| catalogue.clone()).collect(), listed, aliases }
    }

    pub(super) fn is_built_from(&self, sources: &Sources) -> bool {
        let address = |catalogue: &Option<Arc<Catalogue>>| catalogue.as_ref().map(Arc::as_ptr);
        self.catalogues.iter().map(address).eq(sources.iter().map(|(_, catalogue)| address(catalogue)))
    }

    /// Where `name` leads, also when it is spelled uncut or with the server's own punctuation.
    pub fn get(&self, name: &str) -> Option<&Route> {
        self.listed.get(name).or_else(|| {
            let name = naming::legal(name);
            self.listed.get(&name).or_else(|| self.aliases.get(&name))
        })
    }

    /// Each listed name, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Route)> {
        self.listed.iter().map(|(name, route)| (name.as_str(), route))
    }
}

/// Resources or templates. Their URIs stay as they are, since results and apps refer to them too.
pub(super) fn merge_by_uri(sources: &Sources, kind: Kind) -> Vec<RawObject> {
    let mut seen = HashSet::new();
    let items =
        sources.iter().filter_map(|(_, catalogue)| catalogue.as_ref()).flat_map(|catalogue| catalogue.list(kind));
    items.filter(|item| seen.insert(&item.key)).map(|item| item.entry.clone()).collect()
}

/// The servers that may have `uri`, the likeliest first.
pub(super) fn servers_for_uri(sources: &Sources, uri: &str, is_running: impl Fn(&Member) -> bool) -> Vec<Arc<Member>> {
    let rank = |member: &Member, catalogue: &Catalogue| {
        let keys = |kind| catalogue.list(kind).iter().map(|item: &Item| item.key.as_str());
        let app_of = |tool: &Item| tool.entry.meta().object("ui")?.get::<String>("resourceUri");
        if keys(Kind::Resources).chain(keys(Kind::Templates)).any(|key| key == uri)
            || catalogue.list(Kind::Tools).iter().any(|tool| app_of(tool).as_deref() == Some(uri))
        {
            Some(0)
        } else if keys(Kind::Templates).any(|template| fits_template(uri, template)) {
            Some(1)
        } else if lists_scheme_of(catalogue, uri) {
            Some(2)
        } else {
            // A tool's result may link to an unlisted resource. That guess does not justify waking a sandbox.
            (catalogue.has_resources && (is_running(member) || !member.server.connector().would_wake())).then_some(3)
        }
    };
    let ranked =
        sources.iter().filter_map(|(member, catalogue)| Some((rank(member, catalogue.as_ref()?)?, member.clone())));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let is_certain = ranked.first().is_some_and(|(rank, _)| *rank == 0);
    ranked.into_iter().take(if is_certain { 1 } else { usize::MAX }).map(|(_, member)| member).collect()
}

pub(super) fn lists_scheme_of(catalogue: &Catalogue, uri: &str) -> bool {
    let scheme = |uri: &str| uri.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    let mut items = catalogue.list(Kind::Resources).iter().chain(catalogue.list(Kind::Templates));
    items.any(|item| scheme(&item.key) == scheme(uri))
}

fn fits_template(uri: &str, template: &str) -> bool {
    naming::matches_pieces(uri, template.split('{').map(|piece| piece.split_once('}').map_or(piece, |(_, text)| text)))
}
