//! One producer: it turns due records into requests, keeps a window of them in flight to each
//! leader, and sends again what fails.

use std::collections::VecDeque;
use std::io;

use anyhow::bail;

use super::batcher::Slot;
use super::context::{Backoff, Context};
use super::link::Link;
use super::schedule::Schedule;
use super::tally::record;
use super::wire::{PlannedBatch, Request, Sender};
use crate::bench::Acks;
use crate::client::check;
use crate::protocol::ErrorCode;

/// Requests are gathered up to this size for one write, while they are still in the cache.
const WRITE_BYTES: usize = 128 << 10;
/// How long after the end of a run the records scheduled within it are still sent.
const GRACE_NS: u64 = 2_000_000_000;

/// What a producer has for one broker.
#[derive(Default)]
struct BrokerQueue {
    link: Option<Link>,
    version: i16,
    /// Of the oldest request in flight.
    correlation: i32,
    queued: VecDeque<Request>,
    in_flight: VecDeque<Request>,
}

/// One producer of the load, with a queue of requests for each leader.
pub struct Producer<'a> {
    /// Its place among its thread's clients.
    client: usize,
    /// Its set of topics.
    set: usize,
    sender: Sender<'a>,
    schedule: Option<Schedule>,
    /// How many records it has put into requests.
    taken: u64,
    /// How many of them it may, which shrinks if the run is cut short.
    limit: u64,
    batches_planned: u64,
    sequences: Vec<u32>,
    brokers: Vec<BrokerQueue>,
    /// While any batch waits here nothing new is sent, so that order is kept.
    failed: Vec<(PlannedBatch, Vec<Slot>)>,
    backoff: Backoff,
}

impl<'a> Producer<'a> {
    /// `turn` is its place among all the producers.
    pub fn connect(client: usize, turn: usize, context: &mut Context<'a>) -> anyhow::Result<Self> {
        let plan = context.plan;
        let (set, count) = (turn % plan.sets, plan.identities.len());
        let schedule = plan.workload.rate.map(|rate| Schedule::new(rate, turn, count));
        let share = |total: u64| (total + (count - 1 - turn) as u64) / count as u64;
        let limit = schedule.map_or(u64::MAX, |schedule| {
            let by_count = plan.workload.record_limit().map(share);
            let by_count = by_count.map(|count| schedule.count_before(plan.warmup_ns) + count);
            let by_time = plan.end_ns.map(|end_ns| schedule.count_before(end_ns));
            [by_count, by_time].into_iter().flatten().min().unwrap_or(u64::MAX)
        });
        let mut producer = Self {
            client,
            set,
            sender: Sender {
                topics: plan.set(set),
                run: plan.run,
                producer: plan.first_producer + (turn / plan.sets) as u32,
                identity: plan.identities[turn],
            },
            schedule,
            taken: 0,
            limit,
            batches_planned: 0,
            sequences: vec![0; plan.partitions as usize],
            brokers: Vec::new(),
            failed: Vec::new(),
            backoff: Backoff::default(),
        };
        for node in 0..context.routes.nodes.len() {
            let link = Some(context.connect(client, node)?);
            let version = context.routes.nodes[node].produce_version;
            producer.brokers.push(BrokerQueue { link, version, ..BrokerQueue::default() });
        }
        Ok(producer)
    }

    pub fn link(&mut self, node: usize) -> Option<&mut Link> {
        self.brokers.get_mut(node)?.link.as_mut()
    }

    /// Whether it will send no more and has nothing outstanding.
    pub fn is_done(&self, context: &Context<'_>) -> bool {
        let is_idle = |broker: &BrokerQueue| {
            broker.queued.is_empty()
                && broker.in_flight.is_empty()
                && broker.link.as_ref().is_none_or(Link::is_clear)
        };
        self.allowance(context) == 0 && self.failed.is_empty() && self.brokers.iter().all(is_idle)
    }

    /// The records that were due and never sent.
    pub fn unsent(&self) -> u64 {
        if self.limit == u64::MAX { 0 } else { self.limit.saturating_sub(self.taken) }
    }

    /// Drops from the schedule what is due from `end_ns` on.
    pub fn cut_short(&mut self, end_ns: u64) {
        if let Some(schedule) = self.schedule {
            self.limit = self.limit.min(schedule.count_before(end_ns));
        }
    }

    /// Takes in replies and sends what it can. Gives the time at which it has more to do even if no
    /// socket stirs.
    pub fn advance(&mut self, context: &mut Context<'_>) -> anyhow::Result<Option<u64>> {
        for node in 0..self.brokers.len() {
            if let Err(error) = self.receive(node, context)? {
                self.drop_link(node, &error, context);
            }
        }
        if !self.failed.is_empty() {
            self.backoff.check(context)?;
            if self.brokers.iter().any(|broker| !broker.in_flight.is_empty()) {
                return Ok(None);
            }
            if context.now_ns < self.backoff.retry_ns {
                return Ok(Some(self.backoff.retry_ns));
            }
            self.requeue(context);
        }
        // With acks=0 nothing else would end the loop, and the other producers must have a turn.
        let mut rounds = context.plan.workload.in_flight;
        loop {
            let mut wake_ns = None;
            while rounds > 0 && wake_ns.is_none() && self.has_room(context) {
                rounds -= 1;
                wake_ns = self.plan_requests(context);
            }
            for node in 0..self.brokers.len() {
                if let Err(error) = self.transmit(node, context) {
                    self.drop_link(node, &error, context);
                    return Ok(Some(self.backoff.retry_ns));
                }
            }
            match wake_ns {
                None if !self.has_room(context) => return Ok(None),
                None if rounds == 0 => return Ok(Some(context.now_ns)),
                None => {}
                wake_ns => return Ok(wake_ns),
            }
        }
    }

    /// How many more records it may take.
    fn allowance(&self, context: &Context<'_>) -> u64 {
        let end_ns = context.end_ns;
        match self.schedule {
            Some(_) if context.now_ns >= end_ns.saturating_add(GRACE_NS) => 0,
            Some(_) => self.limit.saturating_sub(self.taken),
            None if context.now_ns >= end_ns => 0,
            None if context.now_ns < context.plan.warmup_ns => u64::MAX / 2,
            None => context.quota,
        }
    }

    /// Some broker's window is open, and no broker has a window's worth waiting.
    fn has_room(&self, context: &Context<'_>) -> bool {
        let window = context.plan.workload.in_flight;
        let is_open = |broker: &BrokerQueue| {
            broker.in_flight.len() + broker.queued.len() < window
                && broker.link.as_ref().is_none_or(Link::is_clear)
        };
        self.brokers.iter().any(is_open)
            && self.brokers.iter().all(|broker| broker.queued.len() < window)
            && self.allowance(context) > 0
    }

    /// Queues a request's worth of records, split by leader, or says when there will be one.
    fn plan_requests(&mut self, context: &mut Context<'_>) -> Option<u64> {
        let now_ns = context.now_ns;
        let mut records = self.taken..self.taken.saturating_add(self.allowance(context));
        let schedule = self.schedule;
        if let Some(schedule) = schedule {
            let full = context.batcher.records_to_leave();
            let departure_ns = schedule.departure_ns(&records, full, context.plan.linger_ns);
            if now_ns < departure_ns {
                return Some(departure_ns);
            }
            records.end = records.end.min(schedule.count_before(now_ns + 1));
        }
        let mut slots = std::mem::take(&mut context.slots);
        slots.clear();
        let time_ns = |record| schedule.map_or(now_ns, |schedule| schedule.time_ns(record));
        context.batcher.fill(self.set, records, time_ns, &mut slots);
        self.taken += slots.len() as u64;
        if schedule.is_none() && now_ns >= context.plan.warmup_ns {
            context.quota -= slots.len() as u64;
        }
        let first_order = self.batches_planned;
        for batch in slots.chunk_by(|a, b| a.partition == b.partition) {
            let (partition, records) = (batch[0].partition, batch.len() as u32);
            let sequence = self.sequences[partition as usize];
            self.sequences[partition as usize] = sequence.wrapping_add(records);
            let order = self.batches_planned;
            self.batches_planned += 1;
            let planned = PlannedBatch { partition, sequence, records, order, result: None };
            let queued = self.queue_for(partition, context);
            if queued.back().is_none_or(|request| request.batches[0].order < first_order) {
                queued.push_back(context.spare_requests.pop().unwrap_or_default());
            }
            queued.back_mut().expect("one was just added").push(planned, batch);
        }
        context.slots = slots;
        None
    }

    fn queue_for(&mut self, partition: u32, context: &Context<'_>) -> &mut VecDeque<Request> {
        let node = context.leader(self.set, partition);
        if node >= self.brokers.len() {
            self.brokers.resize_with(node + 1, BrokerQueue::default);
        }
        &mut self.brokers[node].queued
    }

    fn transmit(&mut self, node: usize, context: &mut Context<'_>) -> io::Result<()> {
        let broker = &mut self.brokers[node];
        let link = match &mut broker.link {
            Some(link) => link,
            None if broker.queued.is_empty() => return Ok(()),
            None => {
                broker.version = context.routes.nodes[node].produce_version;
                broker.link.insert(context.reconnect(self.client, node)?)
            }
        };
        link.flush()?;
        let workload = context.plan.workload;
        while link.is_clear()
            && broker.in_flight.len() < workload.in_flight
            && let Some(mut request) = broker.queued.pop_front()
        {
            let correlation = broker.correlation.wrapping_add(broker.in_flight.len() as i32);
            let before = context.output.len();
            context.writer.write(
                &mut context.output,
                self.sender,
                (broker.version, correlation),
                &request,
            );
            request.sent_bytes = (context.output.len() - before) as u64;
            request.sent_ns = context.now_ns;
            if !request.is_retry {
                record_each(
                    &mut context.tally.latencies.send_delay,
                    &request.slots,
                    context.now_ns,
                );
            }
            broker.in_flight.push_back(request);
            if context.output.len() >= WRITE_BYTES {
                link.send(&mut context.output)?;
            }
        }
        link.send(&mut context.output)?;
        if workload.acks == Acks::None && link.is_clear() && !broker.in_flight.is_empty() {
            context.read_clock();
            for request in broker.in_flight.drain(..) {
                acknowledge(&request.slots, request.batches.len(), request.sent_ns, context);
                context.finish(request);
            }
            self.backoff.clear();
        }
        Ok(())
    }

    /// The outer error ends the run, and the inner one the connection.
    fn receive(
        &mut self,
        node: usize,
        context: &mut Context<'_>,
    ) -> anyhow::Result<io::Result<()>> {
        let mut is_first = true;
        loop {
            let broker = &mut self.brokers[node];
            let reply = match broker.link.as_mut().map_or(Ok(None), Link::reply) {
                Ok(Some(reply)) => reply,
                Ok(None) => {
                    return Ok(context.check_wait(broker.in_flight.front().map(|it| it.sent_ns)));
                }
                Err(error) => return Ok(Err(error)),
            };
            if std::mem::take(&mut is_first) {
                context.read_clock();
            }
            let Some(mut request) = broker.in_flight.pop_front() else {
                bail!("the broker sent a reply to no request");
            };
            if request
                .read_reply(reply, self.sender.topics, (broker.version, broker.correlation))
                .is_none()
            {
                bail!("the broker's reply to Produce is malformed, or is to another request");
            }
            broker.correlation = broker.correlation.wrapping_add(1);
            if request.batches.iter().all(|batch| batch.result == Some(ErrorCode::NONE)) {
                acknowledge(&request.slots, request.batches.len(), request.sent_ns, context);
                if self.failed.is_empty() {
                    self.backoff.clear();
                }
            } else {
                self.sort_results(&request, context)?;
            }
            context.finish(request);
        }
    }

    #[cold]
    fn sort_results(&mut self, request: &Request, context: &mut Context<'_>) -> anyhow::Result<()> {
        for (batch, slots) in request.batches() {
            let code = batch.result.unwrap_or(ErrorCode::NONE);
            // A batch behind one that failed is out of order through no fault of its own.
            let follows_failure = code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                && self.failed.iter().any(|failed| failed.0.partition == batch.partition);
            if code.is_ok() || code == ErrorCode::DUPLICATE_SEQUENCE_NUMBER {
                acknowledge(slots, 1, request.sent_ns, context);
            } else if code.is_retriable() || follows_failure {
                self.backoff.note(code.to_string(), context);
                self.failed.push((batch, slots.to_vec()));
            } else if let Err(error) = check(code, None) {
                let (topic, partition) = self.sender.topics.locate(batch.partition);
                bail!("a batch for partition {partition} of {topic:?} failed: {error}");
            }
        }
        Ok(())
    }

    #[cold]
    fn drop_link(&mut self, node: usize, error: &io::Error, context: &mut Context<'_>) {
        let broker = std::mem::take(&mut self.brokers[node]);
        for request in broker.in_flight.iter().chain(&broker.queued) {
            self.failed.extend(request.batches().map(|(batch, slots)| (batch, slots.to_vec())));
        }
        if !broker.in_flight.is_empty() || !broker.queued.is_empty() {
            self.backoff.note(error.to_string(), context);
        }
    }

    /// Routes anew, in their first order, the batches that failed and those that wait behind them.
    #[cold]
    fn requeue(&mut self, context: &mut Context<'_>) {
        let mut batches = std::mem::take(&mut self.failed);
        context.tally.records_retried += batches.iter().map(|it| it.1.len() as u64).sum::<u64>();
        for request in self.brokers.iter_mut().flat_map(|broker| broker.queued.drain(..)) {
            batches.extend(request.batches().map(|(batch, slots)| (batch, slots.to_vec())));
        }
        batches.sort_by_key(|batch| batch.0.order);
        let full = context.batcher.records_per_request();
        for (batch, slots) in batches {
            let queued = self.queue_for(batch.partition, context);
            let fits = |request: &Request| {
                request.slots.len() + slots.len() <= full
                    && request.batches.iter().all(|other| other.partition != batch.partition)
            };
            if !queued.back().is_some_and(fits) {
                queued.push_back(Request { is_retry: true, ..Request::default() });
            }
            let request = queued.back_mut().expect("one was just added");
            request.push(PlannedBatch { result: None, ..batch }, &slots);
        }
    }
}

fn acknowledge(slots: &[Slot], batches: usize, sent_ns: u64, context: &mut Context<'_>) {
    let tally = &mut context.tally;
    tally.records_acked += slots.len() as u64;
    tally.bytes_acked += slots.iter().map(|slot| u64::from(slot.bytes)).sum::<u64>();
    tally.batches_acked += batches as u64;
    record(&mut tally.latencies.request, sent_ns, context.now_ns, slots.len());
    record_each(&mut tally.latencies.ack, slots, context.now_ns);
}

fn record_each(histogram: &mut crate::bench::latency::Histogram, slots: &[Slot], now_ns: u64) {
    for same in slots.chunk_by(|a, b| a.scheduled_ns == b.scheduled_ns) {
        record(histogram, same[0].scheduled_ns, now_ns, same.len());
    }
}
