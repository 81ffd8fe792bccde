//! What a tool returns.

use serde::Serialize;
use serde_json::Value;

use crate::{Entry, FileChanges};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolOutput {
    pub content: Vec<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Value>,
    pub is_error: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Content {
    Text { text: String },
    Image { data: String, mime_type: &'static str },
}

impl ToolOutput {
    pub fn text(text: impl Into<String>) -> Self {
        Self::of(vec![Content::Text { text: text.into() }])
    }

    pub(crate) fn of(content: Vec<Content>) -> Self {
        Self { content, structured_content: None, is_error: false }
    }

    /// The same JSON as text and as structured content.
    pub fn json(data: Value) -> Self {
        Self::text(data.to_string()).with_structured(data)
    }

    pub fn failure(error: &anyhow::Error) -> Self {
        Self { is_error: true, ..Self::text(format!("{error:#}")) }
    }

    /// Prepends `notice` to the text, and adds it to the structured result for clients that show only that.
    pub fn with_notice(mut self, notice: &str) -> Self {
        match self.content.first_mut() {
            Some(Content::Text { text }) => *text = format!("{notice}\n\n{text}"),
            _ => self.content.push(Content::Text { text: notice.into() }),
        }
        if let Some(Value::Object(structured)) = &mut self.structured_content {
            structured.insert("notice".into(), notice.into());
        }
        self
    }

    /// Ends the text with `hint`, on a line of its own.
    pub fn with_hint(mut self, hint: Option<String>) -> Self {
        if let (Some(Content::Text { text }), Some(hint)) = (self.content.last_mut(), hint) {
            *text = format!("{text}\n{hint}");
        }
        self
    }

    /// Says what the call did to files.
    pub(crate) fn with_changes(mut self, changes: &FileChanges) -> Self {
        if let Some(Value::Object(structured)) = &mut self.structured_content {
            changes.add_to(structured);
        }
        self.with_hint(changes.line())
    }

    /// Gives the timeline its text and, if it `may_run_code`, how that ended.
    pub(crate) fn note_in(&self, entry: &Entry, may_run_code: bool) {
        for (index, content) in self.content.iter().enumerate() {
            entry.note_output(if index > 0 { b"\n" } else { b"" });
            entry.note_output(if let Content::Text { text } = content { text.as_bytes() } else { b"[image]" });
        }
        let Some(run) = self.structured_content.as_ref().filter(|_| may_run_code) else { return };
        let exit_code = run["exit_code"].as_i64();
        entry.note_exit(exit_code);
        let (has_raised, has_session_ended) = (run["traceback"].is_string(), run["session_ended"] == true);
        if run["timed_out"] == true {
            entry.note_bad_end("Timed out");
        } else if has_raised || has_session_ended {
            entry.note_bad_end(if has_raised { "Exception" } else { "Session ended" });
        } else if run["running"] == true {
            return entry.remark(&format!("Left running as job {}", run["job_id"].as_str().unwrap_or_default()));
        } else if run.get("exit_code").is_some_and(Value::is_null) {
            entry.note_bad_end("Killed");
        } else if exit_code.is_none_or(|code| code == 0) {
            return;
        }
        let mut texts = ["traceback", "stderr", "stdout"].into_iter().filter_map(|name| run[name].as_str());
        entry.note_complaint(texts.find(|text| !text.is_empty()).unwrap_or_default().as_bytes());
    }

    pub fn with_structured(self, structured: Value) -> Self {
        Self { structured_content: Some(structured), ..self }
    }
}
