//! Asks every core for its figures, and merges those that are not reported by core.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use crate::io::Distribution;
use crate::io::{Space, cpu, poll_gaps};
use crate::metadata::Image;
use crate::protocol::{ApiKey, ErrorCode, Str};
use crate::server::Endpoint;
use crate::shard::stats::{CoreReport, Detail, Lag, Subscriber, Usage};
use crate::shard::{Node, Shard};
use crate::storage::Stats;

const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);

/// A core that took too long over a scrape.
#[derive(Debug, thiserror::Error)]
#[error("core {0} did not answer")]
pub struct Unanswered(usize);

/// A broker that is serving.
#[derive(Clone)]
pub(in crate::server) struct Source {
    pub node: Arc<Node>,
    pub endpoint: Arc<Endpoint>,
}

/// Everything that one scrape reports.
pub struct Snapshot {
    pub cluster_id: String,
    pub node_id: i32,
    pub cluster: Cluster,
    pub max_connections: usize,
    pub cores: Vec<Core>,
    /// The node's roots in order, and then the directories that are missing.
    pub drives: Vec<Drive>,
    pub apis: BTreeMap<ApiKey, Distribution>,
    pub errors: BTreeMap<(ApiKey, ErrorCode), u64>,
    pub topics: BTreeMap<Str, Usage>,
    /// By group and topic.
    pub lags: BTreeMap<(Str, Str), Lag>,
}

/// One core's figures.
pub struct Core {
    pub report: CoreReport,
    pub cpu_time: Duration,
    pub poll_gap_micros: Distribution,
    pub connections: usize,
}

/// One data directory's state.
pub struct Drive {
    pub path: String,
    pub online: bool,
    pub full: bool,
    pub space: Option<Space>,
}

/// The bytes given to the disk, by what they were for.
pub fn written_bytes(stats: &Stats) -> [(&'static str, u64); 4] {
    [
        ("journal", stats.journal_bytes),
        ("segment", stats.segment_bytes),
        ("compaction", stats.compaction_bytes),
        ("checkpoint", stats.checkpoint_bytes),
    ]
}

impl Source {
    /// Runs `work` on every core at once, each with its own input.
    fn on_cores<I: Send + 'static, T: Send + 'static>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        work: impl AsyncFnOnce(Rc<Shard>, I) -> T + Copy + Send + 'static,
    ) -> Result<Vec<T>, Unanswered> {
        let ask = self.node.mailboxes.iter().zip(inputs).map(|(mailbox, input)| {
            let (answer, answered) = mpsc::sync_channel(1);
            mailbox.send(Shard::message(move |shard| {
                let owner = shard.clone();
                shard.spawn(async move { drop(answer.send(work(owner, input).await)) });
            }));
            answered
        });
        let (asked, deadline) = (ask.collect::<Vec<_>>(), Instant::now() + ANSWER_TIME_MAX);
        let answers = asked.iter().enumerate().map(|(core, answered)| {
            let left = deadline.saturating_duration_since(Instant::now());
            answered.recv_timeout(left).map_err(|_| Unanswered(core))
        });
        answers.collect()
    }

    pub(super) fn drives(&self) -> Result<Vec<Drive>, Unanswered> {
        let node = &self.node;
        let views = self.on_cores(0.., async |shard, core: usize| {
            let (image, mut spaces) = (shard.image(), Vec::new());
            for disk in shard.disks.iter().filter(|_| core == 0) {
                spaces.push(disk.space().await.ok());
            }
            let broker = image.broker(shard.settings().node_id);
            let known = broker.map(|broker| broker.directories.clone()).unwrap_or_default();
            (shard.stores().full_drives(), spaces, known)
        })?;
        let (present, (_, spaces, known)) = (&node.storage().drives, &views[0]);
        let mut drives = Vec::new();
        for (index, drive) in present.iter().enumerate() {
            drives.push(Drive {
                path: node.roots[index].display().to_string(),
                online: !drive.has_failed(),
                full: views.iter().any(|(full, ..)| full.contains(&index)),
                space: spaces[index],
            });
        }
        for absent in
            known.iter().filter(|known| present.iter().all(|drive| drive.id() != known.id))
        {
            // A new drive may have taken the path, and two series must not share their labels.
            let taken = drives.iter().any(|drive| *drive.path == *absent.path);
            let suffix = if taken { format!(" ({})", absent.id) } else { String::new() };
            let path = format!("{}{suffix}", absent.path);
            drives.push(Drive { path, online: false, full: false, space: None });
        }
        Ok(drives)
    }

    /// Everything but the cluster's state and the groups' lag, which cost more.
    pub(super) fn counters(&self, detail: Detail) -> Result<Snapshot, Unanswered> {
        let reports = self.on_cores(std::iter::repeat(detail), async |shard, detail| {
            (shard.stats().report(detail).await, cpu::thread_time(), poll_gaps())
        })?;
        let mut snapshot = Snapshot {
            cluster_id: self.node.storage().cluster_id.to_string(),
            node_id: self.node.settings.node_id,
            cluster: Cluster::default(),
            max_connections: self.endpoint.max_connections,
            cores: Vec::new(),
            drives: self.drives()?,
            apis: [ApiKey::Produce, ApiKey::Fetch].map(|key| (key, Distribution::default())).into(),
            errors: BTreeMap::new(),
            topics: BTreeMap::new(),
            lags: BTreeMap::new(),
        };
        for ((report, cpu_time, poll_gap_micros), connections) in
            reports.into_iter().zip(&self.endpoint.connections)
        {
            snapshot.add(Core {
                report,
                cpu_time,
                poll_gap_micros,
                connections: connections.load(Relaxed),
            });
        }
        Ok(snapshot)
    }

    pub(super) fn snapshot(&self, detail: Detail) -> Result<Snapshot, Unanswered> {
        let counters = self.counters(detail)?;
        Ok(Snapshot { cluster: self.cluster()?, lags: self.lags()?, ..counters })
    }

    pub(super) fn cluster(&self) -> Result<Cluster, Unanswered> {
        let look = async |shard: Rc<Shard>, ()| {
            (Image::clone(&shard.image()), shard.controller().metadata_term())
        };
        let ((image, term), node) = (self.on_cores([()], look)?.remove(0), &self.node);
        Ok(Cluster::of(
            &image,
            node.settings.node_id,
            node.controller_id.load(Relaxed),
            term.unwrap_or(0),
        ))
    }

    fn lags(&self) -> Result<BTreeMap<(Str, Str), Lag>, Unanswered> {
        let subscribers =
            self.on_cores(0.., async |shard, _: usize| shard.lag_meter().subscribers().await)?;
        let positions =
            Vec::from_iter(subscribers.iter().flatten().flat_map(|it| it.positions.clone()));
        let measure = async |shard: Rc<Shard>, asked| shard.lag_channel().measure(asked).await;
        let mut lags = self.on_cores([positions], measure)?.remove(0).into_iter();
        let total = |Subscriber { group, topic, positions }| {
            let mut total = Lag::default();
            lags.by_ref().take(positions.len()).for_each(|lag| total.add(&lag));
            ((group, topic), total)
        };
        Ok(subscribers.into_iter().flatten().map(total).collect())
    }
}

impl Snapshot {
    fn add(&mut self, mut core: Core) {
        let requests = &core.report.requests;
        for key in ApiKey::ALL {
            let micros = &requests.micros[*key as usize];
            if micros.count() > 0 {
                self.apis.entry(*key).or_default().add(micros);
            }
        }
        for (&(key, code), count) in &requests.errors {
            if let Some(key) = ApiKey::from_i16(key) {
                *self.errors.entry((key, code)).or_default() += count;
            }
        }
        for (topic, usage) in std::mem::take(&mut core.report.census.topics) {
            self.topics.entry(topic).or_default().add(&usage);
        }
        self.cores.push(core);
    }
}
