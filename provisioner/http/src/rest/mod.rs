//! The REST API: a thin layer over the library. The router and the OpenAPI document are both built from [`table`].

mod contents;
mod exec;
mod files;
mod history;
pub mod input;
mod links;
mod metrics;
mod openapi;
pub mod output;
mod requests;
pub mod route;
pub(crate) mod table;
mod tokens;
mod transfer;
mod usage;
mod workspaces;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodFilter, on};
use http::{Method, StatusCode};

use crate::{Failure, Routes};
pub use files::FileOrListing;
use route::Route;

pub fn router(routes: Vec<Route>) -> Routes {
    let mut router = Router::new();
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
