//! Gives records their keys and partitions, and gathers them into batches.

use std::ops::Range;

use crate::bench::{Keys, Workload};
use crate::client::Partitioner;

/// The most in a request of no fixed shape. It is the Java client's `max.request.size`.
const REQUEST_BYTES: usize = 1 << 20;
/// How many draws a batch gets to find a partition that its request does not have yet.
const DRAWS_PER_BATCH: usize = 8;

/// A record, without its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub scheduled_ns: u64,
    pub partition: u32,
    pub key: u32,
    /// Of its value.
    pub bytes: u32,
}

/// A key on the wire: its number in eight hexadecimal digits.
#[inline]
pub fn key_bytes(key: u32) -> [u8; 8] {
    std::array::from_fn(|index| b"0123456789abcdef"[(key >> (28 - 4 * index)) as usize & 15])
}

fn partition_of(key: u32, partitions: u32) -> u32 {
    Partitioner::Java.partition(Some(&key_bytes(key)), partitions as i32).unwrap_or(0) as u32
}

/// The tables behind a distribution of keys, which all threads share.
pub struct KeyTables {
    /// For Zipf: the total weight of the keys up to each.
    cumulative: Vec<f64>,
    /// For uniform keys in requests of a fixed shape: a key that belongs in each partition.
    by_partition: Vec<u32>,
}

impl KeyTables {
    pub fn new(workload: &Workload, partitions: u32) -> Self {
        let mut tables = Self { cumulative: Vec::new(), by_partition: Vec::new() };
        if workload.keys == Keys::Zipf {
            let mut total = 0.0;
            tables.cumulative.extend((1..=workload.key_count).map(|rank| {
                total += f64::from(rank).powf(-workload.zipf_exponent);
                total
            }));
        } else if workload.keys == Keys::Uniform && workload.partitions_per_request.is_some() {
            tables.by_partition = vec![u32::MAX; partitions as usize];
            let (mut missing, mut key) = (partitions, 0);
            while missing > 0 {
                let slot = &mut tables.by_partition[partition_of(key, partitions) as usize];
                missing -= u32::from(std::mem::replace(slot, key) == u32::MAX);
                key += 1;
            }
        }
        tables
    }
}

/// Chooses the keys and partitions of the records in each request.
pub struct Batcher<'a> {
    tables: &'a KeyTables,
    random: fastrand::Rng,
    keys: Keys,
    key_count: u32,
    partitions: u32,
    records_per_batch: usize,
    /// `None` if keys decide.
    batches_per_request: Option<usize>,
    records_per_request: usize,
    records_to_leave: usize,
    /// The next partition of each topic, where they are taken in turn.
    turns: Vec<u32>,
    /// The records of each partition in the request being made, and otherwise zero.
    counts: Vec<u32>,
    record_bytes: u32,
    /// For a mix of sizes: each, with the total weight up to it.
    sizes: Vec<(u32, u64)>,
}

impl<'a> Batcher<'a> {
    pub fn new(
        workload: &Workload,
        partitions: u32,
        tables: &'a KeyTables,
        mut random: fastrand::Rng,
    ) -> Self {
        let records_per_batch = workload.records_per_batch();
        let unshaped = (REQUEST_BYTES / workload.record_bytes).max(records_per_batch);
        // Behind its schedule, a producer catches up as the Java client does, with a batch for each
        // partition. A batch of one record asks for requests of one.
        let catches_up = workload.rate.is_some() && records_per_batch > 1;
        let unkeyed = if catches_up { (unshaped / records_per_batch) as u32 } else { 1 };
        let unkeyed = (workload.keys == Keys::None).then_some(unkeyed);
        let batches = workload.partitions_per_request.or(unkeyed);
        let batches_per_request = batches.map(|batches| batches.min(partitions) as usize);
        let most = records_per_batch * batches_per_request.unwrap_or(partitions as usize);
        let records_per_request = if batches.is_some() { most } else { most.min(unshaped) };
        let leaves_by_batch = unkeyed.is_some() && workload.partitions_per_request.is_none();
        Self {
            tables,
            keys: workload.keys,
            key_count: workload.key_count,
            partitions,
            records_per_batch,
            batches_per_request,
            records_per_request,
            records_to_leave: if leaves_by_batch { records_per_batch } else { records_per_request },
            record_bytes: workload.record_bytes as u32,
            sizes: (workload.record_sizes.iter())
                .scan(0, |total, size| {
                    *total += u64::from(size.weight);
                    Some((size.bytes, *total))
                })
                .collect(),
            turns: (0..workload.topic_sets()).map(|_| random.u32(..partitions)).collect(),
            counts: vec![0; partitions as usize],
            random,
        }
    }

    /// The most records that one call of `fill` takes.
    pub fn records_per_request(&self) -> usize {
        self.records_per_request
    }

    /// How many waiting records end a linger.
    pub fn records_to_leave(&self) -> usize {
        self.records_to_leave
    }

    /// Takes the first of `records`, one at least, into the empty `slots`. Each partition's records
    /// end up together, in order, and no more than a batch.
    pub fn fill(
        &mut self,
        topic: usize,
        records: Range<u64>,
        scheduled_ns: impl Fn(u64) -> u64,
        slots: &mut Vec<Slot>,
    ) {
        self.place(topic, records, scheduled_ns, slots);
        if let Some(&(_, total @ 1..)) = self.sizes.last() {
            for slot in slots {
                let point = self.random.u64(..total);
                slot.bytes = self.sizes[self.sizes.partition_point(|size| size.1 <= point)].0;
            }
        }
    }

    fn place(
        &mut self,
        topic: usize,
        mut records: Range<u64>,
        scheduled_ns: impl Fn(u64) -> u64,
        slots: &mut Vec<Slot>,
    ) {
        records.end = records.end.min(records.start + self.records_per_request as u64);
        let mut times = records.map(scheduled_ns).peekable();
        let Some(batches) = self.batches_per_request else {
            return self.fill_by_key(times, slots);
        };
        for _ in 0..batches * DRAWS_PER_BATCH {
            if times.peek().is_none() {
                break;
            }
            let (partition, key) = self.next_batch(topic);
            if self.keys != Keys::Zipf
                || std::mem::replace(&mut self.counts[partition as usize], 1) == 0
            {
                let batch = times.by_ref().take(self.records_per_batch);
                let bytes = self.record_bytes;
                slots.extend(batch.map(|scheduled_ns| Slot {
                    scheduled_ns,
                    partition,
                    key,
                    bytes,
                }));
            }
        }
        if self.keys == Keys::Zipf {
            self.clear_counts(slots);
        }
    }

    fn fill_by_key(&mut self, times: impl Iterator<Item = u64>, slots: &mut Vec<Slot>) {
        for scheduled_ns in times {
            let (partition, key) = self.draw();
            slots.push(Slot { scheduled_ns, partition, key, bytes: self.record_bytes });
            self.counts[partition as usize] += 1;
            if self.counts[partition as usize] as usize == self.records_per_batch {
                break;
            }
        }
        self.clear_counts(slots);
        slots.sort_unstable_by_key(|slot| (slot.partition, slot.scheduled_ns));
    }

    fn clear_counts(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|slot| self.counts[slot.partition as usize] = 0);
    }

    fn next_batch(&mut self, topic: usize) -> (u32, u32) {
        if self.keys == Keys::Zipf {
            return self.draw();
        }
        let partition = self.turns[topic];
        self.turns[topic] = (partition + 1) % self.partitions;
        (partition, self.tables.by_partition.get(partition as usize).copied().unwrap_or(0))
    }

    /// A partition and the key that led to it.
    fn draw(&mut self) -> (u32, u32) {
        let cumulative = &self.tables.cumulative;
        let key = match cumulative.last() {
            Some(total) => {
                let point = self.random.f64() * total;
                cumulative.partition_point(|&weight| weight < point) as u32
            }
            None => self.random.u32(..self.key_count),
        };
        (partition_of(key, self.partitions), key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(workload: &Workload, partitions: u32, count: usize) -> Vec<Vec<Slot>> {
        let tables = KeyTables::new(workload, partitions);
        let mut batcher = Batcher::new(workload, partitions, &tables, fastrand::Rng::with_seed(1));
        let mut requests = vec![Vec::new(); count];
        requests.iter_mut().for_each(|slots| batcher.fill(0, 0..u64::MAX, |index| index, slots));
        requests
    }

    #[test]
    fn shaped_requests_write_every_partition_with_keys_that_belong_there() {
        let workload = Workload {
            keys: Keys::Uniform,
            batch_bytes: 4096,
            partitions_per_request: Some(50),
            ..Workload::default()
        };
        let mut counts = vec![0; 1000];
        for slots in requests(&workload, 1000, 20) {
            let batches = slots.chunk_by(|a, b| a.partition == b.partition);
            assert_eq!(batches.map(<[_]>::len).collect::<Vec<_>>(), [4; 50]);
            for slot in slots {
                assert_eq!(partition_of(slot.key, 1000), slot.partition);
                counts[slot.partition as usize] += 1;
            }
        }
        assert_eq!(counts, [4; 1000]);
    }

    #[test]
    fn a_producer_behind_its_schedule_sends_a_batch_for_each_partition() {
        let records = |rate, batch_bytes, partitions| {
            requests(&Workload { rate, batch_bytes, ..Workload::default() }, partitions, 1)[0].len()
        };
        assert_eq!(records(Some(1.0), 16 << 10, 12), 12 * 16);
        assert_eq!(records(Some(1.0), 16 << 10, 1000), 1024);
        assert_eq!(records(Some(1.0), 0, 12), 1);
        assert_eq!(records(None, 16 << 10, 12), 16);
    }

    #[test]
    fn zipf_keys_have_their_share_and_never_overfill_a_batch() {
        let workload = Workload { keys: Keys::Zipf, key_count: 3, ..Workload::default() };
        let requests = requests(&workload, 8, 500);
        for slots in &requests {
            let batches = slots.chunk_by(|a, b| a.partition == b.partition);
            assert_eq!(batches.map(<[_]>::len).max(), Some(64));
        }
        let all = requests.concat();
        let share = all.iter().filter(|slot| slot.key == 0).count() as f64 / all.len() as f64;
        assert!((share - 6.0 / 11.0).abs() < 0.01, "{share}");
    }
}
