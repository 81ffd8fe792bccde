//! `napbox mcp login` and `logout`.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use napbox_mcp_config::ServerEntry;
use napbox_shared::ServerName;
use napbox_workspace::{Account, Workspace};

use super::mcp::no_such_server;
use super::output::print;

pub async fn log_in(workspace: &Workspace, name: &ServerName) -> Result<()> {
    let show_login_url = |address: &str, warning: Option<String>| {
        warning.map_or(Ok(()), |warning| print(format!("{warning}\n\n")))?;
        print(format!(
            "To log in to {name}, open this address:\n\n{address}\n\nIf your browser is on another machine, it will \
             end at a page that does not load. Paste that page's address here.\n"
        ))?;
        open_browser(address);
        Ok(())
    };
    let account = account(workspace, name).await?;
    account.log_in(show_login_url).await.with_context(|| format!("cannot log in to `{name}`"))?;
    print(format!("Logged in to {name}.\n"))
}

pub async fn log_out(workspace: &Workspace, name: &ServerName) -> Result<()> {
    print(match account(workspace, name).await?.log_out().await? {
        true => format!("Logged out of {name}.\n"),
        false => format!("There was no login to {name}.\n"),
    })
}

async fn account(workspace: &Workspace, name: &ServerName) -> Result<Account> {
    match workspace.servers.refresh().await.entry(name.as_str()) {
        Some(ServerEntry::Usable(server)) => Account::of(server, &workspace.config()),
        Some(ServerEntry::Disabled { reason, .. }) => bail!("`{name}` is disabled: {reason}"),
        None => Err(no_such_server(name)),
    }
}

/// Tries the commands in `BROWSER`, then the desktop's. The address has been printed, so failing is harmless.
fn open_browser(address: &str) {
    let chosen = env::var("BROWSER").unwrap_or_default();
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    for command in chosen.split(':').chain(has_display.then_some("xdg-open")) {
        let words = shlex::split(command).unwrap_or_default();
        let Some((program, arguments)) = words.split_first() else { continue };
        let started = Command::new(program)
            .args(arguments.iter().map(|argument| argument.replace("%s", address)))
            .args((!command.contains("%s")).then_some(address))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        if started.is_ok() {
            return;
        }
    }
}
