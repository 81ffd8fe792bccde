//! Requests about a server's task. Its result gets what that of a call gets: the size limit and the notices.

use napbox_shared::mcp::front::append_text;
use napbox_shared::mcp::{Call, Outcome, RawObject, tasks};

use super::large_results;
use crate::{Reader, Workspace};

pub async fn answer(workspace: &Workspace, call: Call, reader: Reader) -> Outcome {
    let router = &workspace.servers.router;
    let (client, id) = (call.client.clone(), call.params.get::<String>(tasks::ID).unwrap_or_default());
    let is_result = call.method == tasks::RESULT;
    let answer = router.answer(call).await?;
    let result = if is_result { Some(answer.clone()) } else { answer.object("result") };
    let Some(mut result) = result.filter(|result: &RawObject| result.raw("content").is_some()) else {
        return Ok(answer);
    };
    let notices = workspace.lifecycle.take_notices(reader, None).await;
    large_results::fit(workspace, router.tool_of_task(&client, &id).await.as_ref(), &mut result).await;
    let refusals = workspace.lifecycle.sandbox.awake().map(|awake| awake.refusals.take_hints()).unwrap_or_default();
    for notice in notices.into_iter().chain(refusals) {
        append_text(&mut result, &notice);
    }
    Ok(if is_result { result } else { answer.with("result", &result) })
}
