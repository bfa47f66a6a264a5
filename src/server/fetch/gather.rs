//! Collects a fetch's answers from the cores that own its partitions, reading no record twice.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use hashlink::LinkedHashMap;

use super::Terms;
use super::session::{Changes, Session};
use crate::shard::{BySlot, FetchShare, Fetched, Locality, Poll, Shard, SubscriptionId};

/// Up to this limit each core reads as if it were alone, so that the reply can be filled strictly
/// in the request's order. A larger one is shared, and goes to whichever core reads first.
const UNSHARED_MAX_BYTES: usize = 1 << 20;

/// One fetch's polls of its partitions' owners, and the answers so far.
pub struct Gather<'a> {
    shard: &'a Rc<Shard>,
    subscription: SubscriptionId,
    terms: Terms,
    locality: Option<Locality>,
    owners: Vec<usize>,
    changes: Changes,
    share: Arc<FetchShare>,
    /// The latest answer for each slot.
    fetched: LinkedHashMap<usize, Fetched, BySlot>,
    bytes: usize,
    /// Whether waiting is pointless: there is an error or a redirect, or more than was read.
    urgent: bool,
}

fn is_urgent(answer: &Fetched) -> bool {
    answer.preferred_replica.is_some() || answer.read.as_ref().map_or(true, |read| read.more)
}

impl<'a> Gather<'a> {
    pub fn new(shard: &'a Rc<Shard>, session: &Session, changes: Changes, terms: Terms) -> Self {
        let cores = session.subscribed.len();
        // The core that is asked first gets the bytes first, so that turn goes round.
        let rotated = (0..cores).map(|core| (core + session.next_epoch as usize) % cores);
        Self {
            shard,
            subscription: session.subscription,
            terms,
            locality: session.locality.clone(),
            owners: rotated.filter(|core| session.subscribed[*core]).collect(),
            changes,
            share: FetchShare::new(terms.max_bytes > UNSHARED_MAX_BYTES, terms.min_bytes > 1),
            fetched: LinkedHashMap::default(),
            bytes: 0,
            urgent: false,
        }
    }

    /// `failed` has the answers for the partitions that have no owner.
    pub async fn run(mut self, failed: Vec<Fetched>) -> Vec<Fetched> {
        let deadline = self.shard.runtime.now() + self.terms.max_wait;
        let first = self.read_all(failed).await;
        let bytes: usize = first.iter().map(Fetched::bytes).sum();
        let may_wait = !self.terms.max_wait.is_zero() && !self.owners.is_empty();
        if !may_wait || bytes >= self.terms.min_bytes || first.iter().any(is_urgent) {
            return first;
        }
        self.add(first);
        match self.terms.min_bytes {
            1 => self.wait_for_any(deadline).await,
            _ => self.wait_for_enough(deadline).await,
        }
        self.fetched.into_iter().map(|(_, fetched)| fetched).collect()
    }

    fn suffices(&self) -> bool {
        self.urgent || self.bytes >= self.terms.min_bytes
    }

    fn add(&mut self, answers: Vec<Fetched>) {
        self.fetched.reserve(answers.len().saturating_sub(self.fetched.len()));
        for mut answer in answers {
            self.urgent |= is_urgent(&answer);
            if let Some(earlier) = self.fetched.get_mut(&answer.slot) {
                self.bytes -= earlier.bytes();
                answer.follow(earlier);
            }
            self.bytes += answer.bytes();
            self.fetched.replace(answer.slot, answer);
        }
    }

    fn poll(
        &mut self,
        core: usize,
        wait_bytes: usize,
    ) -> impl Future<Output = (usize, Option<Vec<Fetched>>)> + use<> {
        let poll = Poll {
            isolation: self.terms.isolation,
            locality: self.locality.clone(),
            id: self.subscription,
            changes: std::mem::take(&mut self.changes[core]),
            wait_bytes,
            max_bytes: self.terms.max_bytes,
            complete: self.terms.full,
        };
        let share = self.share.clone();
        let answers =
            self.shard.call(core, move |shard| shard.subscriptions().poll_for(share, poll));
        async move { (core, answers.await) }
    }

    /// Adds to `answers` what each core has ready.
    async fn read_all(&mut self, mut answers: Vec<Fetched>) -> Vec<Fetched> {
        let calls = (0..self.owners.len()).map(|index| self.poll(self.owners[index], 0));
        for call in Vec::from_iter(calls) {
            match call.await.1.unwrap_or_default() {
                found if answers.is_empty() => answers = found,
                found => answers.extend(found),
            }
        }
        answers
    }

    /// Each core reads as soon as it has anything, so that a record costs no further message.
    async fn wait_for_any(&mut self, deadline: Duration) {
        let runtime = &self.shard.runtime;
        let calls = (0..self.owners.len()).map(|index| self.poll(self.owners[index], 1));
        let (mut waits, mut answered) = (FuturesUnordered::from_iter(calls), 0);
        let wait = async {
            while let Some((core, Some(answers))) = waits.next().await {
                answered += 1;
                self.add(answers);
                if self.suffices() {
                    return;
                }
                waits.push(self.poll(core, 1));
            }
        };
        runtime.timeout(deadline.saturating_sub(runtime.now()), wait).await;
        // What other cores have begun to read goes in this reply, and they begin nothing more.
        let begun = self.share.close();
        while answered < begun
            && let Some((_, answers)) = waits.next().await
        {
            answered += usize::from(answers.is_some());
            self.add(answers.unwrap_or_default());
        }
    }

    /// The cores only count what arrives, and read when there is enough or the time is up.
    async fn wait_for_enough(&mut self, deadline: Duration) {
        let (runtime, mut is_in_time) = (&self.shard.runtime, true);
        while is_in_time && !self.suffices() {
            let arrival = self.arrival_of(self.terms.min_bytes - self.bytes);
            runtime.timeout(deadline.saturating_sub(runtime.now()), arrival).await;
            is_in_time = runtime.now() < deadline;
            let answers = self.read_all(Vec::new()).await;
            self.add(answers);
        }
    }

    async fn arrival_of(&self, bytes: usize) {
        let (id, mut arrived) = (self.subscription, vec![0_usize; self.owners.len()]);
        let mut waits = FuturesUnordered::new();
        while let missing @ 1.. = arrived.iter().fold(bytes, |left, it| left.saturating_sub(*it)) {
            for (index, core) in self.owners.iter().enumerate() {
                // When enough has arrived in all, some core has had at least its share of it.
                let wanted = arrived[index] + missing.div_ceil(self.owners.len());
                let count = self
                    .shard
                    .call(*core, move |shard| shard.subscriptions().count_arrivals(id, wanted));
                waits.push(async move { Some((index, count.await?)) });
            }
            while let Some(counted) = waits.next().await {
                if let Some((index, count)) = counted {
                    arrived[index] = count;
                    break;
                }
            }
        }
    }
}
