//! The REST API: a thin layer over the library. The router and the OpenAPI document are both built from [`table`].

mod body;
mod contents;
mod dashboard;
mod files;
mod input;
mod metrics;
mod openapi;
mod output;
mod route;
mod table;
mod tokens;
mod transfer;
mod workspaces;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodFilter, on};
use http::{Method, StatusCode};

use super::{App, Failure, Scope};

pub fn router(scope: Scope) -> Router<Arc<App>> {
    let (mut router, mut routes) = (Router::new(), dashboard::screen_routes());
    if scope != Scope::Screens {
        routes.extend(table::routes().into_iter().chain(dashboard::routes()));
    }
    for route in routes.into_iter().map(Arc::new) {
        let method = MethodFilter::try_from(route.method.clone()).expect("the table has only usual methods");
        let paths = match route.path.strip_suffix("{path}") {
            Some(start) => vec![format!("{start}{{*path}}")],
            None => vec![route.path.clone(), format!("{}/", route.path)],
        };
        let answer = on(method, async move |State(app), request: Request| route.answer(app, request).await);
        router = paths.iter().fold(router, |router, path| router.route(path, answer.clone()));
    }
    router.method_not_allowed_fallback(async |method: Method| {
        let why = format!("this path does not take {method}; the Allow header has the methods that it does");
        Failure::new(StatusCode::METHOD_NOT_ALLOWED, why)
    })
}
