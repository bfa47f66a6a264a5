//! The front of the storage engine: it wires the parts together, and gives them out.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::cache::TailCache;
use super::decompressor::Decompressor;
use super::dir::{BackgroundBudget, Levels, Limits, LogDir, SharedDrive, SpaceAccount, Stats};
use super::edit::{LogEditor, LogRemover, Truncator};
use super::error::{Error, Result};
use super::flush::{Backlog, Checkpointer, FlushScheduler, Flusher};
use super::format::layout::LogId;
use super::format::manifest::{Geometry, Manifest};
use super::gauges::Gauges;
use super::journal::Journal;
use super::lifecycle::{Shutdown, Startup};
use super::local::{LocalLog, LogTable};
use super::log::LogState;
use super::maintenance::{Cleaner, Mover, Retention, Scrubber, SegmentRewriter};
use super::producers::{
    Evictor, FileRegistry, Merger, ProducerBacklog, ProducerLoader, Rebuilder, Refiler,
};
use super::read::{Found, LogReader, ReadAhead, RecordScanner, TimeLookup, TimeQuery};
use super::recorder::Recorder;
use super::recovery::Recovered;
use super::segment::WriterResources;
use super::write::{Appender, Committer, DirectWriter};
use crate::config::TopicConfig;
use crate::io::{Disk, Runtime};
use crate::protocol::{Str, Uuid};
use crate::record::Batch;

/// One core's logs on one drive. Nothing in it is shared with another core but its [`SharedDrive`].
pub struct Store {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
    flusher: Rc<Flusher>,
    appender: Appender,
    reader: LogReader,
    lookup: TimeLookup,
    scanner: RecordScanner,
    producers: Rc<ProducerLoader>,
    truncator: Rc<Truncator>,
    remover: LogRemover,
    retention: Retention,
    cleaner: Cleaner,
    scrubber: Scrubber,
    mover: Mover,
    gauges: Gauges,
    lifecycle: Lifecycle,
}

/// The parts that only a start and a stop use.
struct Lifecycle {
    startup: Startup,
    committer: Rc<Committer>,
    scheduler: Rc<FlushScheduler>,
    evictor: Rc<Evictor>,
    merger: Rc<Merger>,
    shutdown: Shutdown,
}

impl Store {
    /// Each part is given only parts that were made before it.
    fn wire(dir: &Rc<LogDir>, (manifest, shard): (Manifest, usize)) -> Self {
        let Limits { tail_bytes, cache_bytes, journal_file_bytes, .. } = *dir.limits();
        let geometry = Geometry { manifest, shard, file_max_bytes: journal_file_bytes };
        let space = &SpaceAccount::new(dir, shard, manifest.shards);
        let cache = &Rc::new(RefCell::new(TailCache::new(tail_bytes, cache_bytes)));
        let journal = &Journal::new(dir, space, cache, geometry);
        let writers = &WriterResources::new(dir, space);
        let logs = &LogTable::new(dir.status(), writers);
        let recorder = &Recorder::new(journal, logs);
        let (decompressor, ahead) = (&Decompressor::new(dir), &ReadAhead::new(dir));

        let backlog = &Backlog::new(dir, journal, logs, cache);
        let flusher = &Flusher::new(dir, space, journal, cache, logs, backlog);
        let checkpointer = &Checkpointer::new(dir, space, recorder, cache, logs, backlog);
        let scheduler =
            &FlushScheduler::new(dir, space, journal, logs, backlog, flusher, checkpointer);
        let direct = &DirectWriter::new(dir, recorder, cache, backlog, flusher);

        let (registry, unfiled) = (&FileRegistry::new(dir), &ProducerBacklog::new(dir, logs));
        let refiler = &Refiler::new(dir, recorder, registry);
        let rebuilder = &Rebuilder::new(dir, flusher, unfiled, refiler);
        let producers = &ProducerLoader::new(dir, registry, unfiled, rebuilder);

        let editor = &LogEditor::new(dir, space, recorder, registry);
        let truncator = &Truncator::new(dir, recorder, flusher, editor);
        let rewriter = SegmentRewriter::new(dir, space, recorder, editor, decompressor, producers);
        Self {
            dir: dir.clone(),
            logs: logs.clone(),
            flusher: flusher.clone(),
            appender: Appender::new(dir, space, recorder, backlog, unfiled),
            reader: LogReader::new(dir, journal, cache, ahead),
            lookup: TimeLookup::new(dir, decompressor),
            scanner: RecordScanner::new(dir, decompressor),
            producers: producers.clone(),
            truncator: truncator.clone(),
            remover: LogRemover::new(dir, space, recorder, logs, backlog),
            retention: Retention::new(dir, logs, editor),
            cleaner: Cleaner::new(dir, logs, recorder, flusher, decompressor, rewriter),
            scrubber: Scrubber::new(dir, logs),
            mover: Mover::new(dir, logs, space, recorder, flusher, editor, truncator),
            gauges: Gauges::new(space, recorder, (cache, ahead), writers, logs, flusher, direct),
            lifecycle: Lifecycle {
                startup: Startup::new(dir, space, recorder, logs, backlog, checkpointer, editor),
                committer: Committer::new(dir, space, journal, logs, backlog, flusher, direct),
                scheduler: scheduler.clone(),
                evictor: Evictor::new(dir, logs, unfiled, refiler),
                merger: Merger::new(dir, space, unfiled, refiler, rebuilder),
                shutdown: Shutdown::new(dir, journal, logs, scheduler, checkpointer, editor),
            },
        }
    }

    /// Makes a journal of the new generation, and a checkpoint that holds `logs`. Both are durable
    /// on return. The store must not be used until it has been started.
    pub async fn open(
        runtime: Rc<dyn Runtime>,
        disk: Rc<dyn Disk>,
        drive: Arc<SharedDrive>,
        limits: Limits,
        journal: (Manifest, usize),
        logs: Vec<Recovered>,
    ) -> Result<Rc<Self>> {
        let store = Rc::new(Self::wire(&LogDir::new(runtime, disk, drive, limits), journal));
        store.lifecycle.startup.load(logs).await?;
        *store.dir.stats() = Stats::default();
        Ok(store)
    }

    /// Finishes what the last run left undone, durably. The store then serves, and flushes meanwhile.
    pub async fn start(&self) -> Result<()> {
        let Lifecycle { startup, committer, scheduler, evictor, merger, .. } = &self.lifecycle;
        committer.start();
        self.remover.delete(&startup.deleted_logs()).await?;
        startup.finish_logs().await?;
        scheduler.start().await?;
        evictor.start();
        merger.start();
        if self.dir.status().has_failed() { Err(Error::Offline) } else { Ok(()) }
    }

    /// Refuses appends, moves everything into the segments, and leaves them as Kafka would.
    /// After it the next start has nothing to replay. If it fails, nothing is lost.
    pub async fn stop(&self) -> Result<()> {
        self.lifecycle.shutdown.run().await
    }

    /// The log, if the store has it.
    pub fn find(&self, id: LogId) -> Option<Rc<LocalLog>> {
        self.logs.find(id)
    }

    /// The log, made empty if it is new. It has no trace on disk until its first append.
    pub fn log(&self, id: LogId, topic: &Str, config: &Arc<TopicConfig>) -> Rc<LocalLog> {
        let new = || self.logs.insert((id, topic.clone()), config.clone(), LogState::default());
        self.find(id).unwrap_or_else(new)
    }

    /// All of its logs, in no order.
    pub fn logs(&self) -> Vec<Rc<LocalLog>> {
        self.logs.all()
    }

    /// For produces, markers and a follower's batches.
    pub fn appender(&self) -> &Appender {
        &self.appender
    }

    /// For fetches.
    pub fn reader(&self) -> &LogReader {
        &self.reader
    }

    /// For producers that may have left memory.
    pub fn producers(&self) -> &Rc<ProducerLoader> {
        &self.producers
    }

    /// For moving a log's start or its end.
    pub fn truncator(&self) -> &Truncator {
        &self.truncator
    }

    /// For deleting logs.
    pub fn remover(&self) -> &LogRemover {
        &self.remover
    }

    /// For deleting what has expired.
    pub fn retention(&self) -> &Retention {
        &self.retention
    }

    /// For compaction.
    pub fn cleaner(&self) -> &Cleaner {
        &self.cleaner
    }

    /// For finding rot.
    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    /// For moves to and from another drive or core.
    pub fn mover(&self) -> &Mover {
        &self.mover
    }

    /// The first record below the high watermark whose time is `timestamp` or later.
    pub async fn find_time(&self, log: &Rc<LocalLog>, timestamp: i64) -> Result<Option<Found>> {
        self.look_up(log, TimeQuery::at(log, timestamp)).await
    }

    /// The first record with the largest timestamp.
    pub async fn find_latest_time(&self, log: &Rc<LocalLog>) -> Result<Option<Found>> {
        let Some(query) = TimeQuery::latest(log) else { return Ok(None) };
        self.look_up(log, query).await
    }

    async fn look_up(&self, log: &Rc<LocalLog>, query: TimeQuery) -> Result<Option<Found>> {
        if query.may_match(log) {
            self.flusher.flush_to_end(log).await?;
        }
        self.lookup.find(log, query).await
    }

    /// Gives `apply` the batch, key and value of every record appended so far, in order, once they are
    /// durable. Compaction may run beside it, and nothing else may append.
    pub async fn replay_records(
        &self,
        log: &Rc<LocalLog>,
        apply: impl FnMut(&Batch, &[u8], Option<&[u8]>) -> std::result::Result<(), String>,
    ) -> Result<()> {
        self.flusher.flush_to_end(log).await?;
        self.scanner.scan(log, apply).await
    }

    /// The id of its data directory.
    pub fn drive_id(&self) -> Uuid {
        self.dir.status().drive().id()
    }

    /// The share of its drive for work that no producer waits for.
    pub fn background(&self) -> &BackgroundBudget {
        self.dir.background()
    }

    /// The bounds that it keeps to.
    pub fn limits(&self) -> &Limits {
        self.dir.limits()
    }

    /// Whether producers are refused for want of space.
    pub fn is_full(&self) -> bool {
        self.gauges.is_full()
    }

    /// What it holds now.
    pub fn levels(&self) -> Levels {
        self.gauges.levels(self.dir.limits())
    }

    /// Panics unless every log is sound and every account is the sum of its parts.
    #[cfg_attr(not(feature = "unstable-internals"), allow(dead_code))]
    pub fn check_invariants(&self) {
        self.gauges.check_invariants();
    }

    /// What it has done since it started.
    pub fn stats(&self) -> Stats {
        self.dir.stats().clone()
    }
}
