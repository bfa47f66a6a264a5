//! Idempotent producers: the sequence that each must send next, and its last few batches.
//!
//! Those that memory has no room for are in files. A batch that is observed while its producer is in
//! a file starts a partial entry, so a follower and a replay need no file. Before a leader judges a
//! batch, it joins the producer's entries up again.

mod batches;

pub use self::batches::{SentBatch, SentBatches};
use super::{Epochs, Transactions};
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{BatchHeader, Marker, Offset};

/// The next sequence of a producer that is known only by a marker.
const ANY_SEQUENCE: i32 = -1;

/// What one partition knows of one idempotent producer.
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
    pub batches: SentBatches,
    pub recall: Recall,
}

/// How an entry in memory stands to the files. It does not outlast a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recall {
    /// They may know more of the producer.
    Pending,
    Done,
    /// The entry says only that they know nothing of it either.
    Unknown,
}

/// A file of producers, sorted by id. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerFile {
    /// Drawn at random, so that no name is used twice.
    pub number: i64,
    pub pages: u32,
    pub entries: u32,
    /// Both are inclusive.
    pub first_id: i64,
    pub last_id: i64,
    /// The latest of its producers'.
    pub active_ms: i64,
    /// Its entries follow from the batches of `start..end`.
    pub start: Offset,
    pub end: Offset,
    /// The lowest offset at which the log has been cut since.
    pub cut: Option<Offset>,
}

impl ProducerFile {
    /// The end of what is left of its batches.
    pub fn uncut_end(&self) -> Offset {
        self.cut.unwrap_or(self.end).min(self.end)
    }
}

/// A change to which producers are in which files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Refiling {
    /// The numbers of the files that go, which are neighbours.
    pub replaced: Vec<i64>,
    /// These take their place, or else are the newest.
    pub files: Vec<ProducerFile>,
    /// The ids of the producers that leave memory, in order.
    pub evicted: Vec<i64>,
}

impl Producer {
    fn new(id: i64, epoch: i16, recall: Recall) -> Self {
        Self {
            id,
            epoch,
            next_sequence: ANY_SEQUENCE,
            active_ms: 0,
            last_timestamp: -1,
            coordinator_epoch: -1,
            decision: -1,
            batches: SentBatches::default(),
            recall,
        }
    }

    /// Adds what an earlier entry of the same producer knows.
    pub fn inherit(&mut self, earlier: &Self, epochs: &Epochs) {
        if self.coordinator_epoch < 0 {
            self.coordinator_epoch = earlier.coordinator_epoch;
        }
        self.decision = self.decision.max(earlier.decision);
        if self.next_sequence == ANY_SEQUENCE && self.epoch > earlier.epoch {
            self.next_sequence = 0;
        } else if self.next_sequence == ANY_SEQUENCE {
            (self.epoch, self.next_sequence) = (earlier.epoch, earlier.next_sequence);
        }
        if self.epoch == earlier.epoch {
            self.batches.inherit(&earlier.batches, epochs, self.active_ms);
        }
    }

    /// Forgets the batches from `end` on, so that their retries are appended again, in order.
    ///
    /// A batch older than those remembered was acknowledged, so only an unclean election cuts it.
    pub fn cut(&mut self, end: Offset) {
        if let Some(first_cut) = self.batches.cut(end) {
            self.next_sequence = first_cut.base_sequence;
        }
        // Its last marker may be gone, and must then be written again.
        self.decision = -1;
    }

    fn observe(
        &mut self,
        batch: &BatchHeader,
        marker: Option<Marker>,
        epochs: &Epochs,
        now_ms: i64,
    ) {
        let epoch = batch.producer_epoch;
        if self.recall == Recall::Unknown {
            *self = Self::new(self.id, epoch, Recall::Done);
        }
        (self.active_ms, self.last_timestamp) = (now_ms, batch.max_timestamp);
        if epoch > self.epoch || (epoch < self.epoch && !batch.is_control()) {
            (self.epoch, self.next_sequence, self.batches) = (epoch, 0, SentBatches::default());
        }
        if batch.is_control() {
            marker.inspect(|marker| self.coordinator_epoch = marker.coordinator_epoch);
            return;
        }
        self.next_sequence = batch.last_sequence().checked_add(1).unwrap_or(0);
        let BatchHeader { base_sequence, last_offset_delta, base_offset, max_timestamp, .. } =
            *batch;
        let sent = SentBatch { base_sequence, last_offset_delta, base_offset, max_timestamp };
        self.batches.push(sent, epochs, now_ms);
    }

    /// Whether a retry of this batch would be recognised.
    pub fn remembers(&self, batch: &BatchHeader) -> bool {
        self.batches.iter().any(|sent| sent.base_offset == batch.base_offset)
    }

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
    /// It is not its producer's first, and nothing is known of those before it.
    Unprecedented,
    /// Answer with this batch's offset once it is durable.
    Duplicate(SentBatch),
}

/// A partition's producers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers {
    /// Sorted by id. Most partitions have few, and a vector is the smallest.
    resident: Vec<Producer>,
    /// Oldest first.
    files: Vec<ProducerFile>,
    /// The sum of the entries' [`SentBatches::spilled`].
    spilled_batches: usize,
}

impl Producers {
    pub fn new(resident: Vec<Producer>, files: Vec<ProducerFile>) -> Self {
        let mut producers = Self { resident, files, spilled_batches: 0 };
        producers.recount();
        producers
    }

    fn recount(&mut self) {
        self.spilled_batches = self.resident.iter().map(|it| it.batches.spilled()).sum();
    }

    /// How many of the batches in memory take room besides their entries'.
    pub fn spilled_batches(&self) -> usize {
        self.spilled_batches
    }

    fn change(&mut self, index: usize, change: impl FnOnce(&mut Producer)) {
        let producer = &mut self.resident[index];
        self.spilled_batches -= producer.batches.spilled();
        change(producer);
        self.spilled_batches += producer.batches.spilled();
    }

    fn find(&self, id: i64) -> Result<usize, usize> {
        self.resident.binary_search_by_key(&id, |producer| producer.id)
    }

    fn insert(&mut self, index: usize, producer: Producer) {
        if self.resident.len() == self.resident.capacity() {
            self.resident.reserve_exact(1 + self.resident.len() / 4);
        }
        self.spilled_batches += producer.batches.spilled();
        self.resident.insert(index, producer);
    }

    /// Every entry in memory, in order of id.
    pub fn entries(&self) -> &[Producer] {
        &self.resident
    }

    pub fn entry(&self, id: i64) -> Option<&Producer> {
        Some(&self.resident[self.find(id).ok()?])
    }

    /// The producers in memory, in order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Producer> {
        self.resident.iter().filter(|producer| producer.recall != Recall::Unknown)
    }

    pub fn get(&self, id: i64) -> Option<&Producer> {
        self.entry(id).filter(|producer| producer.recall != Recall::Unknown)
    }

    pub fn files(&self) -> &[ProducerFile] {
        &self.files
    }

    /// The files that may know more of a producer than memory does, oldest first.
    pub fn files_to_recall(&self, id: i64) -> impl Iterator<Item = &ProducerFile> {
        let covering = self.files.iter().filter(move |it| (it.first_id..=it.last_id).contains(&id));
        covering.filter(move |_| self.entry(id).is_none_or(|it| it.recall == Recall::Pending))
    }

    /// Takes in all that the files know of a producer.
    pub fn recall(&mut self, id: i64, filed: Option<Producer>, epochs: &Epochs, now_ms: i64) {
        match (self.find(id), filed) {
            (Ok(index), _) if self.resident[index].recall != Recall::Pending => {}
            (Ok(index), filed) => self.change(index, |producer| {
                filed.inspect(|filed| producer.inherit(filed, epochs));
                producer.recall = Recall::Done;
            }),
            (Err(index), Some(filed)) => {
                self.insert(index, Producer { recall: Recall::Done, ..filed })
            }
            (Err(index), None) => {
                let unknown = Producer::new(id, 0, Recall::Unknown);
                self.insert(index, Producer { active_ms: now_ms, ..unknown });
            }
        }
    }

    pub fn refile(&mut self, Refiling { replaced, files, evicted }: &Refiling) {
        let is_replaced = |file: &ProducerFile| replaced.contains(&file.number);
        let place = self.files.iter().position(is_replaced).unwrap_or(self.files.len());
        self.files.retain(|file| !is_replaced(file));
        self.files.splice(place..place, files.iter().copied());
        self.retain(|producer| evicted.binary_search(&producer.id).is_err());
    }

    fn retain(&mut self, keep: impl FnMut(&Producer) -> bool) {
        self.resident.retain(keep);
        self.recount();
        if self.resident.len() < self.resident.capacity() / 2 {
            self.resident.shrink_to_fit();
        }
    }

    pub fn note_decision(&mut self, id: i64, decision: i64) {
        if let Ok(index) = self.find(id) {
            self.resident[index].decision = decision.max(self.resident[index].decision);
        }
    }

    /// The batch's producer must have been recalled.
    pub fn check(&self, batch: &BatchHeader) -> Result<Verdict, ApiError> {
        let is_first = batch.producer_id < 0 || batch.base_sequence == 0;
        let as_first = if is_first { Verdict::Append } else { Verdict::Unprecedented };
        let Some(producer) = self.get(batch.producer_id) else { return Ok(as_first) };
        let Producer { id, epoch, next_sequence, ref batches, .. } = *producer;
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
        if expected == ANY_SEQUENCE {
            return Ok(as_first);
        }
        if sent != expected {
            let message = format!("Producer {id} sent sequence {sent} where {expected} is next.");
            return Err(ApiError::new(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, message));
        }
        Ok(Verdict::Append)
    }

    /// Takes note of a batch that is in the log.
    pub fn observe(
        &mut self,
        (batch, marker): (&BatchHeader, Option<Marker>),
        epochs: &Epochs,
        now_ms: i64,
    ) {
        let id = batch.producer_id;
        if id < 0 {
            return;
        }
        let index = self.find(id).unwrap_or_else(|index| {
            self.insert(index, Producer::new(id, batch.producer_epoch, Recall::Pending));
            index
        });
        self.change(index, |producer| producer.observe(batch, marker, epochs, now_ms));
    }

    /// See [`Producer::cut`]. The files' entries are cut as they are read.
    pub fn cut(&mut self, end: Offset) {
        self.resident.iter_mut().for_each(|producer| producer.cut(end));
        self.recount();
        self.files.iter_mut().for_each(|file| file.cut = Some(file.cut.unwrap_or(end).min(end)));
    }

    /// Forgets those in memory that have sent nothing since `before_ms`, and have nothing open.
    pub fn expire(&mut self, before_ms: i64, transactions: &Transactions) {
        self.retain(|it| it.active_ms >= before_ms || transactions.find(it.id).is_some());
    }
}

#[cfg(test)]
mod tests;
