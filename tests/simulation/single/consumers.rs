//! Clients that read: fetches, lookups by time, and a scan of a whole log.

use std::collections::BTreeMap;

use corelog::protocol::{ApiError, ErrorCode};
use corelog::record::Offset;
use corelog::shard::{Isolation, LeaderLog, Poll, Want};
use corelog::storage::{self, LogId, Read, ReadLimit, Reader};
use fastrand::Rng;

use crate::harness::bytes_of;
use crate::harness::pick;
use crate::single::machine::{Machine, bounds};
use crate::single::marks::{Mark, reach};

/// A read of one partition. The model judges it only if the log's end was not cut under it.
struct Reading<'a> {
    machine: &'a Machine,
    led: LeaderLog,
    reshapes: u64,
    high_watermark: i64,
}

impl<'a> Reading<'a> {
    fn begin(machine: &'a Machine, led: LeaderLog) -> Self {
        let reshapes = machine.partition(led.log.id()).reshapes;
        Self { machine, high_watermark: led.log.high_watermark().0, led, reshapes }
    }

    fn is_undisturbed(&self) -> bool {
        let partition = self.machine.partition(self.led.log.id());
        partition.reshapes == self.reshapes && partition.pending.is_none()
    }

    /// The offsets that it gave and the next to read, unless it failed or cannot be judged.
    fn check(&self, offset: i64, read: Result<Read, ApiError>) -> Option<(Vec<i64>, i64)> {
        let (id, now_ms) = (self.led.log.id(), self.machine.now_ms());
        match read {
            _ if !self.is_undisturbed() => None,
            Ok(read) => {
                Some(self.machine.partition(id).check_read(offset, bytes_of(&read), now_ms))
            }
            Err(error) if error.code == ErrorCode::OFFSET_OUT_OF_RANGE => {
                let deleted = !self.machine.logs().contains(&id);
                assert!(deleted || offset < bounds(&self.led).0, "{offset} is within the log");
                None
            }
            Err(error) => {
                self.machine.excuse(id, error.code, &error.message);
                None
            }
        }
    }

    async fn read(&self, offset: i64, rng: &mut Rng) -> Option<(Vec<i64>, i64)> {
        let max_bytes = pick(rng, &[5000, 100_000, 1 << 20]);
        let limit = ReadLimit {
            max_bytes,
            at_least_one: true,
            reader: Reader::Consumer { may_lend: rng.bool() },
        };
        let read = self.led.store.reader().read(&self.led.log, Offset(offset), limit).await;
        self.check(offset, read.map_err(ApiError::from))
    }
}

/// Fetches from anywhere in a log, or waits at its end for the next commit.
pub async fn fetch(machine: &Machine, rng: &mut Rng) {
    let Some((shard, led)) = machine.lead_any(rng) else { return };
    let (log, reading) = (led.log.id(), Reading::begin(machine, led));
    let (start, end) = (bounds(&reading.led).0, reading.high_watermark);
    let anywhere = rng.i64(start.min(end)..=end);
    let offset = pick(rng, &[end, start.max(end - 10), anywhere]);
    let max_bytes = pick(rng, &[1, 3000, 50_000]);
    let want = Want { log, offset: Offset(offset), max_bytes, leader_epoch: reading.led.epoch.0 };
    let (id, changes) = (shard.subscriptions().new_id(), vec![(0, Some(want))]);
    let wait_bytes = usize::from(offset == end);
    let poll = shard.subscriptions().poll(Poll {
        locality: None,
        isolation: Isolation::Uncommitted,
        id,
        changes,
        wait_bytes,
        max_bytes,
        complete: true,
    });
    match machine.runtime.timeout(machine.plan.pause * 10, poll).await {
        Some(mut fetched) => {
            let read = fetched.remove(0).read.map_err(|code| ApiError::new(code, "in a fetch"));
            reading.check(offset, read);
        }
        None => tracing::debug!("a fetch from {} at {offset} gave up", reading.led.log),
    }
    shard.subscriptions().unsubscribe(id);
}

pub async fn look_up_time(machine: &Machine, rng: &mut Rng) {
    let Some((_, led)) = machine.lead_any(rng) else { return };
    let (id, reading) = (led.log.id(), Reading::begin(machine, led.clone()));
    let time = rng.choice(&machine.partition(id).entries).map(|entry| entry.content().timestamp);
    let time = time.unwrap_or(0) + rng.i64(0..2);
    let found = match led.store.find_time(&led.log, time).await {
        Ok(found) => found,
        Err(error) => return excuse(machine, id, error),
    };
    if !reading.is_undisturbed() || !machine.logs().contains(&id) {
        return;
    }
    let partition = machine.partition(id);
    let (name, end) = (&partition.name, found.map_or(reading.high_watermark, |it| it.offset.0));
    if let Some(found) = found {
        let known = partition.between(end, end + 1).first().map(|entry| entry.content().timestamp);
        assert_eq!(Some(found.timestamp), known, "{name}: the time of offset {end}");
        assert!(found.timestamp >= time, "{name}: offset {end} is from before {time}");
    }
    for entry in partition.between(bounds(&led).0, end) {
        let passable =
            entry.content().timestamp < time || partition.may_be_compacted(entry, machine.now_ms());
        assert!(passable, "{name}: a lookup of {time} gave {found:?}, past {}", entry.offset);
    }
    reach(Mark::TimeLookups);
}

pub fn excuse(machine: &Machine, id: LogId, error: storage::Error) {
    let error = ApiError::from(error);
    machine.excuse(id, error.code, &error.message);
}

/// Reads a log from its start. False if something that is in order cut the scan short.
pub async fn scan(machine: &Machine, id: LogId) -> bool {
    let Some((_, led)) = machine.lead(id) else { return false };
    let (mut offset, clean_end) = (bounds(&led).0, led.log.state().clean_end.0);
    let (reading, mut rng, mut found) = (Reading::begin(machine, led), machine.rng(), Vec::new());
    while offset < reading.high_watermark {
        let Some((offsets, next)) = reading.read(offset, &mut rng).await else { return false };
        if next == offset {
            machine.partition(id).check_absent(offset, reading.high_watermark, machine.now_ms());
            break;
        }
        found.extend(offsets);
        offset = next;
    }
    // A value that was read before compaction took its tombstone must have gone with it.
    for offset in values_without_their_tombstone(&reading, &found, clean_end) {
        let Some((again, _)) = reading.read(offset, &mut rng).await else { return false };
        assert!(!again.contains(&offset), "{}: {offset} outlived its tombstone", reading.led.log);
    }
    true
}

/// Also checks that no key comes twice in the part of the log that is said to be compacted.
fn values_without_their_tombstone(
    reading: &Reading<'_>,
    found: &[i64],
    clean_end: i64,
) -> Vec<i64> {
    let partition = reading.machine.partition(reading.led.log.id());
    let (mut newest_found, mut suspects) = (BTreeMap::new(), Vec::new());
    let start = found.first().copied().filter(|_| partition.policy.compact).unwrap_or(i64::MAX);
    for entry in partition.between(start, reading.high_watermark) {
        let (key, offset) = (entry.content().key, entry.offset);
        if found.binary_search(&offset).is_err() {
            suspects.extend(newest_found.remove(&key));
        } else if let Some(earlier) = newest_found.insert(key, offset) {
            assert!(offset >= clean_end, "{}: {offset} left {earlier} behind", partition.name);
        }
    }
    suspects
}
