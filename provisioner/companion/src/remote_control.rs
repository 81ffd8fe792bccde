//! Lets a dashboard in another process wake, close and reset the sandbox of a stdio server, and see its servers.
//!
//! Each process has its own sandbox, so the dashboard cannot do that itself. It leaves a request in the database, which
//! the server polls twice a second.

use std::time::Duration;

use anyhow::Result;
use napbox_base::{Error, ErrorKind, locks};
use napbox_shared::task;
use napbox_store::Document;
use napbox_workspace::{Rights, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::lease::Lease;
use crate::{POLL, conflict, documents};

const SERVER_PROCESSES: &str = "attendants";
const REQUESTS: &str = "orders";
pub const SHELVES: [&str; 2] = [SERVER_PROCESSES, REQUESTS];
const KEPT_REQUESTS: u32 = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A server that has not picked up a request by then is stuck or suspended.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Wake,
    Sleep,
    Reset,
}

#[derive(Serialize, Deserialize)]
struct ServerProcess {
    number: u32,
    lease: String,
    servers: Value,
}

#[derive(Serialize, Deserialize)]
struct Request {
    number: u32,
    #[serde(rename = "attendant")]
    lease: String,
    command: Command,
    is_taken: bool,
    outcome: Option<Result<(), String>>,
}

impl Document for ServerProcess {}
impl Document for Request {}

/// Registers this process and executes its requests. Never returns.
pub async fn serve(workspace: Workspace) {
    let mut lease = None;
    loop {
        if let Err(error) = poll_once(&workspace, &mut lease).await {
            tracing::debug!("cannot attend to the dashboard: {error:#}");
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn poll_once(workspace: &Workspace, lease: &mut Option<Lease>) -> Result<()> {
    let (processes, requests): (Vec<ServerProcess>, Vec<Request>) =
        documents::read(workspace, move |documents| Ok((documents.all(SERVER_PROCESSES)?, documents.all(REQUESTS)?)))
            .await?;
    let lease = match lease {
        Some(lease) => &lease.name,
        untaken => &untaken.insert(Lease::take(workspace)?).name,
    };
    let servers = json!(workspace.servers.reports().await);
    let known = processes.iter().find(|process| process.lease == *lease);
    if known.is_none_or(|known| known.servers != servers) {
        let known = known.map(|known| known.number);
        let gone = processes.iter().filter(|other| !Lease::is_held(workspace, &other.lease));
        let gone: Vec<_> = gone.map(|other| other.number).collect();
        let lease = lease.clone();
        let recording = documents::change(workspace, move |documents| {
            gone.into_iter().try_for_each(|number| documents.remove(SERVER_PROCESSES, number))?;
            let number = known.map_or_else(|| documents.new_number(SERVER_PROCESSES), Ok)?;
            documents.put(SERVER_PROCESSES, number, &ServerProcess { number, lease, servers })
        });
        recording.await?;
    }
    for request in requests.into_iter().filter(|request| request.lease == *lease && !request.is_taken) {
        let request = save(workspace, Request { is_taken: true, ..request }).await?;
        let workspace = workspace.clone();
        task::spawn(async move {
            let outcome = Some(execute(&workspace, request.command).await.map_err(|error| error.to_string()));
            save(&workspace, Request { outcome, ..request }).await
        });
    }
    Ok(())
}

async fn save(workspace: &Workspace, request: Request) -> Result<Request> {
    documents::change(workspace, |documents| documents.put(REQUESTS, request.number, &request).map(|()| request)).await
}

/// The workspace's servers, as the process that serves it sees them.
pub async fn server_reports(workspace: &Workspace) -> Result<Value> {
    Ok(match processes(workspace).await?.pop() {
        Some(process) => process.servers,
        None => json!(workspace.servers.reports().await),
    })
}

/// Sends `command` to the processes that serve the workspace, or executes it here if there are none.
pub async fn command(workspace: &Workspace, command: Command) -> Result<()> {
    let processes = processes(workspace).await?;
    if command != Command::Wake {
        workspace.close().await;
        for process in &processes {
            request(workspace, process, Command::Sleep).await?;
        }
    }
    match (command, processes.last()) {
        (Command::Sleep, _) => match locks::awake_elsewhere(&workspace.site.folders().root) {
            None => Ok(()),
            Some(process) => Err(conflict(format!(
                "another napbox process (pid {process}) has `{}` awake; close it there, or give a stdio server the \
                 toolset \"companion\", with which it takes orders from the dashboard",
                workspace.id()
            ))),
        },
        (_, Some(process)) => request(workspace, process, command).await,
        (_, None) => Ok(execute(workspace, command).await?),
    }
}

async fn execute(workspace: &Workspace, command: Command) -> Result<(), Error> {
    match command {
        Command::Wake => workspace.initialize().await?,
        Command::Sleep => workspace.close().await,
        Command::Reset => workspace.reset(&workspace.context(Rights::Operator)).await?,
    }
    Ok(())
}

async fn processes(workspace: &Workspace) -> Result<Vec<ServerProcess>> {
    let mut processes: Vec<ServerProcess> =
        documents::read(workspace, move |documents| documents.all(SERVER_PROCESSES)).await?;
    processes.retain(|process| Lease::is_held(workspace, &process.lease));
    Ok(processes)
}

async fn request(workspace: &Workspace, process: &ServerProcess, command: Command) -> Result<()> {
    let lease = process.lease.clone();
    let make = move |number| Request { number, lease, command, is_taken: false, outcome: None };
    let number =
        documents::change(workspace, move |documents| documents.append(REQUESTS, KEPT_REQUESTS, make)).await?.number;
    let began = tokio::time::Instant::now();
    let outcome = loop {
        sleep(POLL).await;
        match documents::read(workspace, move |documents| documents.get::<Request>(REQUESTS, number)).await? {
            Some(Request { outcome: Some(outcome), .. }) => break outcome,
            Some(request)
                if Lease::is_held(workspace, &process.lease)
                    && (request.is_taken || began.elapsed() < REQUEST_TIMEOUT) => {}
            _ => break Err(format!("the napbox process that serves `{}` did not answer; try again", workspace.id())),
        }
    };
    documents::change(workspace, move |documents| documents.remove(REQUESTS, number)).await?;
    Ok(outcome.map_err(|why| ErrorKind::Unavailable.error(why))?)
}
