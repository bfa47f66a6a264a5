//! One consumer: it reads its partitions through incremental fetch sessions. They are a fixed share,
//! or what its group assigns it.

use std::io;

use anyhow::{Context as _, bail};
use bytes::Bytes;

use super::checker::Findings;
use super::context::{Backoff, COORDINATOR, Context};
use super::link::Link;
use super::member::Member;
use super::reader::Reader;
use super::wire::CLIENT_ID;
use crate::client::check;
use crate::io::Chunk;
use crate::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use crate::protocol::{Encoder, decode_response, encode_request};

const PARTITION_BYTES: usize = 1 << 20;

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
    member: Option<Member>,
}

impl Consumer {
    /// `turn` is its place among all the consumers.
    pub fn new(client: usize, turn: usize, context: &Context<'_>) -> Self {
        let (plan, stride) = (context.plan, context.plan.workload.consumers as usize);
        let (set, number) = (turn % plan.sets, turn / plan.sets);
        let mut reader = Reader::new(set, plan.workload.groups);
        let group = || format!("corelog-bench-{:08x}-{set}-{}", plan.run, number / stride);
        let member = plan.workload.groups.then(|| Member::new(client, &group()));
        if member.is_none() {
            let share = (0..plan.partitions).skip(number % stride).step_by(stride);
            reader.assign(share.map(|partition| (partition, 0)), context);
        }
        Self { client, sessions: Vec::new(), backoff: Backoff::default(), reader, member }
    }

    pub fn link(&mut self, node: usize) -> Option<&mut Link> {
        if node == COORDINATOR {
            return self.member.as_mut()?.link();
        }
        self.sessions.iter_mut().find(|(_, session)| session.node == node).map(|(link, _)| link)
    }

    pub fn findings(&self) -> Findings {
        self.reader.findings()
    }

    /// Takes note of a new [`Context::goal`].
    pub fn aim(&mut self, context: &Context<'_>) {
        self.reader.aim(context);
    }

    /// Between assignments it cannot know.
    pub fn is_behind(&self) -> bool {
        self.reader.is_behind() || self.member.as_ref().is_some_and(|it| !it.is_stable())
    }

    /// Whether its group, if it has one, has all of its members.
    pub fn is_ready(&self) -> bool {
        self.member.as_ref().is_none_or(Member::is_in_full_group)
    }

    pub fn has_committed(&self) -> bool {
        self.member.as_ref().is_none_or(|it| it.is_idle() && !self.reader.has_uncommitted())
    }

    /// Talks to the coordinator, and says whether it has its partitions.
    pub fn keep_membership(&mut self, context: &mut Context<'_>) -> anyhow::Result<bool> {
        let Some(member) = &mut self.member else { return Ok(true) };
        member.advance(&mut self.reader, context)?;
        if !member.is_stable() {
            self.sessions.clear();
        }
        Ok(member.is_stable())
    }

    pub fn leave(&mut self, context: &mut Context<'_>) {
        self.member.iter_mut().for_each(|member| member.leave(context));
    }

    /// As [`super::producer::Producer::advance`].
    pub fn advance(&mut self, context: &mut Context<'_>) -> anyhow::Result<Option<u64>> {
        if !self.keep_membership(context)? {
            return Ok(None);
        }
        let start_ns = self.backoff.retry_ns.max(context.plan.consumers_start_ns());
        if context.now_ns < start_ns {
            return Ok(Some(start_ns));
        }
        let Err(error) = self.exchange(context)? else {
            return self.keep_membership(context).map(|_| None);
        };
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
            let wait_ns = context.plan.workload.fetch_wait.as_nanos() as u64;
            if let Err(error) = context.check_wait(Some(session.sent_ns + wait_ns)) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    fn open_sessions(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let reader = &self.reader;
        let mut led = vec![Vec::new(); context.routes.nodes.len()];
        for &place in reader.assigned() {
            led[context.leader(reader.set(), reader.position(place).0)].push(place);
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
        let (workload, set) = (context.plan.workload, context.plan.set(reader.set()));
        let shared_out = PARTITION_BYTES.max(workload.fetch_bytes / self.places.len()) as u32;
        let partition_max_bytes = workload.partition_fetch_bytes.unwrap_or(shared_out) as i32;
        let named = if self.id == 0 { &self.places } else { &self.moved };
        let partition = |(partition, fetch_offset)| FetchPartition {
            partition,
            fetch_offset,
            partition_max_bytes,
            ..Default::default()
        };
        let topics = set.by_topic(named.iter().map(|&place| reader.position(place))).into_iter();
        let topics = topics.map(|(name, positions)| FetchTopic {
            topic: name.into(),
            partitions: positions.into_iter().map(partition).collect(),
            ..Default::default()
        });
        let request = FetchRequest {
            max_wait_ms: workload.fetch_wait.as_millis() as i32,
            min_bytes: workload.fetch_min_bytes as i32,
            max_bytes: workload.fetch_bytes as i32,
            session_id: self.id,
            session_epoch: self.epoch,
            topics: topics.collect(),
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
        for topic in reply.responses {
            for data in topic.partitions {
                let place = reader.place(&topic.topic, data.partition_index, context)?;
                let from = reader.position(place).1;
                if !reader.pass(place, &data, context)? {
                    failure = data.error_code;
                }
                if reader.position(place).1 != from {
                    self.moved.push(place);
                    fetched.push((place, from, data.records));
                }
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
