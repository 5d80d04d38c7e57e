//! A backend that blocks the I/O thread. That stops every client, so it has a program of its own.
#![cfg(test)]

use std::sync::mpsc::channel;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use lock_core::store::{Moment, Op, State};
use lock_core::{Error, Loss, Token};

#[path = "client/stub.rs"]
mod stub;

#[test]
fn a_holder_learns_of_its_loss_while_the_io_thread_is_blocked() {
    let ((unblock, blocked), answered) = (channel::<()>(), OnceLock::new());
    let blocked = Mutex::new(blocked);
    let locks = stub::client(move |_: &Op| {
        if answered.set(()).is_err() {
            let _ = blocked.lock().unwrap().recv();
        }
        let until = Moment::now() + Duration::from_secs(1);
        Some(Ok(State::Held { token: Token::try_from(1_u64).unwrap(), until }))
    });
    let guard = pollster::block_on(locks.lock("report").into_future()).unwrap();
    let (tell, told) = channel();
    std::thread::spawn(move || tell.send(pollster::block_on(guard.lost())));
    let lost = told.recv_timeout(stub::LEASE * 3);
    drop(unblock);
    assert!(matches!(lost, Ok(Error::Lost { cause: Loss::Expired, .. })), "{lost:?}");
}
