//! The Foundry: a snapshot of a project is tested, and then published as a tool that never changes.

pub mod approval;
mod call;
pub mod catalogue;
mod expectation;
pub mod manifest;
mod schema;
mod snapshot;
mod template;
mod trial;

pub use call::call;
pub use trial::{TestedSnapshot, test};
