//! What a tool takes and gives. One struct yields both the schema of its arguments and their parsing.
//!
//! The struct's doc comment describes the tool, and a field's its argument. A field may have
//! `#[schemars(extend("aliases" = ["other"]))]` for further spellings, and `extend("hidden" = true)` to be accepted
//! without being listed.

mod arguments;
mod output;
mod schema;

pub use arguments::Arguments;
pub use output::ToolOutput;
pub use schema::{Effect, Parameters, listed_schema, merge_schemas};

/// The two tools that reach every server's, which belong to no toolset.
pub const SERVER_TOOLS: [&str; 2] = ["mcp_tools", "mcp_call"];
