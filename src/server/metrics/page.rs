//! Every metric's name, meaning and labels, in Prometheus's text format.

use std::fmt;
use std::ops::RangeInclusive;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::collect::{Snapshot, written_bytes};
use crate::io::Distribution;
use crate::io::cpu;
use crate::shard::stats::StoreReport;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
/// Things that several metrics describe, each with its labels.
type Rows<T> = Vec<(Labels, T)>;
/// The powers of two that bound a histogram's buckets, and how many units make one of the page's.
type Scale = (RangeInclusive<usize>, f64);

const MICROSECONDS: Scale = (4..=25, 1e6);
const BYTES: Scale = (12..=26, 1.0);

macro_rules! labels {
    ($($name:ident = $value:expr),*) => { vec![$((stringify!($name), $value.to_string())),*] };
}

/// A table of metrics over the same rows: the kind, the name, the value and the meaning.
/// The encoder adds `_total` to the name of a counter.
macro_rules! metrics {
    (
        $out:ident, $row:pat in $rows:expr;
        $($kind:ident $name:literal = $value:expr, $help:literal;)+
    ) => {{
        let rows = $rows;
        $($out.$kind($name, $help, rows.iter().map(|(labels, $row)| (labels, $value)))?;)+
    }};
}

pub fn render(snapshot: Snapshot) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("corelog"), String::new());
    registry.register_collector(Box::new(snapshot));
    prometheus_text::encode(&mut page, &registry).expect("a string takes any text");
    page
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Page(encoder);
        let sections =
            [broker, cluster, cores, requests, commits, stores, drives, topics, partitions, groups];
        sections.iter().try_for_each(|section| section(out, self))
    }
}

fn broker(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let version = env!("CARGO_PKG_VERSION");
    let identity = labels!(version = version, cluster_id = all.cluster_id, node_id = all.node_id);
    metrics! { out, _ in [(identity, ())];
        gauge "broker_info" = 1_u64, "The broker's version and identity.";
    }
    metrics! { out, _ in [(Labels::new(), ())];
        counter "process_cpu_seconds" = cpu::process_time().as_secs_f64(),
            "CPU time of all threads.";
        gauge "process_resident_bytes" = resident_bytes(), "Memory that the process holds.";
        gauge "connections_limit" = all.max_connections, "The most client connections at once.";
    }
    Ok(())
}

fn cluster(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let nodes = all.cluster.nodes.iter().map(|node| (labels!(node = node.0), node));
    metrics! { out, node in Rows::from_iter(nodes);
        gauge "cluster_node_active" = u64::from(node.1), "0 if the node is fenced or has stopped.";
        gauge "cluster_node_voter" = u64::from(node.2), "1 if the node has a vote on the metadata.";
    }
    metrics! { out, it in [(Labels::new(), &all.cluster)];
        gauge "cluster_controller_id" = i64::from(it.controller_id),
            "The controller's node id, or -1 if this broker hears none.";
        gauge "cluster_term" = it.term, "It rises with each election of a controller.";
        gauge "cluster_metadata_version" = it.metadata_version, "Changes that this broker has seen.";
        gauge "cluster_leaderless_partitions" = it.leaderless, "Partitions that have no leader.";
        gauge "cluster_under_replicated_partitions" = it.under_replicated,
            "Partitions with a replica out of sync.";
        gauge "cluster_under_min_isr_partitions" = it.under_min_isr,
            "Partitions with fewer in sync than min.insync.replicas.";
        gauge "cluster_moving_partitions" = it.moving, "Partitions that are being reassigned.";
        gauge "led_partitions" = it.led_here, "Partitions that this broker leads.";
    }
    Ok(())
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn cores(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let cores = || all.cores.iter().enumerate();
    let rows = cores().map(|(index, core)| (labels!(core = index), core));
    metrics! { out, core in Rows::from_iter(rows);
        counter "core_cpu_seconds" = core.cpu_time.as_secs_f64(),
            "CPU time of the core's thread.";
        histogram "core_poll_gap_seconds" = (&core.poll_gap_micros, MICROSECONDS),
            "How long the core worked between two polls of its sockets, files and mailbox.";
        counter "core_messages" = core.report.messages_sent, "Messages sent to other cores.";
        counter "core_moved_replicas" = core.report.moved_replicas,
            "Replicas that have come to the core from others, to even out their load.";
        counter "replica_cut_records" = core.report.cut_records,
            "Records dropped to follow the leader of an unclean election.";
        gauge "connections" = core.connections, "Open client connections.";
        counter "dropped_connections" = core.report.requests.dropped_connections,
            "Connections closed for a bad request or for being too slow.";
        gauge "partitions" = core.report.census.partitions, "Replicas that the core owns.";
        gauge "fenced_partitions" = core.report.census.fenced,
            "Partitions out of service for damage.";
        gauge "offline_partitions" = core.report.census.offline,
            "Partitions whose drive has failed or is missing.";
    }
    let tiered = cores().filter_map(|(index, core)| {
        Some((labels!(core = index), (core.report.remote?, &core.report.census)))
    });
    metrics! { out, tier in Rows::from_iter(tiered);
        gauge "remote_size_bytes" = tier.1.remote_bytes, "What the object store has of the partitions that the core leads.";
        gauge "remote_pending_bytes" = tier.1.pending_bytes, "What it has yet to get of them.";
        gauge "remote_upload_lag_seconds" = tier.1.upload_lag_ms as f64 / 1e3, "The longest that one of them has had an upload due.";
        counter "remote_uploaded_bytes" = tier.0.uploaded_bytes, "Bytes put in the object store.";
        counter "remote_read_bytes" = tier.0.read_bytes, "Bytes read from it.";
        counter "remote_calls" = tier.0.calls, "Calls to it.";
        counter "remote_errors" = tier.0.errors, "Calls that failed, and objects that were damaged.";
    }
    let shares = cores().flat_map(|(index, core)| {
        core.report
            .memory
            .iter()
            .map(move |share| (labels!(core = index, share = share.name), share))
    });
    metrics! { out, share in Rows::from_iter(shares);
        gauge "memory_used_bytes" = share.used_bytes, "Memory in use in a share of the budget.";
        gauge "memory_limit_bytes" = share.limit_bytes, "The size of a share of the budget.";
    }
    Ok(())
}

fn requests(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let apis = all.apis.iter().map(|(key, micros)| (labels!(api = key), micros));
    metrics! { out, micros in Rows::from_iter(apis);
        counter "requests" = micros.count(), "Requests answered.";
        histogram "request_duration_seconds" = (*micros, MICROSECONDS),
            "From the whole request being read to its reply being ready, waits included.";
    }
    let errors = all.errors.iter();
    let errors = errors.map(|((key, code), count)| (labels!(api = key, error = code), *count));
    metrics! { out, count in Rows::from_iter(errors);
        counter "request_errors" = *count, "Replies with an error, by the first one in them.";
    }
    Ok(())
}

fn by_store(all: &Snapshot) -> Rows<&StoreReport> {
    let stores = all.cores.iter().enumerate().flat_map(|(index, core)| {
        let stores = core.report.stores.iter();
        stores
            .map(move |store| (labels!(core = index, drive = all.drives[store.drive].path), store))
    });
    stores.collect()
}

/// A row for each part of each store's figure, told apart by one more label.
fn split<const N: usize>(
    all: &Snapshot,
    label: &'static str,
    parts: impl Fn(&StoreReport) -> [(&'static str, u64); N],
) -> Rows<u64> {
    let rows = by_store(all).into_iter().flat_map(|(labels, store)| {
        parts(store).map(|(part, count)| ([&labels[..], &[(label, part.into())]].concat(), count))
    });
    rows.collect()
}

fn commits(out: &mut Page, all: &Snapshot) -> fmt::Result {
    metrics! { out, StoreReport { stats, .. } in by_store(all);
        counter "commits" = stats.commit_bytes.count(),
            "Group commits, to the journal or direct.";
        histogram "commit_size_bytes" = (&stats.commit_bytes, BYTES), "The bytes in a commit.";
        histogram "commit_duration_seconds" = (&stats.commit_micros, MICROSECONDS),
            "From a commit's write to the end of its sync.";
        counter "syncs" = stats.syncs, "Syncs of journals and segments.";
        counter "checkpoints" = stats.checkpoints, "Checkpoints since the start.";
        counter "appended_bytes" = stats.appended_bytes, "Bytes of batches appended.";
    }
    metrics! { out, bytes in split(all, "kind", |store| written_bytes(&store.stats));
        counter "written_bytes" = *bytes, "Bytes given to the disk, padding included.";
    }
    let routes = |StoreReport { stats, .. }: &StoreReport| {
        [("journal", stats.journal_batches), ("direct", stats.direct_batches)]
    };
    metrics! { out, count in split(all, "route", routes);
        counter "batches" = *count, "Batches made durable.";
    }
    Ok(())
}

fn stores(out: &mut Page, all: &Snapshot) -> fmt::Result {
    metrics! { out, store in by_store(all);
        gauge "journal_size_bytes" = store.levels.journal_file_bytes,
            "The size of the journal's files.";
        gauge "journal_limit_bytes" = store.levels.journal_limit_bytes, "The journal's cap.";
        counter "journal_wraps" = store.stats.journal_wraps,
            "Journal files taken for another use.";
        gauge "undrained_bytes" = store.levels.undrained_bytes, "Bytes not in their segments yet.";
        gauge "direct_partitions" = store.levels.direct_logs, "Partitions that bypass the journal.";
        counter "damage_found" = store.stats.damage_found, "Findings of damaged data.";
    }
    let sources = |StoreReport { stats, .. }: &StoreReport| {
        let (journal, segment) = (stats.journal_reads, stats.segment_reads);
        [("memory", stats.memory_reads), ("journal", journal), ("segment", segment)]
    };
    metrics! { out, count in split(all, "source", sources);
        counter "reads" = *count, "Reads of one partition.";
    }
    Ok(())
}

fn drives(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let drives = all.drives.iter().enumerate().map(|(index, drive)| {
        let stores = all.cores.iter().flat_map(|core| &core.report.stores);
        let stats = stores.filter(|store| store.drive == index).map(|store| &store.stats);
        let written: u64 = stats.clone().flat_map(written_bytes).map(|(_, bytes)| bytes).sum();
        let appended: u64 = stats.map(|stats| stats.appended_bytes).sum();
        let amplification = (appended > 0).then(|| written as f64 / appended as f64);
        (labels!(drive = drive.path), (drive, amplification))
    });
    metrics! { out, row in Rows::from_iter(drives);
        gauge "drive_online" = u64::from(row.0.online), "0 if the drive has failed or is missing.";
        gauge "drive_full" = u64::from(row.0.full), "1 while writes are refused for want of space.";
        gauge "drive_free_bytes" = row.0.space.map(|space| space.available), "Free space.";
        gauge "drive_size_bytes" = row.0.space.map(|space| space.total), "The file system's size.";
        gauge "write_amplification_ratio" = row.1,
            "Bytes written for each appended, since the start.";
    }
    Ok(())
}

fn topics(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let topics = all.topics.iter().map(|(topic, usage)| (labels!(topic = topic), usage));
    metrics! { out, usage in Rows::from_iter(topics);
        counter "topic_appended_bytes" = usage.traffic.appended_bytes,
            "Bytes of batches appended.";
        counter "topic_appended_records" = usage.traffic.appended_records,
            "Records appended.";
        counter "topic_fetched_bytes" = usage.traffic.fetched_bytes,
            "Bytes read for fetches.";
        gauge "topic_size_bytes" = usage.size_bytes, "Bytes retained.";
        gauge "topic_partitions" = usage.partitions, "The topic's replicas here.";
    }
    Ok(())
}

fn partitions(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let rows = all.cores.iter().enumerate().flat_map(|(index, core)| {
        core.report.census.rows.iter().map(move |row| {
            let (partition, drive) = (row.id.partition, &all.drives[row.drive].path);
            (labels!(topic = row.topic, partition = partition, core = index, drive = drive), row)
        })
    });
    metrics! { out, row in Rows::from_iter(rows);
        counter "partition_appended_bytes" = row.usage.traffic.appended_bytes,
            "Bytes of batches appended.";
        counter "partition_appended_records" = row.usage.traffic.appended_records,
            "Records appended.";
        counter "partition_fetched_bytes" = row.usage.traffic.fetched_bytes,
            "Bytes read for fetches.";
        gauge "partition_size_bytes" = row.usage.size_bytes, "Bytes retained.";
        gauge "partition_start_offset" = row.start, "The first offset retained.";
        gauge "partition_high_watermark" = row.high_watermark,
            "The offset that consumers read up to.";
    }
    Ok(())
}

fn groups(out: &mut Page, all: &Snapshot) -> fmt::Result {
    let lags = all.lags.iter();
    let lags = lags.map(|((group, topic), lag)| (labels!(group = group, topic = topic), lag));
    let seconds = |ms: i64| ms as f64 / 1e3;
    metrics! { out, lag in Rows::from_iter(lags);
        gauge "group_lag_records" = lag.telling().map(|it| it.records),
            "Retained records past the committed offsets.";
        gauge "group_lag_seconds" = lag.telling().map(|it| seconds(it.age_ms)),
            "The age of the oldest of them.";
        gauge "group_lag_unknown_partitions" = lag.unknown_partitions,
            "Partitions that are left out of the lag, because no leader has answered.";
        gauge "group_expired_records" = lag.expired_records,
            "Records deleted before they were consumed.";
        gauge "group_retention_margin_seconds" = lag.margin_ms.map(seconds),
            "Time until retention.ms may delete a record that has not been consumed.";
        gauge "group_retention_margin_bytes" = lag.margin_bytes,
            "Growth of one partition until retention.bytes may delete such a record.";
    }
    Ok(())
}

/// A sample's value. `None` leaves the sample out.
trait Sample {
    fn value(self) -> Option<f64>;
}

macro_rules! samples {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn value(self) -> Option<f64> {
                Some(self as f64)
            }
        }
    )*};
}

samples!(u64, i64, usize, f64);

impl<T: Sample> Sample for Option<T> {
    fn value(self) -> Option<f64> {
        self?.value()
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn counter<'r>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl Iterator<Item = (&'r Labels, impl Sample)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (labels, value) in rows.filter_map(|(labels, value)| Some((labels, value.value()?))) {
            metric.encode_family(labels)?.encode_counter::<NoLabelSet, _, f64>(&value, None)?;
        }
        Ok(())
    }

    fn gauge<'r>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl Iterator<Item = (&'r Labels, impl Sample)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in rows.filter_map(|(labels, value)| Some((labels, value.value()?))) {
            metric.encode_family(labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn histogram<'r>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl Iterator<Item = (&'r Labels, (&'r Distribution, Scale))>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, (values, (powers, unit))) in rows {
            let (first, counts) = (*powers.start(), &values.counts);
            let bucket = |power: usize| ((1_u64 << power) as f64 / unit, counts[power]);
            let mut buckets: Vec<_> = powers.map(bucket).collect();
            buckets[0].1 += counts[..first].iter().sum::<u64>();
            let (sum, count) = (values.sum as f64 / unit, values.count());
            metric
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}
