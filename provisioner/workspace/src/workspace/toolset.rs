//! Tools, and how a toolset registers itself.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use napbox_config::Config;
use napbox_sandbox::Awake;
use serde_json::{Value, json};

use super::Workspace;
use crate::lifecycle::outcome_unknown;
use crate::remote::is_closed_link;
use crate::tool::listed_schema;
use crate::{Arguments, CallContext, CallRecord, DocumentFilter, Effect, Entry, Hints, Owner, Parameters, ToolOutput};

type Handler = dyn Fn(Call, Arguments) -> BoxFuture<'static, Result<ToolOutput>> + Send + Sync;
type Describe = for<'w> fn(&'w Workspace, &'w CallContext) -> BoxFuture<'w, String>;

/// A toolset, with whatever else it adds to a workspace.
#[async_trait]
pub trait Extension: Sync {
    /// In the order in which they are listed.
    fn tools(&self) -> &[Tool];

    fn is_on(&self, config: &Config) -> bool;

    /// The name and the `tools/list` entry of each tool that an agent has published through this extension.
    async fn published_tools(&self, _: &Workspace, _: &CallContext) -> Vec<(String, Value)> {
        Vec::new()
    }

    /// If `name` is a published tool, returns the tool that runs it when called with `name` and `arguments`.
    async fn caller_of(&self, _: &Workspace, _: &CallContext, _name: &str) -> Option<&Tool> {
        None
    }

    /// For an extension that stores documents: the filter that exports and imports them for this `owner`.
    fn document_filter(&self, _owner: Owner) -> Option<DocumentFilter> {
        None
    }

    async fn after_import(&self, _: &Workspace) {}
}

pub struct Tool {
    pub name: &'static str,
    effect: Effect,
    input_schema: fn(&Config) -> Value,
    output_schema: Option<fn() -> Value>,
    describe: Option<Describe>,
    handler: Box<Handler>,
}

pub struct Call {
    pub tool: &'static str,
    pub workspace: Workspace,
    pub context: CallContext,
    /// Its row in the timeline, which only `workspace_status` lacks.
    entry: Option<Entry>,
    /// Set by a handler that may change files. It is finished after the protected files have been checked.
    record: Arc<OnceLock<Arc<CallRecord>>>,
}

impl Tool {
    /// Dropping the handler's future cancels the call.
    pub fn new<P: Parameters, F>(name: &'static str, effect: Effect, handler: fn(Call, P) -> F) -> Self
    where
        F: Future<Output = Result<ToolOutput>> + Send + 'static,
    {
        let parsing = move |call, arguments: Arguments| async move { handler(call, arguments.parse()?).await };
        Self::with_own_parsing(name, effect, |_| listed_schema::<P>(), parsing)
    }

    /// For a handler that parses its arguments in steps, or formats its own errors.
    pub fn with_own_parsing<F: Future<Output = Result<ToolOutput>> + Send + 'static>(
        name: &'static str,
        effect: Effect,
        input_schema: fn(&Config) -> Value,
        handler: impl Fn(Call, Arguments) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = Box::new(move |call, arguments| handler(call, arguments).boxed());
        Self { name, effect, input_schema, output_schema: None, describe: None, handler }
    }

    pub(crate) fn with_output_schema(self, schema: fn() -> Value) -> Self {
        Self { output_schema: Some(schema), ..self }
    }

    /// For a description that depends on the workspace. `describe` must not wake it.
    pub(crate) fn described_by(self, describe: Describe) -> Self {
        Self { describe: Some(describe), ..self }
    }

    pub(crate) fn only_reads(&self) -> bool {
        self.effect == Effect::Reads
    }

    /// Its entry in `tools/list`.
    pub(crate) async fn entry(&self, workspace: &Workspace, context: &CallContext) -> Value {
        let mut schema = (self.input_schema)(&workspace.config());
        let mut description = schema.as_object_mut().and_then(|schema| schema.shift_remove("description"));
        if let Some(describe) = self.describe {
            description = Some(describe(workspace, context).await.into());
        }
        let mut entry = json!({ "name": self.name, "description": description });
        entry["inputSchema"] = schema;
        if let Some(output_schema) = self.output_schema {
            entry["outputSchema"] = output_schema();
        }
        if self.name == "skill" && context.cuts_texts {
            // Claude Code would otherwise keep the description, with the catalogue, from the model until it searches.
            entry["_meta"] = json!({ "anthropic/alwaysLoad": true });
        }
        entry["annotations"] = self.effect.annotations();
        entry
    }

    /// The one path by which a built-in tool is called. A failure is an output too, for the model to read.
    pub(crate) async fn call(
        &self,
        workspace: &Workspace,
        context: CallContext,
        arguments: Arguments,
        entry: Option<&Entry>,
    ) -> ToolOutput {
        let reader = context.reader;
        let lifecycle = &workspace.lifecycle;
        let (record, progress) = (Arc::<OnceLock<_>>::default(), context.progress.clone());
        let call = Call {
            tool: self.name,
            workspace: workspace.clone(),
            context,
            entry: entry.cloned(),
            record: record.clone(),
        };
        let mut output = match (self.handler)(call, arguments).await {
            Ok(output) => output,
            Err(error) if error.chain().any(is_closed_link) => {
                // Wait for the stop, so that the protected files have been checked, as after any call.
                lifecycle.sandbox.finish_stopping().await;
                return ToolOutput::failure(&anyhow::anyhow!(outcome_unknown(self.name)));
            }
            Err(error) => {
                ToolOutput::failure(&error).with_hint(Hints::of(lifecycle).await.for_tool_error(&format!("{error:#}")))
            }
        };
        // Programs poll the status, and would consume notices that are meant for the model.
        if self.name == "workspace_status" {
            return output;
        }
        if let Some(entry) = entry {
            // One that only reads may report an earlier run's exit code.
            output.note_in(entry, !matches!(self.effect, Effect::Reads));
        }
        let notices = lifecycle.take_notices(reader, entry).await;
        if let Some(record) = record.get() {
            output = output.with_changes(&record.finish(&progress).await);
        }
        if notices.is_empty() { output } else { output.with_notice(&notices.join("\n")) }
    }
}

impl Call {
    pub(crate) fn note_output_so_far(&self, text: &str) {
        self.entry.iter().for_each(|entry| entry.note_output_so_far(text));
    }

    pub(crate) async fn hints(&self) -> Hints {
        let mut hints = Hints::of(&self.workspace.lifecycle).await;
        hints.entry = self.entry.clone();
        hints
    }

    /// Has its row say how the job ends.
    pub(crate) fn note_new_job(&self, id: &str) {
        self.entry.iter().for_each(|entry| self.workspace.job_rows.add(id, entry));
    }

    /// `mentions` are the call's command, paths, folder and arguments, in which skills may be named.
    pub async fn wake(&self, mentions: &[&str]) -> Result<Arc<Awake>> {
        self.workspace.servers.wake_for(self.tool, mentions, &self.context.progress).await
    }

    /// Has what changes from now on recorded as this call's. Call it after [`wake`](Self::wake).
    pub(crate) async fn record_changes(&self, subject: &str) {
        let Some(entry) = &self.entry else { return };
        let record = self.workspace.record_changes(entry, self.tool, subject);
        self.record.get_or_init(|| record).begin(&self.context.progress).await;
    }

    /// Likewise, for a call that changes the one file `path`.
    pub(crate) async fn record_change_of(&self, path: &str) {
        let Some(entry) = &self.entry else { return };
        let record = self.workspace.record_changes(entry, self.tool, path);
        self.record.get_or_init(|| record).begin_alone(&self.context.progress).await;
    }

    /// Runs `work`, and reports `activity` once a second until it finishes.
    pub async fn during<T>(&self, activity: &str, work: impl Future<Output = T>) -> T {
        self.context.progress.during(activity, work).await
    }
}
