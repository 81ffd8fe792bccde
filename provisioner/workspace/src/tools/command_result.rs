//! Renders a command's report for `bash` and `job`.
//!
//! Some clients show the model only the text and others only the structured content, so each says everything.

use napbox_shared::protocol::{CommandState, Report};
use napbox_shared::terminal::plain_text;
use serde_json::{Value, json};

use crate::{FileChanges, Hints, ToolOutput};

pub fn schema() -> Value {
    FileChanges::add_to_schema(json!({
        "type": "object",
        "properties": {
            "exit_code": { "type": ["integer", "null"], "description": "Null unless it ran to its end" },
            "stdout": { "type": "string" },
            "stderr": { "type": "string" },
            "running": { "type": "boolean" },
            "timed_out": { "type": "boolean" },
            "truncated": { "type": "boolean" },
            "output_file": { "type": ["string", "null"] },
            "job_id": { "type": ["string", "null"] },
            "notes": { "type": "array", "items": { "type": "string" } },
        },
    }))
}

pub fn render(hints: &Hints, report: &Report) -> ToolOutput {
    let mut notes = notes(report);
    // `node -v | tail` exits with 0 even without node, so stderr is examined whatever the exit code.
    let stdout = if exit_code(report.state) == Some(0) && !report.may_hide_failure { "" } else { &report.stdout };
    notes.extend(hints.take_proxy_refusals());
    let [stderr, stdout] = [&report.stderr, stdout].map(|output| plain_text(output.as_bytes()));
    notes.extend(hints.for_failure(&[&stderr, &stdout]));
    notes.extend(hints.for_kill().filter(|_| exit_code(report.state).is_some_and(is_kill)));
    let mut text = report.text.clone();
    let job = report.job_id.as_ref().map(|id| format!("job {id}: ")).unwrap_or_default();
    push_line(&mut text, &format!("[{job}{}]", describe_state(report.state)));
    for note in &notes {
        push_line(&mut text, note);
    }
    let mut structured = json!({
        "exit_code": exit_code(report.state),
        "stdout": report.stdout,
        "stderr": report.stderr,
        "running": report.state == CommandState::Running,
        "timed_out": report.state == CommandState::TimedOut,
        "truncated": report.truncated,
        "output_file": report.output_file,
        "job_id": report.job_id,
    });
    if !notes.is_empty() {
        structured["notes"] = notes.into();
    }
    ToolOutput::text(text).with_structured(structured)
}

/// What the model should know beyond the output and the exit code.
fn notes(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    match report.state {
        CommandState::Running => {
            notes.push("It has not finished. Follow it with the `job` tool.".into());
        }
        CommandState::TimedOut => notes.push(
            "It was killed at its timeout, with all that it started. Raise `timeout_ms` (it counts \
             milliseconds) or leave it out."
                .into(),
        ),
        CommandState::Cancelled => notes.push("It was killed when its call was cancelled.".into()),
        CommandState::Exited(_) => {}
    }
    if report.truncated {
        notes.push(output_file_note(report.output_file.as_deref(), report.output_file_fault.as_deref()));
    }
    notes
}

/// Where to find output that was cut.
pub fn output_file_note(file: Option<&str>, fault: Option<&str>) -> String {
    match (file, fault) {
        (Some(file), None) => format!("The whole output is in {file}"),
        (Some(file), Some(fault)) => format!("Only the output's start is in {file}: {fault}"),
        (None, _) => format!("The whole output was not kept: {}", fault.unwrap_or("no file")),
    }
}

pub fn is_kill(exit_code: i32) -> bool {
    signal_name(exit_code) == Some("SIGKILL")
}

pub fn exit_code(state: CommandState) -> Option<i32> {
    match state {
        CommandState::Exited(code) => Some(code),
        CommandState::Running | CommandState::TimedOut | CommandState::Cancelled => None,
    }
}

pub fn describe_state(state: CommandState) -> String {
    match state {
        CommandState::Running => "running".into(),
        CommandState::TimedOut => "timed out".into(),
        CommandState::Cancelled => "cancelled".into(),
        CommandState::Exited(code) => match signal_name(code) {
            Some(signal) => format!("exit code {code}, as after {signal}"),
            None => format!("exit code {code}"),
        },
    }
}

/// The signal behind a shell's exit code. The numbers are Linux's, whatever the host.
fn signal_name(exit_code: i32) -> Option<&'static str> {
    #[rustfmt::skip]
    const NAMES: [(i32, &str); 10] = [
        (1, "SIGHUP"), (2, "SIGINT"), (4, "SIGILL"), (6, "SIGABRT"), (7, "SIGBUS"), (8, "SIGFPE"), (9, "SIGKILL"),
        (11, "SIGSEGV"), (13, "SIGPIPE"), (15, "SIGTERM"),
    ];
    NAMES.iter().find(|(number, _)| 128 + number == exit_code).map(|(_, name)| *name)
}

pub fn push_line(text: &mut String, line: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(line);
}
