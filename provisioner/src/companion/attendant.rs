//! Lets a dashboard in another process wake, close and reset the sandbox of a stdio server, and see its servers.
//!
//! Each process has a sandbox of its own, so the dashboard cannot do that itself. It leaves an order in the database,
//! where the server, as the workspace's attendant, looks twice a second.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::lease::Lease;
use super::{POLL, change, conflict, read};
use crate::store::Document;
use crate::workspace::locks;
use crate::{Error, ErrorKind, Workspace};

const ATTENDANTS: &str = "attendants";
const ORDERS: &str = "orders";
pub const SHELVES: [&str; 2] = [ATTENDANTS, ORDERS];
const KEPT_ORDERS: u32 = 20;
const ROUND: Duration = Duration::from_millis(500);
/// An attendant that has not even taken an order by then is stuck, or was suspended.
const ORDER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Wake,
    Sleep,
    Reset,
}

#[derive(Serialize, Deserialize)]
struct Attendant {
    number: u32,
    lease: String,
    servers: Value,
}

#[derive(Serialize, Deserialize)]
struct Order {
    number: u32,
    attendant: String,
    command: Command,
    is_taken: bool,
    outcome: Option<Result<(), String>>,
}

impl Document for Attendant {}
impl Document for Order {}

/// Runs for as long as the process.
pub async fn attend(workspace: Workspace) {
    let mut lease = None;
    loop {
        if let Err(error) = attend_once(&workspace, &mut lease) {
            tracing::debug!("cannot attend to the dashboard: {error:#}");
        }
        sleep(ROUND).await;
    }
}

fn attend_once(workspace: &Workspace, lease: &mut Option<Lease>) -> Result<()> {
    let (attendants, orders): (Vec<Attendant>, Vec<Order>) =
        read(workspace, |documents| Ok((documents.all(ATTENDANTS)?, documents.all(ORDERS)?)))?;
    let lease = match lease {
        Some(lease) => &lease.name,
        untaken => &untaken.insert(Lease::take(workspace)?).name,
    };
    let servers = json!(workspace.server_reports());
    let known = attendants.iter().find(|attendant| attendant.lease == *lease);
    if known.is_none_or(|known| known.servers != servers) {
        change(workspace, |documents| {
            for gone in attendants.iter().filter(|other| !Lease::is_held(workspace, &other.lease)) {
                documents.remove(ATTENDANTS, gone.number)?;
            }
            let number = known.map_or_else(|| documents.new_number(ATTENDANTS), |known| Ok(known.number))?;
            documents.put(ATTENDANTS, number, &Attendant { number, lease: lease.clone(), servers })
        })?;
    }
    for mut order in orders.into_iter().filter(|order| order.attendant == *lease && !order.is_taken) {
        order.is_taken = true;
        change(workspace, |documents| documents.put(ORDERS, order.number, &order))?;
        let workspace = workspace.clone();
        tokio::spawn(async move {
            order.outcome = Some(obey(&workspace, order.command).await.map_err(|error| error.to_string()));
            change(&workspace, |documents| documents.put(ORDERS, order.number, &order))
        });
    }
    Ok(())
}

/// The workspace's servers, as the process that serves it sees them.
pub fn server_reports(workspace: &Workspace) -> Result<Value> {
    let attendant = attendants(workspace)?.pop();
    Ok(attendant.map_or_else(|| json!(workspace.server_reports()), |attendant| attendant.servers))
}

/// Has the workspace's attendants carry out `command`, or does it here if there are none.
pub async fn command(workspace: &Workspace, command: Command) -> Result<()> {
    let attendants = attendants(workspace)?;
    if command != Command::Wake {
        workspace.close().await;
        for attendant in &attendants {
            order(workspace, attendant, Command::Sleep).await?;
        }
    }
    match (command, attendants.last()) {
        (Command::Sleep, _) => match locks::awake_elsewhere(&workspace.folders().root).first() {
            None => Ok(()),
            Some(process) => Err(conflict(format!(
                "another napbox process (pid {process}) has `{}` awake; close it there, or give a stdio server the \
                 toolset \"companion\", with which it takes orders from the dashboard",
                workspace.id()
            ))),
        },
        (_, Some(attendant)) => order(workspace, attendant, command).await,
        (_, None) => Ok(obey(workspace, command).await?),
    }
}

async fn obey(workspace: &Workspace, command: Command) -> Result<(), Error> {
    match command {
        Command::Wake => workspace.initialize().await?,
        Command::Sleep => workspace.close().await,
        Command::Reset => workspace.reset().await?,
    }
    Ok(())
}

fn attendants(workspace: &Workspace) -> Result<Vec<Attendant>> {
    let mut attendants: Vec<Attendant> = read(workspace, |documents| documents.all(ATTENDANTS))?;
    attendants.retain(|attendant| Lease::is_held(workspace, &attendant.lease));
    Ok(attendants)
}

async fn order(workspace: &Workspace, attendant: &Attendant, command: Command) -> Result<()> {
    let make = |number| Order { number, attendant: attendant.lease.clone(), command, is_taken: false, outcome: None };
    let number = change(workspace, |documents| documents.append(ORDERS, KEPT_ORDERS, make))?.number;
    let began = tokio::time::Instant::now();
    let outcome = loop {
        sleep(POLL).await;
        match read(workspace, |documents| documents.get::<Order>(ORDERS, number))? {
            Some(Order { outcome: Some(outcome), .. }) => break outcome,
            Some(order)
                if Lease::is_held(workspace, &attendant.lease)
                    && (order.is_taken || began.elapsed() < ORDER_TIMEOUT) => {}
            _ => break Err(format!("the napbox process that serves `{}` did not answer; try again", workspace.id())),
        }
    };
    change(workspace, |documents| documents.remove(ORDERS, number))?;
    Ok(outcome.map_err(|why| ErrorKind::Unavailable.error(why))?)
}
