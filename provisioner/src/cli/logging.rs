//! Logs go to the standard error, since the standard output carries the protocol.

use std::time::SystemTime;
use std::{env, fmt};

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::progress_bar::LogWriter;

/// `muted` are targets to leave out.
pub fn start(muted: &[&str]) -> Result<()> {
    let level = match env::var("NAPBOX_LOG").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" | "warning" => LevelFilter::WARN,
        level => level
            .parse()
            .map_err(|_| anyhow!("NAPBOX_LOG must be off, error, warn, info, debug or trace, not {level:?}"))?,
    };
    // Below their warnings, libraries log whole messages and headers, secrets and all.
    let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("napbox", level);
    let filter = filter.with_targets(muted.iter().map(|target| (*target, LevelFilter::OFF)));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| LogWriter)
        .without_time()
        .with_target(false)
        // Reporting that the standard error is closed would panic.
        .log_internal_errors(false);
    let lines = match env::var("NAPBOX_LOG_FORMAT").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" | "text" => lines.boxed(),
        "json" => lines.event_format(JsonLines).boxed(),
        format => return Err(anyhow!("NAPBOX_LOG_FORMAT must be text or json, not {format:?}")),
    };
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}

/// One object a line: `time`, `level`, `message` and the event's own fields.
struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'span> LookupSpan<'span>,
    N: for<'writer> FormatFields<'writer> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = JsonFields(Map::new());
        fields.0.insert("time".into(), humantime::format_rfc3339_millis(SystemTime::now()).to_string().into());
        fields.0.insert("level".into(), event.metadata().level().as_str().to_ascii_lowercase().into());
        event.record(&mut fields);
        writeln!(writer, "{}", Value::Object(fields.0))
    }
}

struct JsonFields(Map<String, Value>);

impl Visit for JsonFields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
