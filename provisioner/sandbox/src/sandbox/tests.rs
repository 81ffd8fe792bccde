use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::join_all;
use napbox_shared::protocol::Request;
use tokio::time::{Instant, sleep, timeout};

use super::{Awake, Loss, Sandbox, WorkspaceState};
use crate::fake::{DELAY, FakeBackend, TIMEOUT};

#[derive(Default)]
struct Rig {
    sandbox: Sandbox,
    backend: Arc<FakeBackend>,
}

impl Rig {
    async fn wake(&self) -> Result<Arc<Awake>, String> {
        self.sandbox.wake("test", || self.backend.start()).await.map_err(|error| error.to_string())
    }

    fn running(&self) -> usize {
        self.backend.running.load(SeqCst)
    }
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_start_which_outlasts_the_first() {
    let rig = Rig::default();
    assert!(timeout(DELAY / 2, rig.wake()).await.is_err());
    assert_eq!(rig.sandbox.snapshot().state, WorkspaceState::Waking);
    for awake in join_all((0..5).map(|_| rig.wake())).await {
        assert_eq!(awake.unwrap().sandbox_id(), "0");
    }
    assert_eq!(rig.backend.starts.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_is_told_to_all_and_tried_afresh() {
    let rig = Rig::default();
    rig.backend.fails.store(true, SeqCst);
    for outcome in join_all([rig.wake(), rig.wake()]).await {
        assert_eq!(outcome.err().unwrap(), "cannot start the sandbox: no room");
    }
    rig.backend.fails.store(false, SeqCst);
    assert_eq!(rig.wake().await.unwrap().sandbox_id(), "1");
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_never_answers_is_stopped_at_the_timeout() {
    let rig = Rig::default();
    rig.backend.is_frozen.store(true, SeqCst);
    let began = Instant::now();
    assert!(rig.wake().await.err().unwrap().contains("not ready within 30s"));
    assert_eq!(began.elapsed(), TIMEOUT + DELAY);
    assert_eq!(rig.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_wake_waits_for_the_last_sandbox_to_be_gone() {
    let rig = Rig::default();
    let first = rig.wake().await.unwrap();
    drop(rig.sandbox.sleep(true));
    let began = Instant::now();
    rig.wake().await.unwrap();
    assert_eq!(began.elapsed(), 2 * DELAY);
    assert!(first.is_gone());
    assert!(matches!(rig.sandbox.take_loss(), Some(Loss::Slept)));
}

#[tokio::test(start_paused = true)]
async fn sleep_during_a_start_leaves_nothing_running() {
    let rig = Rig::default();
    let closing = async {
        sleep(DELAY / 2).await;
        rig.sandbox.sleep(false).await;
    };
    assert!(tokio::join!(rig.wake(), closing).0.err().unwrap().contains("closed meanwhile"));
    assert_eq!(rig.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_death_is_told_once_with_its_cause() {
    let rig = Rig::default();
    rig.wake().await.unwrap();
    rig.backend.kill();
    sleep(2 * DELAY).await;
    assert!(rig.sandbox.is_asleep());
    assert!(matches!(rig.sandbox.take_loss(), Some(Loss::Died(Some(cause))) if cause == "it was killed"));
    assert!(rig.sandbox.take_loss().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_gateway_is_kept_while_it_answers_and_given_up_once_it_does_not() {
    let rig = Rig::default();
    let awake = rig.wake().await.unwrap();
    sleep(100 * TIMEOUT).await;
    assert!(!awake.is_gone());
    rig.backend.is_frozen.store(true, SeqCst);
    sleep(2 * TIMEOUT).await;
    assert!(awake.is_gone());
    assert_eq!(rig.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn dropping_it_stops_the_sandbox() {
    let rig = Rig::default();
    rig.wake().await.unwrap();
    let Rig { sandbox, backend } = rig;
    drop(sandbox);
    sleep(2 * DELAY).await;
    assert_eq!(backend.running.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn operations_that_can_last_get_224_channels_and_others_the_rest() {
    let rig = Rig::default();
    let awake = rig.wake().await.unwrap();
    rig.backend.is_frozen.store(true, SeqCst);
    let open = async |request| timeout(TIMEOUT, awake.open(&request)).await.map(Result::unwrap);
    let mut held = Vec::new();
    for _ in 0..224 {
        held.push(open(Request::Connect(80)).await.unwrap());
    }
    assert!(open(Request::Connect(80)).await.is_err() && open(Request::CpuTime).await.is_ok());
    held.pop();
    assert!(open(Request::Connect(80)).await.is_ok());
}
