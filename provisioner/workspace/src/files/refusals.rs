//! Gives the gateway's failures with a file the kinds that the host's own have.

use std::io;

use napbox_base::ErrorKind;
use napbox_shared::link::Failure;

use crate::remote::is_closed_link;

/// On Linux, where the gateway runs. The numbers up to 34 are alike on every Unix.
const ELOOP: i32 = 40;

pub fn with_kind(error: anyhow::Error) -> anyhow::Error {
    let in_stream = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    if error.is::<Failure>() || in_stream.is_some_and(|cause| cause.is::<Failure>()) {
        let message = format!("the sandbox refused: {error:#}");
        match os_error_in(&message) {
            Some(ELOOP) => ErrorKind::Invalid.error(message),
            Some(number @ ..=34) => {
                ErrorKind::Conflict.error(message).like(io::Error::from_raw_os_error(number).kind())
            }
            _ => ErrorKind::Conflict.error(message),
        }
        .into()
    } else if error.chain().any(is_closed_link) {
        ErrorKind::Unavailable.error("the sandbox has just ended; try again").into()
    } else {
        error
    }
}

/// A failure crosses the link as text, in which an I/O error has its number.
fn os_error_in(message: &str) -> Option<i32> {
    message.rsplit_once("(os error ")?.1.split_once(')')?.0.parse().ok()
}
