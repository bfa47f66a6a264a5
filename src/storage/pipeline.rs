//! Several writes to one file in flight, made durable as an unbroken prefix.
//!
//! One sync runs at a time, and covers the oldest writes that had all completed when it began. Two
//! at once would not do: Linux reports an error to only one of them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;

use super::error::{Error, Result};

/// A write or a sync. It starts no later than its first poll.
pub type Step<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

/// Writes that are not durable yet, each with a `T` that says what it holds.
pub struct Pipeline<'a, T> {
    /// Oldest first. A write that has completed has no step.
    writes: VecDeque<(Option<Step<'a>>, T)>,
    /// With the number of writes that it covers.
    sync: Option<(Step<'a>, usize)>,
    error: Option<Error>,
}

impl<T> Default for Pipeline<'_, T> {
    fn default() -> Self {
        Self { writes: VecDeque::new(), sync: None, error: None }
    }
}

impl<'a, T> Pipeline<'a, T> {
    /// What is in flight, oldest first.
    pub fn items(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.writes.iter().map(|(_, item)| item)
    }

    /// The newest write, unless there is none or something has failed. Only then may another follow.
    pub fn newest(&self) -> Option<&T> {
        self.items().next_back().filter(|_| self.error.is_none())
    }

    /// Whether nothing is in flight.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Adds a write that needs a sync.
    pub fn push(&mut self, write: Step<'a>, item: T) {
        self.writes.push_back((Some(write), item));
    }

    /// Adds a write that is its own sync. Nothing else may be in flight.
    pub fn push_durable(&mut self, write: Step<'a>, item: T) {
        assert!(self.is_empty(), "a durable write covers no other");
        self.writes.push_back((None, item));
        self.sync = Some((write, 1));
    }

    /// Gives the oldest writes once they are durable. `sync` is given the newest that it must cover.
    /// An error comes only when nothing is in flight any more, and leaves every item in place.
    pub fn poll_durable(
        &mut self,
        context: &mut Context<'_>,
        sync: impl FnOnce(&T) -> Step<'a>,
    ) -> Poll<Result<SmallVec<[T; 1]>>> {
        for (write, _) in &mut self.writes {
            if let Some(Poll::Ready(outcome)) = write.as_mut().map(|it| it.as_mut().poll(context)) {
                *write = None;
                note(&mut self.error, outcome);
            }
        }
        let written = self.writes.iter().take_while(|(write, _)| write.is_none()).count();
        if self.sync.is_none() && self.error.is_none() && written > 0 {
            self.sync = Some((sync(&self.writes[written - 1].1), written));
        }
        if let Some((step, count)) = &mut self.sync {
            let (outcome, count) = (ready!(step.as_mut().poll(context)), *count);
            self.sync = None;
            note(&mut self.error, outcome);
            if self.error.is_none() {
                return Poll::Ready(Ok(self.writes.drain(..count).map(|(_, item)| item).collect()));
            }
        }
        let has_ended = written == self.writes.len();
        self.error.take_if(|_| has_ended).map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }
}

/// A shortage is waited out, so it must not hide any other error.
fn note(known: &mut Option<Error>, outcome: Result<()>) {
    if let Err(error) = outcome
        && known.as_ref().is_none_or(Error::is_shortage)
    {
        *known = Some(error);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::task::Waker;

    use super::*;
    use crate::storage::commit::Commit;

    /// Three writes that the test completes, and the syncs that have begun, each with its newest write.
    #[derive(Default)]
    struct Scene {
        pipeline: Pipeline<'static, usize>,
        writes: [Commit; 3],
        syncs: RefCell<Vec<(usize, Commit)>>,
    }

    fn step(commit: &Commit) -> Step<'static> {
        let commit = commit.clone();
        Box::pin(async move { commit.durable().await })
    }

    impl Scene {
        fn new() -> Self {
            let mut scene = Self::default();
            (0..3).for_each(|index| scene.pipeline.push(step(&scene.writes[index]), index));
            scene
        }

        fn poll(&mut self) -> Poll<Option<Vec<usize>>> {
            let sync = |newest: &usize| {
                let commit = Commit::default();
                self.syncs.borrow_mut().push((*newest, commit.clone()));
                step(&commit)
            };
            let polled = self.pipeline.poll_durable(&mut Context::from_waker(Waker::noop()), sync);
            polled.map(|outcome| outcome.ok().map(SmallVec::into_vec))
        }

        fn syncs(&self) -> Vec<usize> {
            self.syncs.borrow().iter().map(|(newest, _)| *newest).collect()
        }
    }

    #[test]
    fn a_sync_covers_only_the_prefix_that_had_completed_when_it_began() {
        let mut scene = Scene::new();
        scene.writes[2].finish(true);
        assert_eq!((scene.poll(), scene.syncs()), (Poll::Pending, vec![]));
        scene.writes[0].finish(true);
        assert_eq!((scene.poll(), scene.syncs()), (Poll::Pending, vec![0]));
        scene.writes[1].finish(true);
        assert_eq!((scene.poll(), scene.syncs()), (Poll::Pending, vec![0]));
        scene.syncs.borrow()[0].1.finish(true);
        assert_eq!(scene.poll(), Poll::Ready(Some(vec![0])));
        assert_eq!((scene.poll(), scene.syncs()), (Poll::Pending, vec![0, 2]));
        scene.syncs.borrow()[1].1.finish(true);
        assert_eq!(scene.poll(), Poll::Ready(Some(vec![1, 2])));
    }

    #[test]
    fn after_a_failure_nothing_is_synced_and_the_error_waits_for_every_write() {
        let mut scene = Scene::new();
        scene.writes[1].finish(false);
        scene.writes[0].finish(true);
        assert_eq!((scene.poll(), scene.pipeline.newest()), (Poll::Pending, None));
        scene.writes[2].finish(true);
        assert_eq!((scene.poll(), scene.syncs()), (Poll::Ready(None), vec![]));
    }
}
