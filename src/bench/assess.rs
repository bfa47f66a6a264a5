//! Turns what was counted into figures, and says where they should not be trusted.

use std::collections::BTreeMap;
use std::path::Path;

use super::latency::{Histogram, Latencies};
use super::load::{Measured, Routes};
use super::topics::{Offsets, Topics};
use super::{
    BrokerFacts, Check, Distribution, Flag, FlagKind, MB, Machine, Outcome, Percentiles, Target,
    Workload, machine,
};
use crate::protocol::describe_log_dirs::DescribeLogDirsRequest;

/// A thread that is busier than this keeps replies and due records waiting.
const BUSY_SHARE_MAX: f64 = 0.9;
/// The least share of a fixed rate that counts as holding it.
const RATE_SHARE_MIN: f64 = 0.95;

pub(super) fn ratio(amount: f64, whole: f64) -> f64 {
    if whole > 0.0 { amount / whole } else { 0.0 }
}

/// `filled` is the records of the backlog.
pub(super) fn figures(workload: &Workload, measured: &Measured, filled: u64) -> Outcome {
    let (warmup, tally, mode) = (&measured.warmup, &measured.after_warmup, workload.mode);
    let whole = measured.whole.as_secs_f64();
    let (records, bytes, mut seconds) = if mode.produces() {
        (tally.records_acked, tally.bytes_acked, measured.producing.as_secs_f64())
    } else {
        (tally.records_consumed, tally.bytes_consumed, whole)
    };
    if let Some(rate) = workload.rate {
        // The last record is due one interval before the end of the schedule.
        seconds = seconds.max(records as f64 / rate);
    }
    let records_acked = filled + warmup.records_acked + tally.records_acked;
    let (found, expected) = (measured.findings, records_acked * u64::from(workload.subscriptions));
    let check = (mode.consumes() && measured.is_complete && records_acked > 0).then(|| Check {
        lost: expected.saturating_sub(found.distinct + found.expired),
        // Two members of a group may each have read a record once.
        duplicated: found.duplicated
            + if workload.groups { found.distinct.saturating_sub(expected) } else { 0 },
        reordered: found.reordered,
        expired: found.expired,
    });
    let mut errors = tally.errors.clone();
    warmup
        .errors
        .iter()
        .for_each(|(name, count)| *errors.entry(name.clone()).or_default() += count);
    let mut outcome = Outcome {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_unix_ms: measured.started_unix_ms,
        seconds,
        records_acked,
        records_measured: records,
        records_unsent: measured.unsent,
        records_per_s: ratio(records as f64, seconds),
        mb_per_s: ratio(bytes as f64 / MB, seconds),
        wire_mb_per_s: ratio(tally.wire_bytes as f64 / MB, seconds),
        requests_per_s: ratio(tally.requests as f64, seconds),
        records_per_batch: ratio(tally.records_acked as f64, tally.batches_acked as f64),
        batches_per_request: ratio(tally.batches_acked as f64, tally.requests as f64),
        records_consumed: warmup.records_consumed + tally.records_consumed,
        consumed_records_per_s: ratio(tally.records_consumed as f64, whole),
        consumed_mb_per_s: ratio(tally.bytes_consumed as f64 / MB, whole),
        drain_seconds: measured.draining.map(|time| time.as_secs_f64()),
        commits_per_s: workload.groups.then(|| ratio(tally.commits as f64, whole)),
        clock_error_us: measured.clock_error_us,
        check,
        errors,
        records_retried: warmup.records_retried + tally.records_retried,
        workload: workload.clone(),
        machine: Machine::describe(),
        generator: measured.generator.clone(),
        series: measured.series.clone(),
        ..Outcome::default()
    };
    set_latencies(&mut outcome, &tally.latencies);
    outcome
}

pub(super) fn set_latencies(outcome: &mut Outcome, latencies: &Latencies<Histogram>) {
    let Latencies { ack, send_delay, request, end_to_end } = latencies.map(Percentiles::of);
    outcome.ack_latency_us = ack;
    outcome.send_delay_us = send_delay;
    outcome.request_latency_us = request;
    outcome.end_to_end_latency_us = (end_to_end.count > 0).then_some(end_to_end);
    outcome.histograms = latencies.map(Distribution::of);
}

pub(super) fn growth(outcome: &mut Outcome, before: &Offsets, after: &Offsets) {
    let pairs = after.iter().flatten().zip(before.iter().flatten());
    let grown = pairs.map(|(after, before)| after.saturating_sub(*before).max(0) as u64);
    outcome.log_growth_records = Some(grown.clone().sum());
    outcome.partitions_written = grown.clone().filter(|&records| records > 0).count() as u64;
    outcome.hottest_partition_records = grown.max().unwrap_or(0);
}

/// A broker that will not describe itself can still be measured, so refusals leave gaps.
pub(super) fn broker_facts(target: &Target, topics: &mut Topics, routes: &Routes) -> BrokerFacts {
    let topic_settings = topics.settings(&topics.names[0].clone()).unwrap_or_default();
    let node = &routes.nodes[0];
    let filesystem = target.processes.first().and_then(|process| {
        let reply = topics.cluster.call(node.id, &DescribeLogDirsRequest::default()).ok()?;
        let directory = Path::new(&*reply.results.first()?.log_dir);
        machine::filesystem(&process.resolve(directory))
    });
    BrokerFacts {
        bootstrap: target.bootstrap.iter().map(ToString::to_string).collect(),
        brokers: topics.cluster.brokers().len(),
        replicas: topics
            .cluster
            .topic(&topics.names[0])
            .ok()
            .map(|it| it.partitions[0].replica_nodes.len()),
        durability: durability(&topic_settings).map(str::to_owned),
        settings: target.settings.clone(),
        topic_settings,
        produce_version: node.produce_version,
        fetch_version: node.fetch_version,
        filesystem,
        ..BrokerFacts::default()
    }
}

fn durability(settings: &BTreeMap<String, String>) -> Option<&str> {
    let setting = |name| settings.get(name).map(String::as_str);
    match setting("flush.messages") {
        Some("1") => Some("fsync"),
        // Kafka has no `durability`, and syncs only when told to.
        flush => setting("durability").or(flush.map(|_| "relaxed")),
    }
}

pub(super) fn flag(outcome: &mut Outcome, is_interrupted: bool) {
    let mut flags = Vec::new();
    let mut raise = |kind, message: &str| flags.push(Flag { kind, message: message.to_owned() });
    let (broker, generator) = (&outcome.broker, &outcome.generator);
    if is_interrupted {
        raise(FlagKind::Interrupted, "the run was interrupted");
    }
    if generator.busy_share > BUSY_SHARE_MAX {
        let message = format!(
            "a generator thread was busy {:.0}% of the time, so it may be the limit and not the \
             broker; give it more --generator-cpus",
            generator.busy_share * 100.0
        );
        raise(FlagKind::GeneratorLimited, &message);
    }
    if let Some(rate) = outcome.workload.rate.filter(|_| !is_interrupted)
        && (outcome.records_unsent > 0 || outcome.records_per_s < rate * RATE_SHARE_MIN)
    {
        let message = format!(
            "{:.0} of the {rate} records a second were acknowledged, and {} were never sent",
            outcome.records_per_s, outcome.records_unsent
        );
        raise(FlagKind::RateNotHeld, &message);
    }
    if matches!(broker.filesystem.as_deref(), Some("tmpfs" | "ramfs")) {
        raise(
            FlagKind::Tmpfs,
            "the data was in memory, where a sync is free; use --data-dir on a drive",
        );
    }
    if broker.cpus.iter().flatten().any(|cpu| generator.cpus.contains(cpu)) {
        raise(FlagKind::SharedCpus, "the broker and the generator shared a CPU; pin them apart");
    }
    let checkpoints = broker.usage.as_ref().and_then(|usage| usage.checkpoints);
    if checkpoints == Some(0) && outcome.workload.mode.produces() {
        let message = "the broker took no checkpoint, so a part of the cost of these writes was \
                       still to come; run for longer";
        raise(FlagKind::NoCheckpoint, message);
    }
    if let Some(growth) = outcome.log_growth_records.filter(|&it| it != outcome.records_acked) {
        let message = format!(
            "{} records were acknowledged, but the log grew by {growth}: some were lost, retried \
             or written by another client",
            outcome.records_acked
        );
        raise(FlagKind::LogGrowthDiffers, &message);
    }
    if outcome.check.is_some_and(|check| check.expired > 0) {
        raise(FlagKind::RecordsExpired, "retention deleted records before the consumers read them");
    }
    if cfg!(debug_assertions) {
        raise(FlagKind::DebugBuild, "this is a debug build; build with --release to measure");
    }
    outcome.flags = flags;
}
