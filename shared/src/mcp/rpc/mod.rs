//! JSON-RPC with raw payloads.

mod buffer;
mod error;
mod lines;
mod message;
mod questions;
mod raw;

pub use buffer::MessageBuffer;
pub use error::RpcError;
pub use lines::{MessageReader, write_messages};
pub use message::{Id, Message, Unreadable};
pub use questions::Questions;
pub use raw::{MAX_FIELD_BYTES, RawObject};
