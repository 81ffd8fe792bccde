//! `napbox requests`, `approve` and `deny`.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use napbox_config::access::Answer;
use napbox_config::{Applies, Config, Request, RequestKind};

use super::output::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = examples!["napbox requests --config napbox.toml"])]
pub struct List {
    /// List the approved hosts and keys instead, which `napbox deny` takes back
    #[arg(long)]
    approved: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = examples!["napbox approve --config napbox.toml", "napbox approve 3f9c2a71 --config napbox.toml"])]
pub struct Approve {
    /// As `napbox requests` gives it [default: all that the configuration's own files ask for]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Allow a host for every workspace of its configuration [default: for the workspace that asked]
    #[arg(long, requires = "ids")]
    always: bool,
}

#[derive(clap::Args)]
#[command(after_help = examples!["napbox deny 3f9c2a71 --config napbox.toml"])]
pub struct Deny {
    /// As `napbox requests` gives it
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

pub fn list(config: &Config, List { approved, json }: List) -> Result<()> {
    let requests = if approved { config.approved_requests() } else { config.requests() }?;
    if json {
        return print_json(&requests);
    }
    if approved {
        let entries: String = requests.iter().map(entry).collect();
        let listing = format!("{entries}Take one back with `{}`.\n", config.command("deny ID"));
        return print(if entries.is_empty() { "No host or key is approved.\n" } else { &listing });
    }
    if requests.is_empty() {
        return print("No request waits.\n");
    }
    for request in &requests {
        let diff = request.diff.iter().flat_map(|diff| diff.lines()).map(|line| format!("    {line}\n"));
        print(format!("{}{}\n", entry(request), diff.collect::<String>()))?;
    }
    let mut by_folder = IndexMap::<_, Vec<&str>>::new();
    for request in requests.iter().filter(|request| request.kind == RequestKind::File) {
        by_folder.entry(Path::new(&request.subject).parent()).or_default().push(&request.id);
    }
    for (folder, ids) in by_folder.iter().filter(|(_, ids)| ids.len() > 2) {
        print(format!("The IDs of all in {}: {}\n", folder.unwrap_or("/".as_ref()).display(), ids.join(" ")))?;
    }
    print(format!("Answer with `{}` or `{}`.\n", config.command("approve ID..."), config.command("deny ID...")))
}

pub fn approve(config: &Config, Approve { mut ids, always }: Approve) -> Result<()> {
    let is_bare = ids.is_empty();
    if is_bare {
        for (request, is_denied) in config.own_requests()? {
            match is_denied {
                true => print(format!("Still denied, unless you name it: {}", entry(&request)))?,
                false => ids.push(request.id),
            }
        }
        if config.trust.waiting().next().is_none() {
            print("Nothing in the configuration needs approval.\n")?;
        }
    }
    let mut has_changed_a_file = false;
    for id in ids {
        let request = config.answer(&id, if always { Answer::Always } else { Answer::Approved })?;
        let when = match request.applies {
            Applies::NextWake => "    This needs a new sandbox, and applies at the next wake.\n",
            Applies::Restart => "    A napbox that is running takes this up when its client restarts it.\n",
            _ => "",
        };
        print(format!("Approved {}{when}", entry(&request)))?;
        has_changed_a_file |= request.kind == RequestKind::File;
    }
    // The file may be one of the configuration's, and ask for a power.
    if has_changed_a_file && let Some(notice) = config.reloaded().ok().and_then(|config| config.waiting_notice()) {
        print(format!("{notice}\n"))?;
    }
    if is_bare && !config.requests()?.is_empty() {
        print(format!("Other requests wait, each for its own answer; `{}` lists them.\n", config.command("requests")))?;
    }
    Ok(())
}

pub fn deny(config: &Config, Deny { ids }: Deny) -> Result<()> {
    for id in ids {
        let request = config.answer(&id, Answer::Denied)?;
        print(format!("Denied {}  {}\n", request.id, request.subject))?;
    }
    Ok(())
}

pub fn entry(request: &Request) -> String {
    let workspace =
        request.workspace.as_ref().map(|id| format!(" (workspace {id}, {})", request.created)).unwrap_or_default();
    format!("{}  {}{workspace}\n    {}\n", request.id, request.subject, request.description)
}
