//! One value, from one thread to another.
//!
//! The value travels boxed, since a channel for each type of result made a tenth of the crate's code.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

pub(crate) struct Giver<T>(SyncSender<Box<dyn Any + Send>>, PhantomData<fn(T)>);

pub(crate) struct Taker<T>(Receiver<Box<dyn Any + Send>>, PhantomData<fn() -> T>);

pub(crate) fn handover<T>() -> (Giver<T>, Taker<T>) {
    let (sender, receiver) = sync_channel(1);
    (Giver(sender, PhantomData), Taker(receiver, PhantomData))
}

impl<T: Send + 'static> Giver<T> {
    /// The value is dropped if nobody wants it any more.
    pub(crate) fn give(self, value: T) {
        drop(self.0.send(Box::new(value)));
    }
}

impl<T: 'static> Taker<T> {
    pub(crate) fn take_within(&self, time: Duration) -> Result<T, RecvTimeoutError> {
        self.0.recv_timeout(time).map(|value| *value.downcast().expect("its giver has the same type"))
    }
}
