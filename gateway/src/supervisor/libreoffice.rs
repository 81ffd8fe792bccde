//! Tells LibreOffice that it cannot write /tmp, so that it makes its socket in `OSL_SOCKET_PATH`.
//!
//! It asks `access`, which knows nothing of Landlock. Its launcher asks too, and gives up if it hears the truth.

use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::listener::{Answer, Notification};
use super::lookup::{self, PathAt};
use super::own_files::OwnFiles;

/// The call that libc's `access` makes, and the index of its path. The mode follows that.
#[cfg(target_arch = "x86_64")]
pub const ACCESS: (libc::c_long, usize) = (libc::SYS_access, 0);
#[cfg(not(target_arch = "x86_64"))]
pub const ACCESS: (libc::c_long, usize) = (libc::SYS_faccessat, 1);

const FOLDERS: [&[u8]; 2] = [b"/tmp", b"/var/tmp"];
const MAX_PATH_BYTES: usize = 16;

/// The call changes nothing, so any other is left to the kernel.
pub fn answer_access(call: &Notification, own: &OwnFiles) -> Answer {
    let is_closed = || -> Result<bool> {
        let caller = Caller::open(call.thread)?;
        let path = caller.text(call.arguments[ACCESS.1], MAX_PATH_BYTES, Errno::NAMETOOLONG)?.into_bytes();
        let at = PathAt { folder: libc::AT_FDCWD, path, follows: true };
        Ok(FOLDERS.contains(&at.path.as_slice())
            && caller.runs("soffice.bin")?
            && !own.includes(&lookup::find(&caller, &at)?)?)
    };
    if is_closed() == Ok(true) { Answer::Done(Err(Errno::ACCESS)) } else { Answer::Proceed }
}
