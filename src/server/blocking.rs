//! Clients' work that is too long for a core, and so runs on one of its blocking threads.

use std::io;
use std::rc::Rc;

use crate::io::blocking;
use crate::io::sync::Budget;
use crate::shard::Shard;

/// The threads also serve the drives, so each kind of work gets one of them at most.
#[derive(Clone, Copy)]
pub enum Work {
    Hashing,
    Validation,
    Spilling,
}

thread_local! {
    static TURNS: [Rc<Budget>; 3] = std::array::from_fn(|_| Budget::new(1));
}

impl Work {
    /// Calls of one kind run in the order in which they were made.
    pub async fn run<T: Send + 'static>(
        self,
        shard: &Shard,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let turn = TURNS.with(|turns| turns[self as usize].reserve(1)).await;
        // The thread goes on even if the caller gives up, and so must keep the turn.
        let running = shard.detach(async move {
            let _turn = turn;
            blocking(call).await
        });
        running.await
    }
}
