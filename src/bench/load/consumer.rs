//! One consumer: it reads its partitions through incremental fetch sessions, and checks each
//! batch's CRC and each record's stamp. It joins no group and commits nothing.

use std::io;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, bail};
use bytes::Bytes;

use super::checker::{Checker, Findings};
use super::context::{Backoff, Context};
use super::link::Link;
use super::stamp::Stamp;
use super::tally::record;
use super::wire::CLIENT_ID;
use crate::client::check;
use crate::io::Chunk;
use crate::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use crate::protocol::{Encoder, ErrorCode, decode_response, encode_request};
use crate::record::{BatchError, BatchHeader, Batches, Records, decompress};

const WAIT_MS: i32 = 500;
const PARTITION_BYTES: usize = 1 << 20;
const DECOMPRESSED_BYTES_MAX: usize = 256 << 20;

/// A fetch session with one broker, which always has one request in flight.
struct Session {
    node: usize,
    version: i16,
    /// Zero if the broker keeps none for us.
    id: i32,
    epoch: i32,
    sent_ns: u64,
    /// Its partitions, by their place in the consumer's.
    places: Vec<usize>,
    /// Those whose position the broker has not been told.
    moved: Vec<usize>,
}

/// One consumer of the load, with a fetch session at each leader.
pub struct Consumer {
    client: usize,
    sessions: Vec<(Link, Session)>,
    backoff: Backoff,
    reader: Reader,
}

/// The consumer's partitions: `first`, `first + stride` and so on.
struct Reader {
    topic: usize,
    first: usize,
    stride: usize,
    positions: Vec<i64>,
    /// How many partitions are short of [`Context::goal`].
    behind: usize,
    checker: Checker,
}

impl Consumer {
    /// `turn` is its place among all the consumers.
    pub fn new(client: usize, turn: usize, context: &Context<'_>) -> Self {
        let plan = context.plan;
        let stride = plan.workload.consumers as usize;
        let (topic, first) = (turn % plan.topics.len(), turn / plan.topics.len() % stride);
        let positions: Vec<_> =
            plan.from[topic].iter().copied().skip(first).step_by(stride).collect();
        let checker = Checker::new(positions.len() * plan.stamped_producers() as usize);
        let reader = Reader { topic, first, stride, positions, behind: 0, checker };
        Self { client, sessions: Vec::new(), backoff: Backoff::default(), reader }
    }

    pub fn link(&mut self, node: usize) -> Option<&mut Link> {
        self.sessions.iter_mut().find(|(_, session)| session.node == node).map(|(link, _)| link)
    }

    pub fn findings(&self) -> Findings {
        self.reader.checker.findings
    }

    /// Takes note of a new [`Context::goal`].
    pub fn aim(&mut self, context: &Context<'_>) {
        let reader = &mut self.reader;
        reader.behind =
            (0..reader.positions.len()).filter(|&it| reader.is_behind(it, context)).count();
    }

    pub fn is_behind(&self) -> bool {
        self.reader.behind > 0
    }

    /// As [`super::producer::Producer::advance`].
    pub fn advance(&mut self, context: &mut Context<'_>) -> anyhow::Result<Option<u64>> {
        let start_ns = self.backoff.retry_ns.max(context.plan.consumers_start_ns());
        if context.now_ns < start_ns {
            return Ok(Some(start_ns));
        }
        let Err(error) = self.exchange(context)? else { return Ok(None) };
        self.sessions.clear();
        self.backoff.note(error.to_string(), context);
        self.backoff.check(context)?;
        Ok(Some(self.backoff.retry_ns))
    }

    /// The outer error ends the run, and the inner one the sessions.
    fn exchange(&mut self, context: &mut Context<'_>) -> anyhow::Result<io::Result<()>> {
        if self.sessions.is_empty() {
            return Ok(self.open_sessions(context));
        }
        for (link, session) in &mut self.sessions {
            let reader = &mut self.reader;
            let read = |link: &mut Link, reply| session.read(reply, link, reader, context);
            match link.flush().and_then(|()| link.with_reply(read)) {
                Ok(Some(read)) => match read? {
                    Ok(()) => self.backoff.clear(),
                    failed => return Ok(failed),
                },
                Ok(None) => {}
                Err(error) => return Ok(Err(error)),
            }
            if let Err(error) =
                context.check_wait(Some(session.sent_ns + WAIT_MS as u64 * 1_000_000))
            {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    fn open_sessions(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let reader = &self.reader;
        let mut led = vec![Vec::new(); context.routes.nodes.len()];
        for place in 0..reader.positions.len() {
            let leader = context.routes.leaders[reader.topic][reader.partition(place)];
            led[usize::from(leader)].push(place);
        }
        for (node, places) in led.into_iter().enumerate().filter(|led| !led.1.is_empty()) {
            let mut link = context.reconnect(self.client, node)?;
            let version = context.routes.nodes[node].fetch_version;
            let moved = Vec::new();
            let mut session = Session { node, version, id: 0, epoch: 0, sent_ns: 0, places, moved };
            session.fetch(&mut link, reader, context)?;
            self.sessions.push((link, session));
        }
        Ok(())
    }
}

impl Session {
    fn fetch(
        &mut self,
        link: &mut Link,
        reader: &Reader,
        context: &mut Context<'_>,
    ) -> io::Result<()> {
        let fetch_bytes = context.plan.workload.fetch_bytes;
        let partition_max_bytes = PARTITION_BYTES.max(fetch_bytes / self.places.len()) as i32;
        let named = if self.id == 0 { &self.places } else { &self.moved };
        let partitions = named.iter().map(|&place| FetchPartition {
            partition: reader.partition(place) as i32,
            fetch_offset: reader.positions[place],
            partition_max_bytes,
            ..Default::default()
        });
        let topic = context.plan.topics[reader.topic].as_str().into();
        let topic = FetchTopic { topic, partitions: partitions.collect(), ..Default::default() };
        let request = FetchRequest {
            max_wait_ms: WAIT_MS,
            min_bytes: 1,
            max_bytes: fetch_bytes as i32,
            session_id: self.id,
            session_epoch: self.epoch,
            topics: if named.is_empty() { Vec::new() } else { vec![topic] },
            ..Default::default()
        };
        let mut encoder = Encoder::new();
        encode_request(&mut encoder, 0, Some(CLIENT_ID), self.version, &request);
        self.moved.clear();
        self.sent_ns = context.now_ns;
        context.output.extend_from_slice(&encoder.into_bytes());
        link.send(&mut context.output)
    }

    /// The next fetch leaves before the records are checked, so that the broker works meanwhile.
    fn read(
        &mut self,
        reply: Bytes,
        link: &mut Link,
        reader: &mut Reader,
        context: &mut Context<'_>,
    ) -> anyhow::Result<io::Result<()>> {
        context.read_clock();
        let decoded = decode_response::<FetchRequest>(reply, self.version);
        let (_, reply) = decoded.context("the broker's reply to Fetch is malformed")?;
        let mut failure = reply.error_code;
        let mut fetched = Vec::new();
        for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let place = reader.place(data.partition_index)?;
            let from = reader.positions[place];
            if !reader.pass(place, &data, context)? {
                failure = data.error_code;
            }
            if reader.positions[place] != from {
                self.moved.push(place);
                fetched.push((place, from, data.records));
            }
        }
        if reply.session_id == 0 {
            // Without a session, the broker always starts from the first partition named.
            let served = self.moved.len().min(self.places.len());
            self.places.rotate_left(served);
        }
        self.id = reply.session_id;
        self.epoch = if self.id == 0 { 0 } else { self.epoch % i32::MAX + 1 };
        let sent = match check(failure, None) {
            Ok(()) => self.fetch(link, reader, context),
            Err(error) if error.is_retriable() => Err(io::Error::other(failure.to_string())),
            Err(error) => bail!("a fetch failed: {error}"),
        };
        for (place, from, records) in fetched {
            if let Some(Chunk::Memory(bytes)) = records.0.into_iter().next() {
                let checked = reader.check(place, from, bytes, context);
                checked.with_context(|| reader.unreadable(place, from))?;
            }
        }
        Ok(sent)
    }
}

impl Reader {
    fn partition(&self, place: usize) -> usize {
        self.first + place * self.stride
    }

    fn place(&self, partition: i32) -> anyhow::Result<usize> {
        let place = (partition as usize).wrapping_sub(self.first) / self.stride;
        if place >= self.positions.len() || self.partition(place) != partition as usize {
            bail!("the broker sent partition {partition}, which was not asked for");
        }
        Ok(place)
    }

    fn is_behind(&self, place: usize, context: &Context<'_>) -> bool {
        context
            .goal
            .is_some_and(|goal| self.positions[place] < goal[self.topic][self.partition(place)])
    }

    fn unreadable(&self, place: usize, from: i64) -> String {
        format!("partition {} is damaged at or after offset {from}", self.partition(place))
    }

    /// Moves a position past the whole batches fetched. Gives false if the partition has an error.
    fn pass(
        &mut self,
        place: usize,
        data: &PartitionData,
        context: &Context<'_>,
    ) -> anyhow::Result<bool> {
        let mut position = self.positions[place];
        let is_out_of_range = data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE;
        if is_out_of_range {
            let start =
                context.log_start(self.topic, self.partition(place), data.log_start_offset)?;
            if start <= position {
                bail!("partition {} no longer reaches offset {position}", self.partition(place));
            }
            self.checker.findings.expired += (start - position) as u64;
            position = start;
        }
        if let Some(Chunk::Memory(bytes)) = data.records.0.first() {
            let mut rest = &bytes[..];
            loop {
                let header = match BatchHeader::parse(rest) {
                    Err(BatchError::Truncated { .. }) => break,
                    header => header.with_context(|| self.unreadable(place, position))?,
                };
                let Some(_) = rest.split_off(..header.size()) else { break };
                position = position.max(header.next_offset().0);
            }
        }
        let was_behind = self.is_behind(place, context);
        self.positions[place] = position;
        self.behind -= usize::from(was_behind && !self.is_behind(place, context));
        Ok(data.error_code.is_ok() || is_out_of_range)
    }

    fn check(
        &mut self,
        place: usize,
        from: i64,
        bytes: Bytes,
        context: &mut Context<'_>,
    ) -> Result<(), BatchError> {
        let plan = context.plan;
        let producers = plan.stamped_producers();
        let (mut count, mut value_bytes) = (0, 0);
        for batch in Batches::new(bytes) {
            let batch = batch?;
            if batch.header.is_control() {
                continue;
            }
            let plain = decompress(&batch, DECOMPRESSED_BYTES_MAX)?;
            for read in Records::new(&batch.header, &plain) {
                let read = read?;
                if read.offset.0 < from {
                    continue;
                }
                let value = read.value.unwrap_or_default();
                count += 1;
                value_bytes += value.len() as u64;
                let is_ours = |stamp: &Stamp| stamp.run == plan.run && stamp.producer < producers;
                let Some(stamp) = Stamp::read(value).filter(is_ours) else { continue };
                self.checker
                    .observe(place * producers as usize + stamp.producer as usize, stamp.sequence);
                // The backlog's times are on another clock.
                if stamp.producer >= plan.first_producer {
                    let latencies = &mut context.tally.latencies;
                    record(&mut latencies.end_to_end, stamp.scheduled_ns, context.now_ns, 1);
                }
            }
        }
        context.tally.records_consumed += count;
        context.tally.bytes_consumed += value_bytes;
        context.shared.records_consumed.fetch_add(count, Ordering::Relaxed);
        context.shared.bytes_consumed.fetch_add(value_bytes, Ordering::Relaxed);
        Ok(())
    }
}
