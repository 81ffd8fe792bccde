//! Renders the session's report. As for a command, the text and the structured content each say everything.

use napbox_shared::protocol::{CommandState, Evaluation, PythonReport, SessionEnd};
use serde_json::{Value, json};

use crate::tool::Content;
use crate::tools::command_result::{describe_state, is_kill, output_file_note, push_line};
use crate::tools::images;
use crate::{FileChanges, Hints, ToolOutput};

/// As in the driver, which the code can change.
const MAX_IMAGES: usize = 16;

pub fn schema() -> Value {
    FileChanges::add_to_schema(json!({
        "type": "object",
        "properties": {
            "stdout": { "type": "string" },
            "stderr": { "type": "string" },
            "value": { "type": ["string", "null"], "description": "The last expression" },
            "error": { "type": ["string", "null"], "description": "The class of the exception" },
            "traceback": { "type": ["string", "null"] },
            "images": { "type": "integer" },
            "timed_out": { "type": "boolean" },
            "new_session": { "type": "boolean" },
            "session_ended": { "type": "boolean" },
            "truncated": { "type": "boolean" },
            "output_file": { "type": ["string", "null"] },
            "notes": { "type": "array", "items": { "type": "string" } },
        },
    }))
}

/// Why the variables of earlier calls are gone. `had_session` is whether the last result left the model with one.
pub fn new_session_notice(report: &PythonReport, restart: bool, had_session: bool) -> Option<String> {
    let lacks_name = report.outcome.as_ref().is_ok_and(|outcome| outcome.error.as_deref() == Some("NameError"));
    let cause = match report.earlier_end {
        _ if restart => return Some("This is a new Python session.".into()),
        _ if !report.is_new => return None,
        Some(end) => describe_end(end),
        None if had_session => "ended when its sandbox went to sleep or was lost".into(),
        // A conversation may be older than this process.
        None => {
            return lacks_name.then(|| "This is a new Python session, with no variables from earlier calls.".into());
        }
    };
    Some(format!("The last Python session {cause}, so its variables and imports are gone. This code ran in a new one."))
}

pub async fn render(hints: &Hints, mut report: PythonReport, notice: Option<String>) -> ToolOutput {
    let Evaluation { value, error, traceback, images, notes: drivers_notes } =
        report.outcome.as_mut().map(std::mem::take).unwrap_or_default();
    let mut notes: Vec<_> = notice.into_iter().chain(drivers_notes).chain(notes(hints, &report)).collect();
    notes.extend(hints.take_proxy_refusals());
    notes.extend(hints.for_failure(&[traceback.as_deref().unwrap_or_default(), &report.stderr]));
    let mut pictures = Vec::new();
    for image in images.into_iter().take(MAX_IMAGES) {
        match images::fit(image).await {
            Ok(fitted) => pictures.extend(fitted),
            Err(error) => notes.push(format!("An image is left out: {error:#}.")),
        }
    }
    let count = pictures.iter().filter(|content| matches!(content, Content::Image { .. })).count();

    let mut text = report.text;
    for (label, part) in [("[value]", &value), ("[error]", &traceback)] {
        if let Some(part) = part {
            if !text.is_empty() {
                push_line(&mut text, label);
            }
            push_line(&mut text, part);
        }
    }
    for note in &notes {
        push_line(&mut text, note);
    }
    let mut content = Vec::from_iter((!text.is_empty()).then_some(Content::Text { text }));
    content.extend(pictures);
    // The checkpoint's line needs a text at the end.
    match count {
        0 if content.is_empty() => content.push(Content::Text { text: "[no output]".into() }),
        0 => {}
        1 => content.push(Content::Text { text: "[1 image]".into() }),
        _ => content.push(Content::Text { text: format!("[{count} images]") }),
    }
    let mut structured = json!({
        "stdout": report.stdout,
        "stderr": report.stderr,
        "value": value,
        "error": error,
        "traceback": traceback,
        "images": count,
        "timed_out": report.timed_out,
        "new_session": report.is_new,
        "session_ended": report.outcome.is_err(),
        "truncated": report.truncated,
        "output_file": report.output_file,
    });
    if !notes.is_empty() {
        structured["notes"] = notes.into();
    }
    ToolOutput::of(content).with_structured(structured)
}

fn notes(hints: &Hints, report: &PythonReport) -> Vec<String> {
    let mut notes = Vec::new();
    if report.timed_out {
        let kept = if report.outcome.is_ok() { ", and the variables are kept" } else { "" };
        notes.push(format!(
            "The code timed out and was interrupted{kept}. Raise `timeout_ms` (it counts milliseconds) to give it longer."
        ));
    }
    if let Err(end) = report.outcome {
        let cause = describe_end(end);
        notes.push(format!("The Python session {cause}, so its variables are gone. The next call starts a new one."));
        notes.extend(hints.for_kill().filter(|_| matches!(end, SessionEnd::Exited(code) if is_kill(code))));
    }
    if report.truncated {
        notes.push(output_file_note(report.output_file.as_deref(), report.output_file_fault.as_deref()));
    }
    notes
}

fn describe_end(end: SessionEnd) -> String {
    match end {
        SessionEnd::Exited(code) => format!("ended ({})", describe_state(CommandState::Exited(code))),
        SessionEnd::Killed => "did not respond and was killed".into(),
    }
}
