use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use napbox_sandbox::Sandbox;
use napbox_sandbox::fake::FakeBackend;
use napbox_shared::WorkspaceId;
use tokio::time::sleep;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

struct Workspace {
    id: WorkspaceId,
    sandbox: Sandbox,
    slot: parking_lot::Mutex<Option<Slot>>,
    last_use: Instant,
    is_busy: AtomicBool,
}

#[async_trait]
impl Member for Workspace {
    fn id(&self) -> &WorkspaceId {
        &self.id
    }

    fn last_use(&self) -> Instant {
        self.last_use
    }

    fn must_stay_in_memory(&self) -> bool {
        !self.sandbox.is_asleep()
    }

    fn has_only_host_servers(&self) -> bool {
        false
    }

    async fn sleep_if_idle(self: Arc<Self>) {
        self.evict_if_idle().await;
    }

    async fn evict_if_idle(self: Arc<Self>) -> bool {
        if self.is_busy.load(Ordering::SeqCst) {
            return false;
        }
        self.sandbox.sleep(false).await;
        self.slot.lock().take().is_some()
    }

    fn evict_despite_jobs(self: Arc<Self>) -> bool {
        false
    }
}

fn pool(max_awake: usize, idle_timeout: Option<Duration>) -> Arc<Pool> {
    Pool::new(Limits { max_awake, max_awake_per_owner: 2, max_queued: 2, queue_timeout: MINUTE, idle_timeout })
}

fn ask(pool: &Arc<Pool>, id: &str) -> Result<BoxFuture<'static, Result<Slot>>> {
    let id = id.parse().unwrap();
    pool.ask_for_slot(&id, &Tenant::new(&id, None))
}

async fn wake(pool: &Arc<Pool>, id: &str, is_busy: bool) -> Arc<Workspace> {
    let slot = Some(ask(pool, id).unwrap().await.unwrap()).into();
    let sandbox = Sandbox::default();
    sandbox.wake("test", || Arc::new(FakeBackend::default()).start()).await.unwrap();
    let workspace = Arc::new(Workspace {
        id: id.parse().unwrap(),
        sandbox,
        slot,
        last_use: Instant::now(),
        is_busy: is_busy.into(),
    });
    pool.keep_while_running(&(workspace.clone() as _));
    workspace
}

#[tokio::test(start_paused = true)]
async fn the_longest_idle_gives_way_and_a_busy_one_never_does() {
    let pool = pool(3, None);
    let all = [wake(&pool, "busy", true).await, wake(&pool, "old", false).await, wake(&pool, "new", false).await];
    wake(&pool, "next", false).await;
    assert_eq!(all.map(|workspace| workspace.sandbox.is_asleep()), [false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once_and_a_waiter_at_the_timeout() {
    let pool = pool(1, None);
    let _busy = wake(&pool, "busy", true).await;
    let [waiting, leaving] = [(); 2].map(|()| ask(&pool, "any").unwrap());
    assert!(format!("{:#}", ask(&pool, "any").err().unwrap()).contains("`max_queued`"));
    drop(leaving);
    assert_eq!(pool.queued(), 1);
    let began = Instant::now();
    assert!(waiting.await.err().unwrap().to_string().contains("were in use for 1m"));
    assert_eq!((began.elapsed(), pool.queued(), pool.refusals.load(Ordering::SeqCst)), (MINUTE, 0, 2));
}

#[tokio::test(start_paused = true)]
async fn slots_go_out_in_the_order_of_arrival_until_it_closes() {
    let pool = pool(1, None);
    let taken = ask(&pool, "any").unwrap().await.unwrap();
    let [first, second] = [(); 2].map(|()| tokio::spawn(ask(&pool, "any").unwrap()));
    sleep(MINUTE / 2).await;
    drop(taken);
    let _slot = first.await.unwrap().unwrap();
    pool.close();
    assert_eq!(second.await.unwrap().err().unwrap().to_string(), SHUT_DOWN);
}

#[tokio::test(start_paused = true)]
async fn an_idle_workspace_is_held_until_its_timeout_and_then_let_go() {
    let pool = pool(1, Some(15 * MINUTE));
    let workspace = Arc::downgrade(&wake(&pool, "a", false).await);
    sleep(14 * MINUTE).await;
    assert!(!workspace.upgrade().unwrap().sandbox.is_asleep());
    sleep(2 * MINUTE).await;
    assert!(workspace.upgrade().is_none());
    assert_eq!(pool.free_slots(), 1);
}
