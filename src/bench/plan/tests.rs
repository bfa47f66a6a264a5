//! Advice from made-up points, where the right answer can be worked out by hand.

use std::time::Duration;

use super::advice::{Basis, Resource};
use super::point::{AtNeed, Shape, Spread};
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
