//! Checks a produce's batches, without holding the core for long.
//!
//! An ordinary request is checked in one go. A costlier one is checked in slices, with its largest
//! batches on a blocking thread, and its connection starts nothing else meanwhile.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use smallvec::SmallVec;

use super::Call;
use crate::io::sync::Permit;
use crate::io::{LocalFuture, Runtime};
use crate::metadata::{Image, Topic};
use crate::protocol::ErrorCode;
use crate::protocol::produce::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, ProduceRequest, TopicProduceResponse,
};
use crate::record::{self, Batch, Rejection, Rules};
use crate::security::{Operation, Resource};
use crate::server::blocking::Work;
use crate::shard::Append;
use crate::storage::LogId;

/// Work is counted in bytes, as sent and as decompressed. This much is done before the rest of the
/// core has a turn, and a batch that is larger either way is not checked on the core at all.
const SLICE_BYTES: usize = 4 << 20;
/// What a topic or a partition counts for beyond its records.
const ITEM_BYTES: usize = 512;
/// A request keeps its memory while it is checked, so its batches may expand only to this, or to
/// `message.max.decompressed.bytes` if that is more, and to [`EXPANSION_MAX`] times their size.
const EXPANDED_BYTES_MIN: usize = 128 << 20;
const EXPANSION_MAX: usize = 16;

/// Where in the response a batch's outcome goes, and whether the broker stamps its time.
pub type Tag = (u32, u32, bool);
/// The batches that have passed, for each core that owns any.
pub type ByOwner = SmallVec<[(usize, Vec<Append<Tag>>); 2]>;

/// Says when a connection may start its next request.
#[derive(Default)]
pub struct Pace {
    turn_bytes: Cell<usize>,
    hold: RefCell<Option<LocalFuture<()>>>,
    is_over: Cell<bool>,
}

impl Pace {
    pub fn begin_turn(&self) {
        self.turn_bytes.set(0);
    }

    /// Whether it must start no more. Batches have been put off, and later ones would overtake them.
    pub fn is_over(&self) -> bool {
        self.is_over.get()
    }

    pub fn poll_ready(&self, context: &mut Context<'_>, runtime: &dyn Runtime) -> Poll<()> {
        let mut hold = self.hold.borrow_mut();
        if hold.is_none() && self.turn_bytes.get() >= SLICE_BYTES {
            self.begin_turn();
            *hold = Some(runtime.yield_now());
        }
        if let Some(until) = &mut *hold {
            ready!(until.as_mut().poll(context));
            *hold = None;
        }
        Poll::Ready(())
    }

    pub(super) fn hold(&self, until: impl Future<Output = ()> + 'static) {
        self.hold.replace(Some(Box::pin(until)));
    }
}

/// Why a slice has ended before the request has.
pub enum Interruption {
    SliceSpent,
    LargeBatch(Option<Bytes>, Rules),
}

/// One produce on its way through the checks.
pub struct Validation {
    request: ProduceRequest,
    image: Rc<Image>,
    now_ms: i64,
    /// How many topics are wholly answered. `responses` may have one more.
    topics_done: usize,
    responses: Vec<TopicProduceResponse>,
    by_owner: ByOwner,
    meter: Meter,
}

/// What a request's batches have cost so far.
#[derive(Default)]
struct Meter {
    slice_bytes: usize,
    sent_bytes: usize,
    expanded_bytes: usize,
    /// The memory by which batches have grown in their topics' codecs.
    recoded: Option<Permit>,
    /// What the blocking thread has found for the next batch, and how far that expanded.
    large_batch: Option<(Result<Batch, Rejection>, usize)>,
}

impl Validation {
    pub fn new(call: &Call, request: ProduceRequest) -> Self {
        Self {
            responses: Vec::with_capacity(request.topic_data.len()),
            request,
            image: call.shard().image(),
            now_ms: call.shard().runtime.wall_ms(),
            topics_done: 0,
            by_owner: ByOwner::new(),
            meter: Meter::default(),
        }
    }

    /// Does one slice.
    pub fn advance(&mut self, call: &Call) -> Result<(), Interruption> {
        let mut outcome = Ok(());
        while outcome.is_ok() && self.topics_done < self.request.topic_data.len() {
            outcome = self.check_topic(call);
        }
        let spent_bytes = std::mem::take(&mut self.meter.slice_bytes);
        call.client.pace.turn_bytes.update(|bytes| bytes.saturating_add(spent_bytes));
        outcome
    }

    /// Does all the slices after one that was interrupted.
    pub async fn resume(&mut self, call: &Call, interruption: Interruption) {
        let (shard, now_ms, mut outcome) = (call.shard(), self.now_ms, Err(interruption));
        while let Err(interruption) = outcome {
            if let Interruption::LargeBatch(records, rules) = interruption {
                let check = move || Ok(record::validate_measured(records, &rules, now_ms));
                self.meter.large_batch = Work::Validation.run(shard, check).await.ok();
            }
            shard.runtime.yield_now().await;
            outcome = self.advance(call);
        }
    }

    /// The partitions of the batches that have passed so far.
    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        self.by_owner.iter().flat_map(|(_, appends)| appends).map(|append| append.log)
    }

    /// A response for each partition, the batches that have passed, and memory to hold while they last.
    pub fn finish(self) -> (Vec<TopicProduceResponse>, ByOwner, Option<Permit>) {
        (self.responses, self.by_owner, self.meter.recoded)
    }

    fn check_topic(&mut self, call: &Call) -> Result<(), Interruption> {
        let Self { request, image, responses, by_owner, meter, .. } = self;
        let (shard, by_id) = (call.shard(), call.version() >= 13);
        let data = &request.topic_data[self.topics_done];
        let topic = if by_id { image.topic_by_id(data.topic_id) } else { image.topic(&data.name) };
        let name = topic.map(|topic| &topic.name).or((!by_id).then_some(&data.name));
        let is_denied =
            name.is_some_and(|name| !call.client.may(Operation::Write, Resource::Topic, name));
        if responses.len() == self.topics_done {
            meter.begin_item()?;
            responses.push(TopicProduceResponse {
                // Detached, so that the request's memory is free as soon as its batches are copied.
                name: topic.map_or_else(|| data.name.detached(), |topic| topic.name.clone()),
                topic_id: data.topic_id,
                partition_responses: Vec::with_capacity(data.partition_data.len()),
            });
        }
        let answers = &mut responses[self.topics_done].partition_responses;
        let expected = data.partition_data.len().div_ceil(shard.node.cores());
        while let Some(part) = data.partition_data.get(answers.len()) {
            meter.begin_item()?;
            let mut response = PartitionProduceResponse {
                index: part.index,
                base_offset: -1,
                ..Default::default()
            };
            match topic.map(|topic| (topic, topic.partition(part.index))) {
                _ if is_denied => response.error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                None if by_id => response.error_code = ErrorCode::UNKNOWN_TOPIC_ID,
                None | Some((_, None)) => {
                    response.error_code = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                }
                Some(_) if !(-1..=1).contains(&request.acks) => {
                    response.error_code = ErrorCode::INVALID_REQUIRED_ACKS
                }
                Some((topic, Some(partition))) => {
                    match meter.check(call, topic, &part.records, self.now_ms)? {
                        Ok(batch) => {
                            let stamped = topic.config.log_append_time;
                            let tag = (self.topics_done as u32, answers.len() as u32, stamped);
                            let log = LogId { topic: topic.id, partition: part.index };
                            let appends =
                                appends_of(by_owner, shard.owner(log, partition), expected);
                            appends.push(Append { tag, log, batch });
                        }
                        Err(rejection) => reject(&mut response, rejection),
                    }
                }
            }
            meter.large_batch = None;
            answers.push(response);
        }
        self.topics_done += 1;
        Ok(())
    }
}

impl Meter {
    fn begin_item(&mut self) -> Result<(), Interruption> {
        self.slice_bytes += ITEM_BYTES;
        if self.slice_bytes > SLICE_BYTES { Err(Interruption::SliceSpent) } else { Ok(()) }
    }

    fn check(
        &mut self,
        call: &Call,
        topic: &Topic,
        records: &Option<Bytes>,
        now_ms: i64,
    ) -> Result<Result<Batch, Rejection>, Interruption> {
        let refusal = |code, message: &str| {
            Ok(Err(Rejection { code, message: message.to_owned(), record_errors: Vec::new() }))
        };
        if topic.internal {
            let message = "Only the broker writes to an internal topic.";
            return refusal(ErrorCode::INVALID_TOPIC_EXCEPTION, message);
        }
        let (rules, len) = (rules(call, topic), records.as_ref().map_or(0, Bytes::len));
        let allowed_bytes = rules.max_decompressed_bytes.max(EXPANDED_BYTES_MIN);
        let memory = &call.shard().memory.produce;
        let has_doubled = self.recoded.as_ref().is_some_and(|it| it.amount() > self.sent_bytes);
        let is_out_of_memory = has_doubled && memory.used() > memory.limit() / 2 * 3;
        if is_out_of_memory
            || self.expanded_bytes >= allowed_bytes + EXPANSION_MAX * self.sent_bytes
        {
            call.client.pace.is_over.set(true);
            let message = "The request's earlier batches expand too far. Send this one again.";
            return refusal(ErrorCode::REQUEST_TIMED_OUT, message);
        }
        let (outcome, expanded_bytes) = match self.large_batch.take() {
            Some(found) => found,
            None => self.check_on_core(records, rules, now_ms)?,
        };
        self.sent_bytes += len;
        self.expanded_bytes += expanded_bytes;
        if let Ok(batch) = &outcome
            && let growth @ 1.. = batch.header.size().saturating_sub(len)
        {
            let held = self.recoded.get_or_insert_with(|| memory.take(0));
            held.resize(held.amount() + growth);
        }
        if outcome.as_ref().is_ok_and(|it| it.header.size() as u64 > topic.config.segment_bytes) {
            let message = "The batch is larger than the topic's segment.bytes.";
            return refusal(ErrorCode::RECORD_LIST_TOO_LARGE, message);
        }
        Ok(outcome)
    }

    fn check_on_core(
        &mut self,
        records: &Option<Bytes>,
        rules: Rules,
        now_ms: i64,
    ) -> Result<(Result<Batch, Rejection>, usize), Interruption> {
        let sent = records.as_deref().unwrap_or_default();
        let (sent_weight, expanded_weight) = record::weights(sent, &rules);
        let weight_bytes = sent.len() * sent_weight;
        if weight_bytes > SLICE_BYTES {
            return Err(Interruption::LargeBatch(records.clone(), rules));
        }
        let max_decompressed_bytes =
            rules.max_decompressed_bytes.min(SLICE_BYTES / expanded_weight);
        let small = Rules { max_decompressed_bytes, ..rules };
        let (outcome, expanded_bytes) = record::validate_measured(records.clone(), &small, now_ms);
        self.slice_bytes += weight_bytes + expanded_bytes * expanded_weight;
        let is_too_large =
            outcome.as_ref().is_err_and(|it| it.code == ErrorCode::MESSAGE_TOO_LARGE);
        if is_too_large && expanded_bytes > 0 && small != rules {
            return Err(Interruption::LargeBatch(records.clone(), rules));
        }
        Ok((outcome, expanded_bytes))
    }
}

fn rules(call: &Call, topic: &Topic) -> Rules {
    let config = &topic.config;
    Rules {
        max_batch_bytes: config.max_message_bytes,
        max_decompressed_bytes: call.shard().settings().max_decompressed_bytes,
        require_keys: config.cleanup_compact,
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        allow_zstd: call.version() >= 7,
        codec: config.codec(),
    }
}

/// The appends for one core. A new list has room for as many as are `expected`.
pub fn appends_of(by_owner: &mut ByOwner, core: usize, expected: usize) -> &mut Vec<Append<Tag>> {
    let index = by_owner.iter().position(|known| known.0 == core).unwrap_or_else(|| {
        by_owner.push((core, Vec::with_capacity(expected)));
        by_owner.len() - 1
    });
    &mut by_owner[index].1
}

pub fn refuse(response: &mut PartitionProduceResponse, code: ErrorCode, message: &str) {
    response.error_code = code;
    response.error_message = (!message.is_empty()).then(|| message.into());
}

fn reject(response: &mut PartitionProduceResponse, rejection: Rejection) {
    refuse(response, rejection.code, &rejection.message);
    let describe = |(batch_index, message): (i32, String)| BatchIndexAndErrorMessage {
        batch_index,
        batch_index_error_message: Some(message.into()),
    };
    response.record_errors = rejection.record_errors.into_iter().map(describe).collect();
}
