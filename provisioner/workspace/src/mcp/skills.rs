//! Prompts, resources and the Skills extension: skills answer first, and the servers answer the rest.

use anyhow::Result;
use napbox_shared::mcp::router::{Kind, list_result, no_completions};
use napbox_shared::mcp::{Call, CallError, Outcome, RawObject, RpcError, method};
use napbox_skills::NotFound;
use napbox_skills::extension::SCHEME;
use serde_json::Value;

use crate::Workspace;

pub async fn answer(workspace: &Workspace, call: Call) -> Outcome {
    let router = &workspace.servers.router;
    let cursor = call.params.get::<String>("cursor");
    match (call.method.as_str(), Kind::listed_by(&call.method)) {
        (_, Some(Kind::Prompts)) => merge(workspace, &call, Kind::Prompts, workspace.skills.prompts()).await,
        (_, Some(Kind::Resources)) => merge(workspace, &call, Kind::Resources, workspace.skills.resources()).await,
        ("skills/list", _) => to_outcome(workspace.skills.list_entries(cursor.as_deref()).await),
        ("skills/get", _) => to_outcome(workspace.skills.get_entry(&call.required_text("uri")?).await),
        ("resources/directory/read", _) => {
            to_outcome(workspace.skills.read_directory(&call.required_text("uri")?, cursor.as_deref()).await)
        }
        (method::GET_PROMPT, _) => {
            let arguments = call.params.raw("arguments").map_or("{}", |arguments| arguments.get());
            match workspace.skills.get_prompt(&call.required_text("name")?, arguments).await {
                Err(error) if error.is::<NotFound>() && !router.is_empty() => router.answer(call).await,
                answered => to_outcome(answered),
            }
        }
        (method::READ_RESOURCE, _) => read_resource(workspace, call).await,
        (method::COMPLETE, _) if completes_a_skill(workspace, &call).await => Ok(no_completions()),
        _ => router.answer(call).await,
    }
}

/// Whether `uri` is a file of one of the workspace's skills, rather than of a server's.
pub async fn is_served_here(workspace: &Workspace, uri: &str) -> bool {
    uri.starts_with(SCHEME) && workspace.skills.read_resource(uri).await.is_ok()
}

async fn merge(
    workspace: &Workspace,
    call: &Call,
    kind: Kind,
    own: impl Future<Output = Result<Vec<Value>>>,
) -> Outcome {
    let (own, mut served) = tokio::join!(own, workspace.servers.router.list(&call.client, kind));
    let own = own.inspect_err(|error| tracing::warn!("cannot list the skills: {error:#}")).unwrap_or_default();
    let taken: std::collections::HashSet<_> = own.iter().filter_map(|entry| entry[kind.key()].as_str()).collect();
    served.retain(|entry| entry.get::<String>(kind.key()).is_none_or(|key| !taken.contains(key.as_str())));
    list_result(call, kind, &own.iter().map(RawObject::of).chain(served).collect::<Vec<_>>())
}

async fn read_resource(workspace: &Workspace, call: Call) -> Outcome {
    let uri = call.required_text("uri")?;
    let router = &workspace.servers.router;
    if !uri.starts_with(SCHEME) {
        return router.answer(call).await;
    }
    match workspace.skills.read_resource(&uri).await {
        // A server may serve skills of its own.
        Err(error) if error.is::<NotFound>() && router.lists_scheme_of(&call.client, &uri).await => {
            router.answer(call).await
        }
        Err(error) if error.is::<NotFound>() => Err(RpcError::resource_not_found(&uri, format!("{error:#}")).into()),
        read => to_outcome(read),
    }
}

async fn completes_a_skill(workspace: &Workspace, call: &Call) -> bool {
    let Some(name) = call.params.object("ref").and_then(|reference| reference.get::<String>("name")) else {
        return false;
    };
    workspace.skills.read(move |skills| skills.find_by_folder(&name).map(drop)).await.is_ok()
}

fn to_outcome(answered: Result<Value>) -> Outcome {
    match answered {
        Ok(result) => Ok(RawObject::of(&result)),
        Err(error) if error.is::<NotFound>() => Err(RpcError::invalid_params(format!("{error:#}")).into()),
        Err(error) => Err(CallError::Failed(format!("{error:#}"))),
    }
}
