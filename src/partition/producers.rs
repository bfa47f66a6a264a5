//! Idempotent producers: the sequence that each must send next, and its last few batches.

use smallvec::SmallVec;

use super::Transactions;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{BatchHeader, Marker, Offset};

/// Clients keep at most this many batches of a partition in flight, so no older one is retried.
const BATCHES_KEPT: usize = 5;
/// The next sequence of a producer that is known only by a marker.
const ANY_SEQUENCE: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SentBatch {
    pub base_sequence: i32,
    pub last_offset_delta: i32,
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub next_sequence: i32,
    /// By the broker's clock, so that records with old timestamps do not expire their producer.
    pub active_ms: i64,
    pub last_timestamp: i64,
    /// That of its last marker, or -1.
    pub coordinator_epoch: i32,
    /// That of the last marker that this broker has written since it started, or -1.
    pub decision: i64,
    pub batches: SmallVec<[SentBatch; BATCHES_KEPT]>,
}

impl Producer {
    /// -1 if it has sent nothing in its epoch.
    pub fn last_sequence(&self) -> i32 {
        match self.next_sequence {
            ..=0 if self.batches.is_empty() => -1,
            next => next.wrapping_sub(1) & i32::MAX,
        }
    }
}

/// What to do with a batch whose sequence is acceptable.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Append,
    /// Append it, which takes one more producer's worth of memory.
    NewProducer,
    /// Answer with this batch's offset once it is durable.
    Duplicate(SentBatch),
}

/// A partition's producers, sorted by id. Most partitions have few, and a vector is the smallest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers(pub Vec<Producer>);

impl Producers {
    fn find(&self, id: i64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |producer| producer.id)
    }

    pub fn get(&self, id: i64) -> Option<&Producer> {
        Some(&self.0[self.find(id).ok()?])
    }

    pub fn note_decision(&mut self, id: i64, decision: i64) {
        if let Ok(index) = self.find(id) {
            self.0[index].decision = decision.max(self.0[index].decision);
        }
    }

    pub fn check(&self, batch: &BatchHeader) -> Result<Verdict, ApiError> {
        if batch.producer_id < 0 {
            return Ok(Verdict::Append);
        }
        let Ok(index) = self.find(batch.producer_id) else { return Ok(Verdict::NewProducer) };
        let Producer { id, epoch, next_sequence, ref batches, .. } = self.0[index];
        if batch.producer_epoch < epoch {
            let sent = batch.producer_epoch;
            let message = format!("Producer {id} sent epoch {sent}, but has moved on to {epoch}.");
            return Err(ApiError::new(ErrorCode::INVALID_PRODUCER_EPOCH, message));
        }
        let same_epoch = batch.producer_epoch == epoch;
        let range = (batch.base_sequence, batch.last_offset_delta);
        let original = batches.iter().find(|b| (b.base_sequence, b.last_offset_delta) == range);
        if let Some(original) = original.filter(|_| same_epoch) {
            return Ok(Verdict::Duplicate(*original));
        }
        let (expected, sent) = (if same_epoch { next_sequence } else { 0 }, batch.base_sequence);
        if sent != expected && expected != ANY_SEQUENCE {
            let message = format!("Producer {id} sent sequence {sent} where {expected} is next.");
            return Err(ApiError::new(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, message));
        }
        Ok(Verdict::Append)
    }

    /// Whether a retry of this batch would be recognised.
    pub fn remembers(&self, batch: &BatchHeader) -> bool {
        let sent = self.find(batch.producer_id).map_or(&[][..], |index| &self.0[index].batches);
        sent.iter().any(|sent| sent.base_offset == batch.base_offset)
    }

    /// Takes note of a batch that is in the log.
    pub fn observe(&mut self, batch: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        let (id, epoch) = (batch.producer_id, batch.producer_epoch);
        if id < 0 {
            return;
        }
        let index = self.find(id).unwrap_or_else(|index| {
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(1 + self.0.len() / 4);
            }
            let producer = Producer {
                id,
                epoch,
                next_sequence: ANY_SEQUENCE,
                active_ms: 0,
                last_timestamp: -1,
                coordinator_epoch: -1,
                decision: -1,
                batches: SmallVec::new(),
            };
            self.0.insert(index, producer);
            index
        });
        let producer = &mut self.0[index];
        (producer.active_ms, producer.last_timestamp) = (now_ms, batch.max_timestamp);
        if epoch > producer.epoch || (epoch < producer.epoch && !batch.is_control()) {
            (producer.epoch, producer.next_sequence) = (epoch, 0);
            producer.batches.clear();
        }
        if batch.is_control() {
            marker.inspect(|marker| producer.coordinator_epoch = marker.coordinator_epoch);
            return;
        }
        if producer.batches.len() >= BATCHES_KEPT {
            producer.batches.remove(0);
        }
        producer.next_sequence = batch.last_sequence().checked_add(1).unwrap_or(0);
        producer.batches.push(SentBatch {
            base_sequence: batch.base_sequence,
            last_offset_delta: batch.last_offset_delta,
            base_offset: batch.base_offset,
            max_timestamp: batch.max_timestamp,
        });
    }

    /// Forgets the batches from `end` on, so that their retries are appended again, in order.
    ///
    /// A batch older than those remembered was acknowledged, so only an unclean election cuts it.
    pub fn cut(&mut self, end: Offset) {
        for producer in &mut self.0 {
            let kept = producer.batches.partition_point(|batch| batch.base_offset < end);
            if let Some(first_cut) = producer.batches.get(kept) {
                producer.next_sequence = first_cut.base_sequence;
            }
            producer.batches.truncate(kept);
            // Its last marker may be gone, and must then be written again.
            producer.decision = -1;
        }
    }

    /// Forgets the producers that have sent nothing since `before_ms`, and have nothing open.
    pub fn expire(&mut self, before_ms: i64, transactions: &Transactions) {
        self.0.retain(|it| it.active_ms >= before_ms || transactions.find(it.id).is_some());
        if self.0.len() < self.0.capacity() / 2 {
            self.0.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::LeaderEpoch;

    fn batch(epoch: i16, base_sequence: i32, records: i32, offset: i64) -> BatchHeader {
        BatchHeader {
            base_offset: Offset(offset),
            length: 49,
            leader_epoch: LeaderEpoch(0),
            crc: 0,
            attributes: 0,
            last_offset_delta: records - 1,
            base_timestamp: 0,
            max_timestamp: 0,
            producer_id: 7,
            producer_epoch: epoch,
            base_sequence,
            record_count: records,
        }
    }

    fn refusal(producers: &Producers, batch: BatchHeader) -> ErrorCode {
        producers.check(&batch).unwrap_err().code
    }

    #[test]
    fn the_last_five_batches_are_recognised_and_older_ones_are_out_of_order() {
        let mut producers = Producers::default();
        assert_eq!(producers.check(&batch(0, 40, 2, 0)).unwrap(), Verdict::NewProducer);
        (0..6)
            .for_each(|n| producers.observe(&batch(0, 2 * n, 2, 100 + 2 * i64::from(n)), None, 0));
        let Ok(Verdict::Duplicate(original)) = producers.check(&batch(0, 2, 2, 0)) else {
            panic!()
        };
        assert_eq!(original.base_offset, Offset(102));
        assert_eq!(refusal(&producers, batch(0, 0, 2, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!(producers.check(&batch(0, 12, 1, 0)).unwrap(), Verdict::Append);
    }

    #[test]
    fn sequences_wrap_and_a_new_epoch_starts_at_zero() {
        let mut producers = Producers::default();
        producers.observe(&batch(1, i32::MAX - 1, 2, 0), None, 0);
        assert_eq!(producers.check(&batch(1, 0, 1, 0)).unwrap(), Verdict::Append);
        assert_eq!(producers.check(&batch(2, 0, 1, 0)).unwrap(), Verdict::Append);
        assert_eq!(refusal(&producers, batch(2, 1, 1, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!(refusal(&producers, batch(0, 0, 1, 0)), ErrorCode::INVALID_PRODUCER_EPOCH);
    }

    #[test]
    fn a_batch_that_was_cut_is_appended_again() {
        let mut producers = Producers::default();
        (0..3).for_each(|n| producers.observe(&batch(0, n, 1, n.into()), None, 0));
        producers.cut(Offset(1));
        assert_eq!(producers.check(&batch(0, 1, 1, 0)).unwrap(), Verdict::Append);
        assert_eq!(refusal(&producers, batch(0, 2, 1, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    }
}
