//! A workload made ready to run: its topics, producer ids, keys and starting offsets.

use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::SECOND_NS;
use super::batcher::KeyTables;
use super::stamp::read_payload;
use crate::bench::topics::{self, Offsets, Topics};
use crate::bench::{Mode, Workload};
use crate::client::{Cluster, check};
use crate::protocol::init_producer_id::InitProducerIdRequest;

/// All that a generator needs to know, on this machine or another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub workload: Workload,
    /// The one topic, or the prefix of several.
    topic: String,
    /// Of each topic.
    partitions: u32,
    run: u32,
    /// The number in the stamps of a topic's first producer. Those below wrote the backlog.
    pub first_producer: u32,
    /// The id and epoch of every producer.
    identities: Vec<(i64, i16)>,
    /// Where the consumers start.
    from: Offsets,
    /// The ends at the start, if the consumers start before them.
    pub backlog_ends: Option<Offsets>,
    /// The bytes of the payload file, so that a worker opens no file at another's word.
    payload: Option<Vec<u8>>,
}

impl Job {
    /// Asks the broker for producer ids, if the workload needs them.
    pub(in crate::bench) fn new(
        workload: &Workload,
        topics: &mut Topics,
        run: u32,
        from: Offsets,
    ) -> anyhow::Result<Self> {
        let producers = workload.producers * workload.topic_sets();
        let producers = if workload.mode.produces() { producers } else { 0 };
        let identity =
            |_| if workload.idempotent { identify(&mut topics.cluster) } else { Ok((-1, -1)) };
        Ok(Self {
            identities: (0..producers).map(identity).collect::<anyhow::Result<_>>()?,
            workload: workload.clone(),
            topic: topics.name.clone(),
            partitions: topics.partitions,
            run,
            first_producer: 0,
            from,
            backlog_ends: None,
            payload: read_payload(workload)?,
        })
    }

    /// Its producers and consumers.
    pub fn clients(&self) -> usize {
        let workload = &self.workload;
        let consumers = workload.topic_sets() * workload.consumers * workload.subscriptions;
        self.identities.len() + consumers as usize
    }

    pub fn warmup_ns(&self) -> u64 {
        nanoseconds(self.workload.warmup)
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn identify(cluster: &mut Cluster) -> anyhow::Result<(i64, i16)> {
    let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    Ok(cluster.retry(|cluster| {
        let node = cluster.brokers().keys().next().copied().unwrap_or(-1);
        let reply = cluster.call(node, &request)?;
        check(reply.error_code, None).map(|()| (reply.producer_id, reply.producer_epoch))
    })?)
}

/// Topics that share their clients, which see one run of partitions. It is usually one topic.
#[derive(Clone, Copy)]
pub struct TopicSet<'a> {
    pub names: &'a [String],
    partitions_each: u32,
}

impl<'a> TopicSet<'a> {
    /// The topic and index of a partition of the set.
    #[inline]
    pub fn locate(self, partition: u32) -> (&'a str, i32) {
        let (topic, index) = (partition / self.partitions_each, partition % self.partitions_each);
        (&self.names[topic as usize], index as i32)
    }

    /// The reverse.
    pub fn find(self, name: &str, index: i32) -> Option<u32> {
        let number = |name: &str| name.rsplit_once('-')?.1.parse::<u32>().ok();
        let topic = match self.names {
            [_] => 0,
            names => number(name)?.checked_sub(number(&names[0])?)?,
        };
        let index = u32::try_from(index).ok().filter(|&index| index < self.partitions_each)?;
        (self.names.get(topic as usize)? == name).then(|| topic * self.partitions_each + index)
    }

    /// Sorts things that belong to partitions by topic, in the form that requests take.
    pub fn by_topic<T>(
        self,
        partitions: impl IntoIterator<Item = (u32, T)>,
    ) -> Vec<(&'a str, Vec<(i32, T)>)> {
        let mut topics = Vec::<(_, Vec<_>)>::new();
        for (partition, item) in partitions {
            let (name, index) = self.locate(partition);
            match topics.last_mut() {
                Some((last, items)) if *last == name => items.push((index, item)),
                _ => topics.push((name, vec![(index, item)])),
            }
        }
        topics
    }
}

/// A job, with what the threads of one generator derive from it and share.
pub struct Plan<'a> {
    pub workload: &'a Workload,
    pub topics: Vec<String>,
    pub partitions_per_topic: u32,
    /// How many sets of topics there are, and the partitions in each.
    pub sets: usize,
    pub partitions: u32,
    pub run: u32,
    pub first_producer: u32,
    pub identities: &'a [(i64, i16)],
    pub clients: usize,
    pub key_tables: KeyTables,
    pub from: &'a Offsets,
    pub backlog_ends: Option<&'a Offsets>,
    pub payload: Option<&'a [u8]>,
    pub warmup_ns: u64,
    pub end_ns: Option<u64>,
    pub linger_ns: u64,
    pub timeout_ns: u64,
}

impl<'a> Plan<'a> {
    pub fn new(job: &'a Job) -> anyhow::Result<Self> {
        let workload = &job.workload;
        workload.validate()?;
        let sets = workload.topic_sets() as usize;
        let partitions = job.partitions.saturating_mul(workload.topics_per_client());
        let fits = |offsets: &Offsets| {
            offsets.len() == sets && offsets.iter().all(|set| set.len() == partitions as usize)
        };
        ensure!(
            fits(&job.from) && job.backlog_ends.as_ref().is_none_or(fits),
            "the job's offsets do not match its topics"
        );
        Ok(Self {
            workload,
            topics: topics::names(&job.topic, workload),
            partitions_per_topic: job.partitions,
            sets,
            partitions,
            run: job.run,
            first_producer: job.first_producer,
            identities: &job.identities,
            clients: job.clients(),
            key_tables: KeyTables::new(workload, partitions),
            from: &job.from,
            backlog_ends: job.backlog_ends.as_ref(),
            payload: job.payload.as_deref(),
            warmup_ns: job.warmup_ns(),
            end_ns: workload.duration.map(|duration| nanoseconds(workload.warmup + duration)),
            linger_ns: nanoseconds(workload.linger),
            timeout_ns: nanoseconds(workload.timeout),
        })
    }

    pub fn set(&self, index: usize) -> TopicSet<'_> {
        let each = self.topics.len() / self.sets;
        let names = &self.topics[index * each..][..each];
        TopicSet { names, partitions_each: self.partitions_per_topic }
    }

    /// How many producers write to a set, in the backlog and after it.
    pub fn stamped_producers(&self) -> u32 {
        self.first_producer + (self.identities.len() / self.sets) as u32
    }

    /// A backlog is not touched during the warm-up.
    pub fn consumers_start_ns(&self) -> u64 {
        if self.workload.mode == Mode::Backlog { self.warmup_ns } else { 0 }
    }

    pub fn first_second(&self) -> i64 {
        -(self.warmup_ns.div_ceil(SECOND_NS) as i64)
    }
}
