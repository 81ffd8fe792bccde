//! Starts tasks behind a box.
//!
//! tokio compiles its whole task machinery again for each type that it is given, which made up a tenth of the build.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use tokio::task::{JoinError, JoinHandle};

type Output = Box<dyn Any + Send>;

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(Box::pin(work) as BoxFuture<'static, T>)
}

/// Runs `work` on a thread that may block. It runs to its end even if the result is dropped.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Blocking<T> {
    Blocking(start_blocking(Box::new(|| Box::new(work()))), PhantomData)
}

fn start_blocking(work: Box<dyn FnOnce() -> Output + Send>) -> JoinHandle<Output> {
    tokio::task::spawn_blocking(work)
}

pub struct Blocking<T>(JoinHandle<Output>, PhantomData<fn() -> T>);

impl<T: 'static> Future for Blocking<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        join(&mut self.0, context).map_ok(|output| *output.downcast().expect("the work returns a `T`"))
    }
}

fn join(task: &mut JoinHandle<Output>, context: &mut Context<'_>) -> Poll<Result<Output, JoinError>> {
    Pin::new(task).poll(context)
}
