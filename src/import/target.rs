//! The broker that takes an import. It opens no port, and is driven through its cores.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::config::Settings;
use crate::group::{Context, OffsetCommitValue};
use crate::io::Chunk;
use crate::metadata::OFFSETS_TOPIC;
use crate::partition::Open;
use crate::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::offset_fetch::OffsetFetchRequest;
use crate::protocol::peer::{AutoCreateRequest, ImportRequest, ImportedTopic, Refusal, Refusals};
use crate::protocol::{ErrorCode, Str};
use crate::record::{Batch, BatchHeader, LeaderEpoch, Offset};
use crate::server::Broker;
use crate::shard::{ControllerRequest, CoordinatorAccess, LeaderLog, Shard};
use crate::storage::{self, ReadLimit, Reader};

const PAUSE: Duration = Duration::from_millis(2);
/// The last in which topics go by name and groups one at a time.
const GROUP_API_VERSION: i16 = 7;

/// A lone broker, running in this process, that an import writes to.
pub struct Target(Broker);

/// One partition of the target.
pub struct Partition<'a> {
    broker: &'a Broker,
    topic: Str,
    index: i32,
}

impl Target {
    /// Nothing expires or is compacted while it runs.
    pub fn start(settings: &Settings) -> Result<Self> {
        Broker::start_offline(settings).map(Self)
    }

    pub fn stop(self) -> Result<()> {
        Ok(self.0.stop()?)
    }

    pub fn create(&self, request: ImportRequest) -> Result<Vec<Refusal>> {
        self.forward(request)
    }

    /// Whether it has topics of clients' other than these.
    pub fn has_topics_beside(&self, topics: &[ImportedTopic]) -> Result<bool> {
        let ids: HashSet<_> = topics.iter().map(|it| it.id).collect();
        self.0.on_first_core(async move |shard| {
            shard.image().topics().any(|it| !it.internal && !ids.contains(&it.id))
        })
    }

    pub fn create_offsets_topic(&self) -> Result<()> {
        let refused =
            self.forward(AutoCreateRequest { names: vec![OFFSETS_TOPIC.into()], internal: true })?;
        refused.first().map_or(Ok(()), |it| {
            Err(anyhow!("cannot create {OFFSETS_TOPIC}: {}", it.error_message))
        })
    }

    fn forward(&self, request: impl ControllerRequest<Answer = Refusals>) -> Result<Vec<Refusal>> {
        let (answer, committed) = self
            .0
            .on_first_core(async move |shard| shard.controller().forward(request, 0).await)?;
        committed
            .map(|()| answer.topics)
            .map_err(|error| anyhow!("cannot create topics: {}", error.message))
    }

    pub fn partition(&self, topic: &Str, index: i32) -> Partition<'_> {
        Partition { broker: &self.0, topic: topic.clone(), index }
    }

    /// Commits the offsets that are ahead of the group's own, and gives the codes of those refused.
    pub fn commit(
        &self,
        group: &Str,
        offsets: BTreeMap<(Str, i32), OffsetCommitValue>,
    ) -> Result<Vec<ErrorCode>> {
        loop {
            let (group, offsets) = (group.clone(), offsets.clone());
            let outcome = self.0.on_first_core(async move |shard| {
                let (partition, core) = shard.groups().locate(&group)?;
                shard
                    .call(core, move |shard| {
                        shard
                            .groups()
                            .coordinate(partition, move |access| commit(access, group, offsets))
                    })
                    .await
            })?;
            match outcome {
                Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => std::thread::sleep(PAUSE),
                outcome => return outcome.map_err(|code| anyhow!("cannot commit offsets: {code}")),
            }
        }
    }
}

fn commit(
    access: &mut CoordinatorAccess<'_>,
    group_id: Str,
    mut offsets: BTreeMap<(Str, i32), OffsetCommitValue>,
) -> Vec<ErrorCode> {
    let context = Context {
        version: GROUP_API_VERSION,
        client_id: "",
        client_host: "",
        topics: access.topics,
    };
    let everything =
        OffsetFetchRequest { group_id: group_id.clone(), topics: None, ..Default::default() };
    for topic in access.coordinator.handle_offset_fetch(&everything, context).topics {
        for own in topic.partitions {
            let key = (topic.name.clone(), own.partition_index);
            if offsets.get(&key).is_some_and(|it| it.offset <= own.committed_offset) {
                offsets.remove(&key);
            }
        }
    }
    // Kafka's leader epochs mean nothing here, so the commits name none.
    let topics = offsets.into_iter().map(|((name, partition_index), value)| {
        let (committed_offset, committed_metadata) = (value.offset, Some(value.metadata));
        let partitions = vec![OffsetCommitRequestPartition {
            partition_index,
            committed_offset,
            committed_metadata,
            ..Default::default()
        }];
        OffsetCommitRequestTopic { name, partitions, ..Default::default() }
    });
    let request = OffsetCommitRequest { group_id, topics: topics.collect(), ..Default::default() };
    let answered = access.coordinator.handle_offset_commit(&request, context, access.now).topics;
    answered
        .iter()
        .flat_map(|it| &it.partitions)
        .map(|it| it.error_code)
        .filter(|code| !code.is_ok())
        .collect()
}

impl Partition<'_> {
    fn on_owner<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<Shard>, LeaderLog) -> storage::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (topic, index) = (self.topic.clone(), self.index);
        self.broker.on_first_core(async move |shard| {
            let (id, core) =
                shard.locate(&shard.image(), &topic, index).map_err(|code| anyhow!("{code}"))?;
            let run = move |owner: Rc<Shard>| async move {
                let leader = owner
                    .partitions()
                    .leader_log(id)
                    .map_err(|error| anyhow!("{}", error.message))?;
                work(owner, leader).await.map_err(|error| anyhow!("cannot store it: {error}"))
            };
            shard.call(core, move |owner| owner.detach(run(owner.clone()))).await
        })?
    }

    /// The log's end, and its last batch if it has one.
    pub fn tail(&self) -> Result<(Offset, Option<BatchHeader>)> {
        self.on_owner(async |_, LeaderLog { store, log, .. }| {
            let (start, end) = (log.state().start, log.state().end);
            if start == end {
                return Ok((end, None));
            }
            let limit = ReadLimit { max_bytes: 0, at_least_one: true, reader: Reader::Follower };
            let chunks = store.reader().read(&log, Offset(end.0 - 1), limit).await?.chunks;
            let mut bytes = Vec::new();
            for chunk in chunks {
                if let Chunk::Memory(part) = chunk {
                    bytes.extend_from_slice(&part);
                }
            }
            Ok((end, BatchHeader::parse(&bytes).ok()))
        })
    }

    pub fn open_transactions(&self) -> Result<Vec<Open>> {
        self.on_owner(async |_, leader| Ok(leader.log.state().transactions.open.clone()))
    }

    /// They are durable on return. Each gets the first leader epoch, which no CRC covers.
    pub fn append(&self, batches: Vec<Batch>) -> Result<()> {
        self.on_owner(async move |shard, leader| {
            let (context, mut last) =
                (leader.append_context(jiff::Timestamp::now().as_millisecond()), None);
            let epoch = leader.log.state().epochs.latest().unwrap_or(LeaderEpoch(0));
            for mut batch in batches {
                batch.header.leader_epoch = epoch;
                last = loop {
                    leader.store.appender().room().await;
                    match leader.store.appender().append_as_follower(
                        &leader.log,
                        batch.clone(),
                        context,
                    ) {
                        Err(storage::Error::Refused(it))
                            if it.code == ErrorCode::REQUEST_TIMED_OUT =>
                        {
                            shard.runtime.sleep(PAUSE).await
                        }
                        outcome => break Some(outcome?),
                    }
                };
            }
            match last {
                Some(commit) => commit.durable().await,
                None => Ok(()),
            }
        })
    }

    pub fn restart_at(&self, offset: Offset) -> Result<()> {
        self.on_owner(async move |_, leader| {
            leader
                .store
                .truncator()
                .restart_at(&leader.log, offset, leader.append_context(0).metadata_version)
                .await
        })
    }

    pub fn advance_start(&self, start: Offset) -> Result<()> {
        self.on_owner(async move |_, leader| {
            leader.store.truncator().advance_start(&leader.log, start).await
        })
    }
}
