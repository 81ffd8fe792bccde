//! What a route gives, with the status 200.

use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::Operation;

pub type Reply<T> = super::route::Answer<axum::Json<T>>;

pub trait Output: IntoResponse {
    const IS_TRANSFER: bool = false;

    fn describe(operation: &mut Operation<'_>);
}

impl<T: Serialize + JsonSchema> Output for axum::Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives_json::<T>();
    }
}

pub fn reply<T>(body: T) -> Reply<T> {
    Ok(axum::Json(body))
}

/// The outcome of a DELETE, which is safe to repeat.
#[derive(Serialize, JsonSchema)]
pub struct Removal {
    /// False if there was nothing to remove.
    pub removed: bool,
}
