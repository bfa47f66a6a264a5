//! Makes the engine's writes durable, in order, while it goes on hearing and answering its peers.
//!
//! When a write fails, the engine is made afresh from what is on disk, as after a crash.

use std::rc::Rc;
use std::time::Duration;

use super::Quorum;
use super::engine::Engine;
use crate::quorum::log::{Ballot, MetadataLog, Update};

/// How long a node whose log has failed keeps quiet, which lets the others carry on without it.
const FAILURE_REST: Duration = Duration::from_secs(3);

/// Why the engine must take no input.
#[derive(Clone, Copy)]
pub(super) enum Halt {
    Failed,
    /// The node must come back as a new member.
    Amnesia,
    /// For good. It has the registration that has ended cleanly, if one has.
    Closing(Option<i64>),
    Closed,
}

impl Quorum {
    /// Ends the node's part in the group. Nothing is being written on return.
    pub async fn close(&self, stopped_epoch: Option<i64>) {
        self.halt.replace(Some(Halt::Closing(stopped_epoch)));
        self.wake_writer.notify();
        self.changed.notify();
        self.changed.until(|| matches!(*self.halt.borrow(), Some(Halt::Closed))).await;
    }

    pub(super) async fn write_all(self: Rc<Self>, mut log: MetadataLog) {
        loop {
            let due = || self.halt.borrow().is_some() || !self.writes.borrow().is_empty();
            self.wake_writer.until(due).await;
            let (halt, ballot) = (*self.halt.borrow(), log.state().ballot.clone());
            match halt {
                None => {
                    self.write_next(&mut log).await;
                    continue;
                }
                Some(Halt::Failed) if self.transport.is_some() => {
                    self.runtime.sleep(FAILURE_REST).await
                }
                Some(Halt::Failed) => {}
                Some(Halt::Amnesia) => {
                    tracing::warn!(
                        "the metadata log has lost entries; joining again as a new member"
                    );
                    amend(&mut log, Ballot { member_id: self.runtime.random().max(1), ..ballot })
                        .await;
                }
                Some(Halt::Closing(stopped_epoch)) => {
                    if let Some(stopped_epoch) = stopped_epoch {
                        amend(&mut log, Ballot { stopped_epoch, ..ballot }).await;
                    }
                    break;
                }
                Some(Halt::Closed) => break,
            }
            self.writes.take();
            self.engine.replace(Engine::new(log.state().clone()));
            self.halt.borrow_mut().take_if(|halt| !matches!(halt, Halt::Closing(_)));
            self.changed.notify();
        }
        self.halt.replace(Some(Halt::Closed));
        self.changed.notify();
    }

    async fn write_next(&self, log: &mut MetadataLog) {
        let write = self.writes.borrow_mut().pop_front().expect("one is due");
        self.writing_since.set(Some(self.runtime.now()));
        let outcome = match &write.update {
            Some(update) => {
                log.write(update).await.map(|changes| Some((log.state().clone(), changes)))
            }
            None => Ok(None),
        };
        self.writing_since.set(None);
        match outcome {
            Ok(outcome) => {
                let waiting = self.drive(|engine| engine.written(write, outcome));
                self.send(&self.engine.borrow(), waiting.unwrap_or_default());
            }
            Err(error) => {
                tracing::error!("{error}");
                let count = self.failures.borrow().0 + 1;
                self.failures.replace((count, Some(error.into())));
                self.halt.borrow_mut().get_or_insert(Halt::Failed);
            }
        }
        self.changed.notify();
    }
}

/// Both uses are safe to fail: the first is tried again, and the second only saves time.
async fn amend(log: &mut MetadataLog, ballot: Ballot) {
    if let Err(error) = log.write(&Update { ballot, ..Update::default() }).await {
        tracing::error!("{error}");
    }
}
