//! A client that reads through an incremental fetch session. It adds and forgets partitions, sends
//! wrong epochs and reconnects, and must still be given each record once and in order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bytes::Bytes;
use corelog::io::Chunk;
use corelog::protocol::ErrorCode;
use corelog::protocol::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic, PartitionData,
};
use corelog::storage::LogId;
use fastrand::Rng;

use super::marks::{Mark, count, reach};
use super::{Brokers, Link, Model};
use crate::harness::{history, pick};

const FIRST_VERSION_BY_ID: i16 = 13;
/// A core with less may end a session for want of memory.
const AMPLE_MEMORY_BYTES: usize = 1 << 20;

pub struct Consumer {
    model: Rc<Model>,
    index: usize,
    link: Option<Link>,
    session: Session,
}

/// What the broker must remember between fetches.
#[derive(Default)]
struct Session {
    /// Zero until the broker has given one.
    id: i32,
    epoch: i32,
    version: i16,
    entries: BTreeMap<LogId, Entry>,
}

#[derive(Default)]
struct Entry {
    offset: i64,
    /// The high watermark and the log start that were last reported.
    told: Option<(i64, i64)>,
    has_failed: bool,
}

pub fn records_of(data: &PartitionData) -> Bytes {
    match &data.records.0[..] {
        [] => Bytes::new(),
        [Chunk::Memory(bytes)] => bytes.clone(),
        chunks => panic!("decoding gave {chunks:?}"),
    }
}

impl Consumer {
    /// It goes on from where the last consumer with this index stopped.
    pub fn new(model: &Rc<Model>, index: usize) -> Self {
        Self { model: model.clone(), index, link: None, session: Session::default() }
    }

    /// One fetch.
    pub async fn step(&mut self, brokers: &impl Brokers, rng: &mut Rng) -> Option<()> {
        let is_useless = self.session.entries.values().all(|entry| entry.has_failed);
        let kept = self.link.take().filter(|_| rng.u8(..if is_useless { 2 } else { 16 }) > 0);
        let mut link = match kept {
            Some(link) => link,
            None => self.reconnect(brokers, rng).await?,
        };
        if self.session.id == 0 {
            self.session = Session { version: pick(rng, &[7, 12, 13, 17]), ..Session::default() };
        } else if rng.u8(..12) == 0 {
            self.send_wrong_epoch(brokers, &mut link, rng).await?;
        }
        let wanted = self.choose_partitions(rng);
        let request = self.request(brokers, &wanted, rng);
        self.remember(&wanted);
        let has_unread = |log: &LogId| {
            let position = self.model.position(self.index, *log);
            link.process.replica(*log).is_some_and(|(_, log)| log.high_watermark().0 > position)
        };
        let unread: Vec<_> = wanted.iter().copied().filter(has_unread).collect();
        link.connection.send(self.session.version, &request);
        let reply = link.receive::<FetchRequest>(brokers).await?;
        if reply.error_code == ErrorCode::FETCH_SESSION_ID_NOT_FOUND
            && self.session.id != 0
            && link.process.shards[0].node.memory_bytes < AMPLE_MEMORY_BYTES
        {
            self.session.id = 0;
        } else {
            self.check_reply(brokers, &reply, &unread);
        }
        self.link = Some(link);
        Some(())
    }

    /// A session belongs to its connection, so no other may know it.
    async fn reconnect(&mut self, brokers: &impl Brokers, rng: &mut Rng) -> Option<Link> {
        let log = pick(rng, &Vec::from_iter(self.model.logs()));
        let mut link = Link::open(brokers, log, rng)?;
        if self.session.id != 0 && rng.bool() {
            let request = self.request(brokers, &self.choose_partitions(rng), rng);
            link.connection.send(self.session.version, &request);
            let reply = link.receive::<FetchRequest>(brokers).await?;
            assert_refused(&reply, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
            reach(Mark::SessionsNotFound);
        }
        self.session.id = 0;
        Some(link)
    }

    /// The request has changes, of which later replies must show no trace.
    async fn send_wrong_epoch(
        &self,
        brokers: &impl Brokers,
        link: &mut Link,
        rng: &mut Rng,
    ) -> Option<()> {
        let mut request = self.request(brokers, &self.choose_partitions(rng), rng);
        request.session_epoch += if request.session_epoch > 1 && rng.bool() { -1 } else { 1 };
        link.connection.send(self.session.version, &request);
        let reply = link.receive::<FetchRequest>(brokers).await?;
        assert_refused(&reply, ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        reach(Mark::SessionEpochsRefused);
        Some(())
    }

    /// Never none, which would end the session.
    fn choose_partitions(&self, rng: &mut Rng) -> BTreeSet<LogId> {
        let percent = |log: &LogId| match self.session.entries.get(log) {
            Some(entry) if entry.has_failed => 40,
            Some(_) => 93,
            None if self.session.id == 0 => 70,
            None => 15,
        };
        let mut wanted: BTreeSet<_> =
            self.model.logs().filter(|log| rng.u8(..100) < percent(log)).collect();
        if wanted.is_empty() {
            wanted.insert(pick(rng, &Vec::from_iter(self.model.logs())));
        }
        wanted
    }

    /// It names only what differs from the session.
    fn request(
        &self,
        brokers: &impl Brokers,
        wanted: &BTreeSet<LogId>,
        rng: &mut Rng,
    ) -> FetchRequest {
        let Self { model, session, .. } = self;
        let mut request = FetchRequest {
            max_wait_ms: (brokers.pause() * pick(rng, &[0, 2, 10])).as_millis() as i32,
            min_bytes: pick(rng, &[1, 1, 1, 500]),
            // Past 1 MiB, the cores share the limit.
            max_bytes: pick(rng, &[1, 700, 1 << 20, i32::MAX]),
            isolation_level: rng.i8(0..2),
            session_id: session.id,
            session_epoch: session.epoch,
            ..Default::default()
        };
        for log @ LogId { topic: topic_id, partition } in model.logs() {
            let (topic, fetch_offset) = (model.name(topic_id), model.position(self.index, log));
            let known = session.entries.get(&log).map(|entry| entry.offset);
            if wanted.contains(&log) && known != Some(fetch_offset) {
                let partition_max_bytes = pick(rng, &[1, 300, 64 << 10, 64 << 10]);
                let asked = FetchPartition {
                    partition,
                    fetch_offset,
                    partition_max_bytes,
                    ..Default::default()
                };
                match request.topics.last_mut().filter(|last| last.topic_id == topic_id) {
                    Some(last) => last.partitions.push(asked),
                    None => {
                        request.topics.push(FetchTopic { topic, topic_id, partitions: vec![asked] })
                    }
                }
            } else if !wanted.contains(&log) && known.is_some() {
                let partitions = vec![partition];
                request.forgotten_topics_data.push(ForgottenTopic { topic, topic_id, partitions });
            }
        }
        request
    }

    fn remember(&mut self, wanted: &BTreeSet<LogId>) {
        let Session { id, entries, .. } = &mut self.session;
        let before = entries.len();
        entries.retain(|log, _| wanted.contains(log));
        count(Mark::SessionPartitionsForgotten, (before - entries.len()) as u64);
        count(Mark::SessionPartitionsAdded, u64::from(*id != 0 && wanted.len() > entries.len()));
        for log in wanted {
            entries.entry(*log).or_default().offset = self.model.position(self.index, *log);
        }
    }

    /// `unread` are the partitions of which the broker had more when the request was made.
    fn check_reply(&mut self, brokers: &impl Brokers, reply: &FetchResponse, unread: &[LogId]) {
        assert_eq!(reply.error_code, ErrorCode::NONE, "a fetch was refused");
        let by_id = self.session.version >= FIRST_VERSION_BY_ID;
        let (mut reported, mut records) = (BTreeMap::new(), 0);
        for topic in &reply.responses {
            for data in &topic.partitions {
                let log = self.session.entries.keys().copied().find(|log| {
                    log.partition == data.partition_index
                        && self.model.is_named(log.topic, by_id, (&topic.topic, topic.topic_id))
                });
                let log = log.unwrap_or_else(|| panic!("{topic:?} is not all in the session"));
                assert_eq!(reported.insert(log, data.error_code), None, "{log:?} came twice");
                records += self.check_partition(brokers, log, data);
            }
        }
        // The limits may leave a partition out, but only for the sake of another's records.
        for log in unread.iter().filter(|_| records == 0) {
            let has_failed = reported.get(log).is_some_and(|code| !code.is_ok());
            assert!(has_failed, "{log:?} has records, and the fetch gave {reply:?}");
        }
        let Session { id, epoch, entries, .. } = &mut self.session;
        if *id == 0 {
            assert_eq!(reported.len(), entries.len(), "a full fetch gave {reply:?}");
            count(Mark::SessionsOpened, u64::from(reply.session_id != 0));
        } else {
            assert_eq!(reply.session_id, *id, "the session has changed its id");
            count(Mark::SessionRecordsRead, records as u64);
            count(Mark::SessionPartitionsIdle, (entries.len() - reported.len()) as u64);
        }
        (*id, *epoch) = (reply.session_id, *epoch + 1);
    }

    /// Gives how many records it has.
    fn check_partition(
        &mut self,
        brokers: &impl Brokers,
        log: LogId,
        data: &PartitionData,
    ) -> usize {
        let (entry, code) = (self.session.entries.get_mut(&log).unwrap(), data.error_code);
        let (bytes, bounds) = (records_of(data), (data.high_watermark, data.log_start_offset));
        let was_served = entry.told.is_some() && !entry.has_failed;
        let has_news = entry.told.replace(bounds) != Some(bounds) || !bytes.is_empty();
        entry.has_failed = !code.is_ok();
        if entry.has_failed {
            assert!(brokers.explains(code) && bytes.is_empty(), "{log:?} got {data:?}");
            count(Mark::SessionPartitionsFailed, was_served.into());
            return 0;
        }
        assert!(has_news, "{log:?} is idle at {bounds:?}, and was reported");
        let records = history::decode(bytes).unwrap_or_else(|error| panic!("{log:?}: {error}"));
        for &record @ (offset, _) in &records {
            assert!(offset < data.high_watermark, "{log:?}: {offset} is above the high watermark");
            self.model.deliver(&mut brokers.history(), (self.index, log), record);
        }
        records.len()
    }
}

fn assert_refused(reply: &FetchResponse, code: ErrorCode) {
    assert!(reply.error_code == code && reply.responses.is_empty(), "{code} was due: {reply:?}");
}
