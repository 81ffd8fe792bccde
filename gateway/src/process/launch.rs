//! Starts one program through `posix_spawn`.
//!
//! The standard library would fork to start a session or to reset ignored signals, and forking costs page tables.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString, c_char, c_int, c_short};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{io, ptr};

use napbox_shared::is_program;
use rustix::process::Pid;

pub struct Program<'a> {
    /// The program, as a path or a name on the `PATH` of `env`, and its arguments.
    pub argv: Vec<OsString>,
    /// Its whole environment.
    pub env: &'a BTreeMap<String, String>,
    pub cwd: &'a Path,
    /// Otherwise its standard input is /dev/null.
    pub pipe_stdin: bool,
}

/// The file that a shell in `cwd` would run for `name`.
pub fn find_program(name: &Path, env: &BTreeMap<String, String>, cwd: &Path) -> Option<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Some(cwd.join(name));
    }
    let folders = env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str);
    let mut candidates = folders.split(':').map(|folder| cwd.join(folder).join(name));
    candidates.find(|path| is_program(path))
}

/// Marks the descriptors inherited from the parent close-on-exec, so that children do not get them.
#[allow(unsafe_code)]
pub fn withhold_inherited_descriptors() {
    // SAFETY: both calls only set a flag on descriptors, and fail harmlessly on those that are not open.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
            for descriptor in 3..1024 {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}

/// Starts `program` on these standard streams, as a session leader with every signal at its default.
#[allow(unsafe_code)]
pub fn launch(program: &Program, streams: [OwnedFd; 3]) -> io::Result<Pid> {
    let name = program.argv.first().ok_or(io::ErrorKind::InvalidInput)?;
    let path = find_program(name.as_ref(), program.env, program.cwd);
    let path = path.ok_or(io::Error::from_raw_os_error(libc::ENOENT))?;
    let path = CString::new(path.into_os_string().into_vec())?;
    let cwd = CString::new(program.cwd.as_os_str().as_bytes())?;
    let argv = program.argv.iter().map(|argument| CString::new(argument.as_bytes()));
    let argv = argv.collect::<Result<Vec<_>, _>>()?;
    let env = program.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
    let env = env.collect::<Result<Vec<_>, _>>()?;
    let argv_pointers = null_terminated(&argv);
    let env_pointers = null_terminated(&env);
    let flags = libc::POSIX_SPAWN_SETSID as c_int | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;

    let mut actions = MaybeUninit::uninit();
    let mut attributes = MaybeUninit::uninit();
    let actions = actions.as_mut_ptr();
    let attributes = attributes.as_mut_ptr();
    let no_signals = MaybeUninit::<libc::sigset_t>::zeroed();
    let mut all_signals = MaybeUninit::<libc::sigset_t>::uninit();
    let mut pid = 0;
    // SAFETY: each object is initialised before its use and destroyed once, a signal set is plain bits, and the
    // strings, the pointer lists and the descriptors all outlive the call.
    unsafe {
        // `sigfillset` leaves out the C library's own signals, which the child would then ignore.
        all_signals.as_mut_ptr().write_bytes(0xff, 1);
        check(libc::posix_spawnattr_init(attributes))?;
        check(libc::posix_spawn_file_actions_init(actions))?;
        let outcome = (|| {
            check(libc::posix_spawnattr_setflags(attributes, flags as c_short))?;
            check(libc::posix_spawnattr_setsigdefault(attributes, all_signals.as_ptr()))?;
            check(libc::posix_spawnattr_setsigmask(attributes, no_signals.as_ptr()))?;
            for (number, stream) in (0..).zip(&streams) {
                check(libc::posix_spawn_file_actions_adddup2(actions, stream.as_raw_fd(), number))?;
            }
            check(libc::posix_spawn_file_actions_addchdir_np(actions, cwd.as_ptr()))?;
            let argv = argv_pointers.as_ptr();
            let env = env_pointers.as_ptr();
            check(libc::posix_spawn(&mut pid, path.as_ptr(), actions, attributes, argv, env))
        })();
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        outcome?;
    }
    Pid::from_raw(pid).ok_or_else(|| io::Error::other("posix_spawn gave no process id"))
}

fn null_terminated(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

fn check(error_number: c_int) -> io::Result<()> {
    if error_number == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error_number)) }
}
