//! How a dashboard gets the attention of stdio servers that have written nothing to the disk.
//!
//! Each waits on an abstract Unix socket, whose name follows from the state directory. Anyone can ring it, or pose as
//! one, so no data passes: a server answers by putting its card into the state directory, and hangs up.

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;
use std::time::Duration;

use napbox_shared::{resolve, sha256_hex};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

/// For the servers that no dashboard has rung yet.
const BELLS: usize = 64;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// A suspended server delays one request, and not each.
static UNANSWERED: Mutex<BTreeMap<String, (UnixStream, Instant)>> = Mutex::const_new(BTreeMap::new());

pub struct Bell(Option<UnixListener>);

impl Bell {
    pub fn hang(state_dir: &Path) -> Self {
        Self(names(state_dir).find_map(|name| UnixListener::bind(name).ok()))
    }

    /// Dropping the result and the bell tells the dashboards that the card is there.
    pub async fn rung(&self, state_dir: &Path) -> Option<UnixStream> {
        if let Some(bell) = &self.0 {
            return bell.accept().await.ok().map(|(ring, _)| ring);
        }
        // Only Linux has such sockets. Without one, a card can at least wait until it makes no new state directory.
        while !state_dir.exists() {
            sleep(LOOK_INTERVAL).await;
        }
        None
    }
}

/// Returns once each server that is running has put out its card.
pub async fn ring_all(state_dir: &Path) {
    let mut unanswered = UNANSWERED.lock().await;
    for name in names(state_dir) {
        if !unanswered.contains_key(&name)
            && let Ok(ring) = UnixStream::connect(&name).await
        {
            unanswered.insert(name, (ring, Instant::now() + ANSWER_TIMEOUT));
        }
    }
    for (name, (mut ring, deadline)) in mem::take(&mut *unanswered) {
        if timeout_at(deadline, ring.read_u8()).await.is_err() {
            unanswered.insert(name, (ring, deadline));
        }
    }
}

fn names(state_dir: &Path) -> impl Iterator<Item = String> + use<> {
    let digest = sha256_hex(resolve(state_dir).real.as_os_str().as_encoded_bytes());
    (0..BELLS).map(move |number| format!("\0napbox/{}/{number}", &digest[..32]))
}
