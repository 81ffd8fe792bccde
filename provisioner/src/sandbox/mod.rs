//! A sandbox's life: asleep, waking, awake, asleep.

use std::sync::Arc;

use anyhow::Result;
use napbox_shared::link::{self, Channel, End, Link, LinkError};
use napbox_shared::protocol::{Ready, Reply, Request};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::backend::{Backend, Spec};

#[derive(Default)]
pub struct Sandbox {
    awake: Mutex<Option<Arc<Awake>>>,
}

/// A running sandbox.
pub struct Awake {
    link: Link,
    _process: tokio::process::Child,
}

impl Sandbox {
    /// The only way up.
    pub async fn wake(&self, backend: &dyn Backend, spec: &Spec) -> Result<Arc<Awake>> {
        let mut awake = self.awake.lock().await;
        if let Some(awake) = &*awake {
            return Ok(awake.clone());
        }
        let mut started = backend.start(spec).await?;
        link::send_hello(&mut started.stream, &started.settings).await?;
        link::receive_hello::<Reply<Ready>>(&mut started.stream).await??;
        let (link, _) = Link::start(started.stream, End::Host);
        Ok(awake.insert(Arc::new(Awake { link, _process: started.process })).clone())
    }

    pub async fn sleep(&self) {
        self.awake.lock().await.take();
    }
}

impl Awake {
    /// Begins an operation that has more to say than one reply. Dropping the channel cancels it.
    pub async fn open(&self, request: &Request) -> Result<Channel, LinkError> {
        self.link.open(request).await
    }

    /// Carries out an operation that has one reply.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.open(request).await?.receive::<Reply<T>>().await??)
    }
}
