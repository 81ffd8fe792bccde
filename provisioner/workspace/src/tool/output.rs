//! What a tool returns.

use serde::Serialize;
use serde_json::Value;

use crate::FileChanges;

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

    pub fn with_structured(self, structured: Value) -> Self {
        Self { structured_content: Some(structured), ..self }
    }
}
