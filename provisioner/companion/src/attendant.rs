//! Lets a dashboard in another process wake, close and reset the sandbox of a stdio server, and see its servers.
//!
//! Each process has a sandbox of its own, so the dashboard cannot do that itself. It leaves an order in the database,
//! where the server, as the workspace's attendant, looks twice a second.

use std::time::Duration;

use anyhow::Result;
use napbox_base::{Error, ErrorKind, locks};
use napbox_store::Document;
use napbox_workspace::{Rights, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::lease::Lease;
use crate::{POLL, conflict};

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
        if let Err(error) = attend_once(&workspace, &mut lease).await {
            tracing::debug!("cannot attend to the dashboard: {error:#}");
        }
        sleep(ROUND).await;
    }
}

async fn attend_once(workspace: &Workspace, lease: &mut Option<Lease>) -> Result<()> {
    let (attendants, orders): (Vec<Attendant>, Vec<Order>) = workspace
        .store()
        .read_documents(move |documents| Ok((documents.all(ATTENDANTS)?, documents.all(ORDERS)?)))
        .await?;
    let lease = match lease {
        Some(lease) => &lease.name,
        untaken => &untaken.insert(Lease::take(workspace)?).name,
    };
    let servers = json!(workspace.servers().reports().await);
    let known = attendants.iter().find(|attendant| attendant.lease == *lease);
    if known.is_none_or(|known| known.servers != servers) {
        let known = known.map(|known| known.number);
        let gone = attendants.iter().filter(|other| !Lease::is_held(workspace, &other.lease));
        let gone: Vec<_> = gone.map(|other| other.number).collect();
        let lease = lease.clone();
        let recording = workspace.store().change_documents(move |documents| {
            gone.into_iter().try_for_each(|number| documents.remove(ATTENDANTS, number))?;
            let number = known.map_or_else(|| documents.new_number(ATTENDANTS), Ok)?;
            documents.put(ATTENDANTS, number, &Attendant { number, lease, servers })
        });
        recording.await?;
    }
    for order in orders.into_iter().filter(|order| order.attendant == *lease && !order.is_taken) {
        let order = save(workspace, Order { is_taken: true, ..order }).await?;
        let workspace = workspace.clone();
        tokio::spawn(async move {
            let outcome = Some(obey(&workspace, order.command).await.map_err(|error| error.to_string()));
            save(&workspace, Order { outcome, ..order }).await
        });
    }
    Ok(())
}

async fn save(workspace: &Workspace, order: Order) -> Result<Order> {
    workspace.store().change_documents(|documents| documents.put(ORDERS, order.number, &order).map(|()| order)).await
}

/// The workspace's servers, as the process that serves it sees them.
pub async fn server_reports(workspace: &Workspace) -> Result<Value> {
    Ok(match attendants(workspace).await?.pop() {
        Some(attendant) => attendant.servers,
        None => json!(workspace.servers().reports().await),
    })
}

/// Has the workspace's attendants carry out `command`, or does it here if there are none.
pub async fn command(workspace: &Workspace, command: Command) -> Result<()> {
    let attendants = attendants(workspace).await?;
    if command != Command::Wake {
        workspace.close().await;
        for attendant in &attendants {
            order(workspace, attendant, Command::Sleep).await?;
        }
    }
    match (command, attendants.last()) {
        (Command::Sleep, _) => match locks::awake_elsewhere(&workspace.site().folders().root).first() {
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
        Command::Reset => workspace.reset(&workspace.context(Rights::Operator)).await?,
    }
    Ok(())
}

async fn attendants(workspace: &Workspace) -> Result<Vec<Attendant>> {
    let mut attendants: Vec<Attendant> =
        workspace.store().read_documents(move |documents| documents.all(ATTENDANTS)).await?;
    attendants.retain(|attendant| Lease::is_held(workspace, &attendant.lease));
    Ok(attendants)
}

async fn order(workspace: &Workspace, attendant: &Attendant, command: Command) -> Result<()> {
    let lease = attendant.lease.clone();
    let make = move |number| Order { number, attendant: lease, command, is_taken: false, outcome: None };
    let number =
        workspace.store().change_documents(move |documents| documents.append(ORDERS, KEPT_ORDERS, make)).await?.number;
    let began = tokio::time::Instant::now();
    let outcome = loop {
        sleep(POLL).await;
        match workspace.store().read_documents(move |documents| documents.get::<Order>(ORDERS, number)).await? {
            Some(Order { outcome: Some(outcome), .. }) => break outcome,
            Some(order)
                if Lease::is_held(workspace, &attendant.lease)
                    && (order.is_taken || began.elapsed() < ORDER_TIMEOUT) => {}
            _ => break Err(format!("the napbox process that serves `{}` did not answer; try again", workspace.id())),
        }
    };
    workspace.store().change_documents(move |documents| documents.remove(ORDERS, number)).await?;
    Ok(outcome.map_err(|why| ErrorKind::Unavailable.error(why))?)
}
