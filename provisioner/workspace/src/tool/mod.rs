//! A tool's input and output. One struct defines both the schema of its arguments and their parsing.
//!
//! The struct's doc comment describes the tool, and each field's describes that argument. A field may have
//! `#[schemars(extend("aliases" = ["other"]))]` for alternative names, and `extend("hidden" = true)` to be accepted
//! without being listed.

mod arguments;
mod output;
mod schema;

pub use arguments::Arguments;
pub use output::{Content, ToolOutput};
pub use schema::{Effect, Parameters, listed_schema, merge_schemas};

/// The two tools that list and call any server's tools. They belong to no toolset.
pub const SERVER_TOOLS: [&str; 2] = ["mcp_tools", "mcp_call"];
