//! Advice from made-up points, where the right answer can be worked out by hand.

use std::time::Duration;

use super::advice::{Basis, Resource};
use super::point::{AtNeed, Shape, Spread, WithConsumers};
use super::*;

fn exactly(value: f64) -> Spread {
    Spread { median: value, min: value, max: value }
}

/// Two cores, whose capacity falls and whose latency rises with the partition count.
fn plan(need: Need) -> Plan {
    let point = |(partitions, mb_per_s, p99_ms): (u32, f64, f64)| Point {
        shape: Shape { partitions, producers: 4, cores: Some(2), record_bytes: 1000 },
        mb_per_s: exactly(mb_per_s),
        cores_busy: Some(exactly(1.9)),
        cpu_seconds_per_gb: Some(exactly(2.0)),
        peak_memory_bytes: Some(exactly(f64::from(1 << 30))),
        write_amplification: Some(exactly(2.0)),
        with_consumers: Some(WithConsumers {
            subscriptions: 1,
            mb_per_s: exactly(mb_per_s * 0.8),
            cpu_seconds_per_gb: Some(exactly(3.0)),
            catch_up_mb_per_s: Some(exactly(800.0)),
        }),
        at_need: Some(AtNeed {
            held: mb_per_s > need.planned_mb_per_s(),
            ack_p99_ms: exactly(p99_ms),
            batch_bytes: exactly(4000.0),
            stored_per_byte: 1.0,
            written_per_byte: Some(2.0),
        }),
        ..Point::default()
    };
    let points = [(1, 400.0, 2.0), (64, 500.0, 2.0), (1024, 300.0, 6.0), (16_384, 50.0, 40.0)]
        .map(point)
        .into();
    Plan {
        complete: true,
        points,
        need: Some(need),
        disk_free_bytes: Some(1 << 40),
        ..Plan::default()
    }
}

fn need(mb_per_s: f64) -> Need {
    Need {
        mb_per_s,
        growth: 1.0,
        p99_ms: None,
        retention: None,
        consumers: None,
        consumer_mb_per_s: None,
        topology: Topology::default(),
    }
}

fn advice(need: Need, keys: &KeyShares) -> Advice {
    advise(&plan(need), keys, "").unwrap()
}

fn says(advice: &Advice, phrase: &str) -> bool {
    advice.verdict.iter().any(|sentence| sentence.contains(phrase))
}

#[test]
fn it_recommends_the_least_count_that_uses_every_core_and_ends_the_range_at_the_p99() {
    let advice = advice(Need { p99_ms: Some(4.0), ..need(100.0) }, &KeyShares::default());
    assert_eq!((advice.partitions, advice.range), (Some(2), Some((1, 256))));
    assert_eq!(advice.details.capacity_mb_per_s.basis, Basis::Extrapolated);
    assert_eq!(advice.details.hottest_core_mb_per_s.unwrap().value, 50.0);
    assert!(advice.check_command.unwrap().contains("--partitions 2 --rate 97656 "));
}

#[test]
fn consumers_get_equal_shares_that_they_can_keep_up_with() {
    let advice = advice(
        Need { consumers: Some(10), consumer_mb_per_s: Some(15.0), ..need(100.0) },
        &KeyShares::default(),
    );
    assert_eq!((advice.partitions, advice.details.idle_consumers), (Some(10), 0));
    assert_eq!(advice.details.headroom[0].resource, Resource::Consumers);
}

#[test]
fn growth_raises_the_count_that_slow_consumers_need() {
    let count = |growth| {
        advice(Need { growth, consumer_mb_per_s: Some(10.0), ..need(60.0) }, &KeyShares::default())
            .partitions
    };
    assert_eq!((count(1.0), count(3.0)), (Some(8), Some(24)));
}

#[test]
fn one_hot_key_makes_more_partitions_useless() {
    let sample: String = (0..100).map(|key| format!("hot\nkey-{key}\n")).collect();
    let advice = advice(
        Need { consumer_mb_per_s: Some(20.0), ..need(100.0) },
        &KeyShares::parse(&sample).unwrap(),
    );
    assert_eq!((advice.partitions, advice.hottest_key_share), (None, 0.5));
    assert!(says(&advice, "no number of partitions can split it"), "{:?}", advice.verdict);
}

#[test]
fn a_need_beyond_the_machine_names_the_limit() {
    let advice = advice(need(450.0), &KeyShares::default());
    assert_eq!((advice.partitions, advice.details.partitions), (None, 64));
    assert!(says(&advice, "The limit is the broker's CPU"), "{:?}", advice.verdict);
    assert!(says(&advice, "500 MB/s (measured)"));
}

#[test]
fn disk_space_can_run_out_first() {
    let week = Some(Duration::from_secs(7 * 86_400));
    let advice = advice(Need { retention: week, ..need(100.0) }, &KeyShares::default());
    assert_eq!(advice.details.disk_bytes.unwrap().value, 60.48e12);
    assert_eq!(advice.details.daily_write_bytes.unwrap().value, 17.28e12);
    assert!(
        says(&advice, "What runs out first is disk space") && says(&advice, "only 1.1 TB is free")
    );
}

#[test]
fn a_local_retention_is_what_the_disk_must_hold() {
    let [retention, local_retention] = [86_400, 3600].map(|it| Some(Duration::from_secs(it)));
    let topology = Topology { local_retention, ..Topology::default() };
    let advice = advice(Need { retention, topology, ..need(100.0) }, &KeyShares::default());
    assert_eq!(advice.details.disk_bytes.unwrap().value, 360e9);
}

#[test]
fn a_key_file_reads_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |saved: &[u8]| {
        std::fs::write(&file, saved).unwrap();
        KeyShares::read(file.path()).map(|keys| keys.by_partition(7))
    };
    let clean = read(b"a\nb\na\n").unwrap();
    for saved in
        [&b"\xef\xbb\xbfa\r\nb\r\n\r\na"[..], b"a\rb\r \ra\r", b"\xff\xfea\0\n\0b\0\n\0a\0"]
    {
        assert_eq!(read(saved).unwrap(), clean);
    }
    assert!(format!("{:#}", read(b"\n").unwrap_err()).contains("it has no keys"));
}

#[test]
fn text_stays_text_in_the_page() {
    let mut plan = plan(need(100.0));
    plan.advice = advise(&plan, &KeyShares::default(), "--data-dir '<script>'");
    let page = html(&plan);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
    assert!(page.find("Use 2 partitions").unwrap() < page.find("<svg").unwrap());
}

fn cluster(mb_per_s: f64, days: u64, topology: Topology) -> ClusterAdvice {
    let retention = Some(Duration::from_secs(days * 86_400));
    advice(Need { retention, topology, ..need(mb_per_s) }, &KeyShares::default()).cluster.unwrap()
}

fn replicated() -> Topology {
    Topology { replication_factor: Some(3), subscriptions: 3, ..Topology::default() }
}

#[test]
fn a_week_of_three_replicas_is_bound_by_space() {
    // 362.88 TB fill 63 drives to 75%. Eight nodes hold those, and a ninth may be down.
    let it = cluster(200.0, 7, replicated());
    assert_eq!((it.nodes, it.drives_per_node, it.binds_first), (9, 8, Resource::DiskSpace));
    assert!((it.disk_bytes.unwrap() - 362.88e12).abs() < 1e6);
    // 0.2 GB/s x (3 x 2 + 6 x 1) s/GB / 0.8 is three cores in all.
    assert_eq!((it.cores_per_node, it.network_mb_per_s_per_node), (Some(1), 150.0));
    assert!((it.drive_writes_per_day.unwrap() - 103.68 / (72.0 * 7.68)).abs() < 1e-9);
    assert!(it.figures.iter().all(|step| !step.formula.contains("{}")));
}

#[test]
fn a_local_retention_leaves_the_network_or_the_replicas_to_decide() {
    let tiered = Topology { local_retention: Some(Duration::from_secs(3600)), ..replicated() };
    let it = cluster(200.0, 7, tiered.clone());
    assert_eq!((it.nodes, it.drives_per_node), (3, 2));
    assert!((it.remote_bytes.unwrap() - 120.96e12).abs() < 1e6);
    // 1,400 MB/s leave the nodes, and each may send 100.
    let it = cluster(200.0, 7, Topology { network_mb_per_s: 125.0, failures: Some(2), ..tiered });
    assert_eq!((it.nodes, it.binds_first), (16, Resource::Network));
    assert!(it.cautions.iter().any(|it| it.contains("refuse acks=all")));
}

#[test]
fn a_cluster_does_not_promise_what_more_nodes_cannot_give() {
    let cautions = |need: Need, keys: &str| {
        let keys = KeyShares::parse(keys).unwrap();
        advice(Need { topology: replicated(), ..need }, &keys).cluster.unwrap().cautions.concat()
    };
    assert_eq!(cautions(need(10.0), "a\nb"), "");
    assert!(cautions(Need { p99_ms: Some(0.001), ..need(10.0) }, "a\nb").contains("p99"));
    assert!(cautions(need(2000.0), "a\nb").contains("One key gets"));
    assert!(
        cautions(Need { consumers: Some(200_000), ..need(10.0) }, "a\nb")
            .contains("Each node holds")
    );
}

#[test]
fn a_saved_sweep_does_not_pass_off_one_rate_s_latency_as_another_s() {
    let swept = Plan { swept_need_mb_per_s: Some(100.0), ..plan(need(100.0)) };
    let mut saved: Plan = serde_json::from_str(&serde_json::to_string(&swept).unwrap()).unwrap();
    saved.points.iter_mut().for_each(|point| point.ack_p99_ms = exactly(50.0));
    let p99 = |mb_per_s| {
        let asked =
            Plan { need: Some(Need { consumers: Some(64), ..need(mb_per_s) }), ..saved.clone() };
        let figure = advise(&asked, &KeyShares::default(), "").unwrap().details.ack_p99_ms;
        (figure.value, figure.basis)
    };
    assert_eq!(
        [100.0, 50.0, 200.0].map(p99),
        [(2.0, Basis::Measured), (2.0, Basis::Extrapolated), (50.0, Basis::Extrapolated)]
    );
}
