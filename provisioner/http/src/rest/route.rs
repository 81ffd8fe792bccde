//! A row of the table: who may call it, and a handler whose types say what it takes and gives.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, X_CONTENT_TYPE_OPTIONS};
use http::{Extensions, HeaderMap, HeaderValue, Method, StatusCode};
use napbox_base::ErrorKind;
use napbox_base::admission::Tenant;
use napbox_shared::WorkspaceId;
use napbox_workspace::{CallContext, Rights, WakePolicy, Workspace};

use super::input::Input;
use super::openapi::Operation;
use super::output::{Output, Removal};
use crate::admission::{Load, Ticket};
use crate::body::Body;
use crate::{App, Caller, Failure, Parameters, Peer, Scope, Subject, lapse};

/// A browser that is shown a download gives it no origin, runs none of its scripts and fetches nothing for it.
const POLICY: &str = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'";
/// The dashboard's page sends this header.
const FROM_DASHBOARD: &str = "napbox-dashboard";
const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];

pub type Answer<T> = Result<T, Failure>;
type Handler = dyn Fn(Call, http::Request<Body>) -> BoxFuture<'static, Answer<Response>> + Send + Sync;

/// The minimum role that a route requires.
#[derive(Clone, Copy, PartialEq)]
pub enum Who {
    Anyone,
    Reader,
    Agent,
    Operator,
}

pub struct Route {
    pub method: Method,
    pub path: String,
    pub who: Who,
    /// For generated clients, which name a function after it.
    pub name: &'static str,
    pub summary: &'static str,
    pub describe: fn(&mut Operation<'_>),
    takes_query: bool,
    load: Load,
    handler: Box<Handler>,
}

impl Route {
    pub fn new<I: Input, O: Output, F: Future<Output = Answer<O>> + Send + 'static>(
        (method, path, who): (Method, String, Who),
        name: &'static str,
        handler: fn(Call, I) -> F,
        summary: &'static str,
    ) -> Self {
        let handler = Box::new(move |call, request| {
            async move { Ok(handler(call, I::read(request).await?).await?.into_response()) }.boxed()
        });
        let describe = |operation: &mut Operation<'_>| {
            I::describe(operation);
            O::describe(operation);
        };
        let takes_query = method == Method::GET || I::IS_QUERY;
        let load = if I::IS_TRANSFER || O::IS_TRANSFER { Load::Transfer } else { Load::Messages };
        Self { method, path, who, name, summary, describe, takes_query, load, handler }
    }

    pub async fn answer(&self, app: Arc<App>, request: Request) -> Response {
        let headers =
            [(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-store")];
        (headers, self.admit_and_handle(app, request).await).into_response()
    }

    async fn admit_and_handle(&self, app: Arc<App>, mut request: Request) -> Answer<Response> {
        let Self { method, path, .. } = self;
        let parameters = Parameters::of(&mut request).await;
        let (mut parts, body) = request.into_parts();
        let body = Body::new(&parts.headers, body, app.provisioner.config().http.read_timeout);
        let caller = match self.who {
            Who::Anyone => None,
            _ => Some(Caller::identify(&parts.headers, &app.access, &app.provisioner).await?),
        };
        let rights = if caller == Some(Caller::Operator) { Rights::Operator } else { Rights::Agent };
        if self.who == Who::Operator && rights != Rights::Operator {
            let why = format!("a workspace's token cannot {method} {path}; that takes the server's token");
            return Err(Failure::new(StatusCode::FORBIDDEN, why));
        }
        let only_reads = caller.as_ref().is_some_and(Caller::only_reads);
        if only_reads && self.who != Who::Reader {
            let why = format!("a token with the scope `read` cannot {method} {path}; that takes the scope `agent`");
            return Err(Failure::new(StatusCode::FORBIDDEN, why));
        }
        let parameters = parameters?;
        let workspace = caller.as_ref().map(|caller| parameters.workspace(&app, caller)).transpose()?;
        if !self.takes_query && parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Failure::invalid(format!("{method} {path} takes no query; leave out all from the `?`")));
        }
        let context = CallContext::new(rights, app.provisioner.owner());
        let context = if only_reads { context.only_reading() } else { context };
        let host = parts.headers.get(HOST).cloned();
        let call = Call { app: app.clone(), context, caller: caller.clone(), host, workspace, parameters };
        if let Some(peer) = self.peer_for(&call, &parts.headers).boxed().await? {
            let ticket = self.admit(&call, body.is_absent, &parts.extensions).await?;
            return ticket.deliver(peer.forward(parts, body, &app.stopping).boxed().await?).await;
        }
        if self.needs_workspace() {
            match call.workspace().lifecycle.refuse_to_create().await {
                Err(error) if error.kind() == ErrorKind::NotFound && method == Method::DELETE => {
                    return Ok(axum::Json(Removal { removed: false }).into_response());
                }
                outcome => outcome?,
            }
        }
        let ticket = self.admit(&call, body.is_absent, &parts.extensions).await?;
        parts.extensions.insert(ticket.clone());
        let answering = ticket.run((self.handler)(call, http::Request::from_parts(parts, body)));
        let response = match &caller {
            Some(caller) => lapse::guard(caller, &app.provisioner, answering).await,
            None => answering.await,
        };
        ticket.deliver(response.into_response()).await
    }

    /// Only for the dashboard. An app's requests are about this server's own sandboxes.
    async fn peer_for(&self, call: &Call, headers: &HeaderMap) -> Answer<Option<Peer>> {
        let App { provisioner, scope, find_peer, .. } = &*call.app;
        let is_dashboard =
            *scope == Scope::Dashboard || self.path.starts_with("/dashboard/") || headers.contains_key(FROM_DASHBOARD);
        let Some(find_peer) = find_peer.filter(|_| is_dashboard && call.caller == Some(Caller::Operator)) else {
            return Ok(None);
        };
        let subject = match (call.parameters.get("id"), call.parameters.get("request")) {
            (Some(_), _) => Subject::Workspace(call.id().clone()),
            (None, Some(request)) => Subject::Request(request.into()),
            (None, None) => return Ok(None),
        };
        Ok(find_peer(provisioner.clone(), subject, self.method == Method::GET).await?)
    }

    async fn admit(&self, call: &Call, has_no_body: bool, request: &Extensions) -> Answer<Ticket> {
        let admission = &call.app.admission;
        let manages = self.load == Load::Messages && (self.who == Who::Operator || self.path.ends_with("/close"));
        let tenant = match &call.caller {
            None if has_no_body && HEALTH_CHECKS.contains(&self.path.as_str()) => return Ok(admission.exempt()),
            None => Tenant::default(),
            Some(Caller::Operator) if manages => return Ok(admission.exempt().seated(request)),
            Some(caller) => caller.tenant(&call.workspace()).await,
        };
        Ok(admission.admit(&tenant, self.load, request).await?)
    }

    /// Whether `create_on_use = false` keeps it from a workspace that does not exist.
    fn needs_workspace(&self) -> bool {
        let makes_or_destroys = self.path.ends_with("{id}") && matches!(self.method, Method::PUT | Method::DELETE);
        self.who != Who::Anyone && self.path.contains("{id}") && !makes_or_destroys
    }
}

/// A request whose caller may use its route and its workspace.
pub struct Call {
    pub app: Arc<App>,
    pub context: CallContext,
    /// `None` on a route that is open to anyone.
    pub(crate) caller: Option<Caller>,
    pub(crate) host: Option<HeaderValue>,
    workspace: Option<WorkspaceId>,
    parameters: Parameters,
}

impl Call {
    /// Empty where the route's path has no such part.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).unwrap_or_default()
    }

    pub fn id(&self) -> &WorkspaceId {
        self.workspace.as_ref().expect("a route that is open to anyone uses no workspace")
    }

    /// The workspace, which exists from its first use.
    pub fn workspace(&self) -> Workspace {
        self.app.provisioner.workspace(self.id().clone())
    }

    /// The workspace, for a route that puts the caller's files in it.
    pub async fn receiving_workspace(&self) -> Answer<Workspace> {
        let workspace = self.workspace();
        if self.context.rights == Rights::Agent {
            // The mark would otherwise bring back a workspace that was destroyed just now.
            let _operation = workspace.lifecycle.operation(WakePolicy::AsNeeded).await?;
            workspace.lifecycle.mark_agent_files().await.map_err(napbox_base::Error::from)?;
        }
        Ok(workspace)
    }

    /// The workspace, for a route that is not to create it. A stdio server's own exists while that runs.
    pub async fn find_workspace(&self) -> Answer<Option<Workspace>> {
        let workspace = self.workspace();
        if workspace.site.is_served_on_stdio() {
            return Ok(Some(workspace));
        }
        Ok(self.app.provisioner.find_workspace(self.id().clone()).await?)
    }

    pub async fn existing_workspace(&self) -> Answer<Workspace> {
        self.find_workspace().await?.ok_or_else(|| {
            let why = format!("there is no workspace `{}`; it exists from its first use, or from a PUT", self.id());
            Failure::new(StatusCode::NOT_FOUND, why)
        })
    }
}
