//! The dashboard's and the screens' pages. They are part of the program, and hold no data.

use std::sync::Arc;

use axum::Router;
use axum::routing::{MethodRouter, get};

use napbox_http::{App, Routes};

/// No text can become markup or a script, and nothing is loaded from elsewhere.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; frame-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'; \
    require-trusted-types-for 'script'";
/// The agent's HTML lies in a frame within this page and inherits its policy: no origin, no request of any kind, and
/// by `frame-src` no navigation either.
const FRAME_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data: blob:; font-src data:; media-src data: blob:; frame-src 'none'; \
    frame-ancestors 'self'; form-action 'none'; base-uri about:";
const PROBE_POLICY: &str =
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; connect-src 'self'; frame-ancestors 'self'";

macro_rules! web {
    ($name:literal) => {
        include_str!(concat!("../../web/", $name))
    };
}

macro_rules! assets {
    ($($name:literal)*) => { &[$(($name, web!($name))),*] };
}

const ASSETS: &[(&str, &str)] = assets! {
    "contents.css" "skills.js" "servers.js" "files.js" "file.js"
    "icon.svg" "theme.css" "dashboard.css" "components.css" "screen.css"
    "timeline.css" "changes.js" "event.js" "event-details.js" "inbox.js" "usage.js" "sleep.js"
    "app.js" "api.js" "dom.js" "format.js" "icons.js" "widgets.js" "dialogs.js" "keys.js" "theme.js" "sidebar.js"
    "overview.js" "workspace.js" "timeline.js" "plans.js" "plan.js" "runs.js" "watchers.js"
    "screen-tab.js" "screen-page.js" "viewer.js"
    "companion.css" "confinement.js" "goal.js" "schedule.js"
};
const FRAME: &str = concat!(web!("frame.html"), web!("frame-theme.html"), web!("frame-client.html"));

pub fn dashboard() -> Routes {
    Router::new().route("/", page("dashboard.html", web!("dashboard.html")))
}

/// With the files that all pages share.
pub fn screens() -> Routes {
    let frame = [
        ("content-type", "text/html; charset=utf-8"),
        ("content-security-policy", FRAME_POLICY),
        // What that policy cannot forbid: WebRTC, preconnects and name lookups. The probe tells who obeys it.
        ("connection-allowlist", "()"),
        ("x-dns-prefetch-control", "off"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-cache"),
    ];
    let probe = [
        ("content-type", "text/html; charset=utf-8"),
        ("content-security-policy", PROBE_POLICY),
        ("connection-allowlist", r#"("*://*:*/assets/icon.svg")"#),
        ("cache-control", "no-cache"),
    ];
    let routes = Router::new()
        .route("/screens/{id}", page("screen.html", web!("screen.html")))
        .route("/assets/probe.html", get(move || std::future::ready((probe, web!("probe.html")))))
        .route("/assets/frame.html", get(move || std::future::ready((frame, FRAME))));
    ASSETS.iter().fold(routes, |routes, (name, text)| routes.route(&format!("/assets/{name}"), page(name, text)))
}

fn page(name: &str, text: &'static str) -> MethodRouter<Arc<App>> {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        ("content-type", media_type),
        ("content-security-policy", PAGE_POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-cache"),
    ];
    get(move || std::future::ready((headers, text)))
}
