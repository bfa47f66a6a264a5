//! Decides administrative requests. Each function takes an image and a request, and returns the
//! records that carry it out with the reply to send once they are durable.
//!
//! The records fit only the image that they were made from, so decide one request at a time.

mod alter;
mod broker;
mod create;
mod delete;
mod describe;
mod partitions;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use alter::{alter_configs, incremental_alter_configs};
pub use broker::{start_broker, take_producer_ids};
pub use create::{auto_create_topics, create_offsets_topic, create_topics};
pub use delete::delete_topics;
pub use describe::{describe_configs, list_config_resources};
pub use partitions::create_partitions;

use super::{Image, Record};
use crate::config::{ConfigError, Settings, quote};
use crate::protocol::{ApiError, ErrorCode, Str, Uuid};

/// The resource types of the config APIs that have settings here.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The most topics that one request may create or alter. It bounds the reply and the time taken.
const TOPICS_PER_REQUEST_MAX: usize = 10_000;

/// What the controller needs to know beside the image.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub node_id: i32,
    /// As given to [`start_broker`]. With another count, each new topic recounts every partition.
    pub cores: usize,
    /// The ids of the data directories that can take new partitions.
    pub directories: &'a [Uuid],
    pub settings: &'a Settings,
    /// Gives a fresh random id at each call.
    pub new_id: &'a dyn Fn() -> Uuid,
}

/// The records of a request so far and the image that they lead to, so that each part of the
/// request is judged with the earlier parts in place.
struct Draft {
    image: Image,
    records: Vec<Record>,
}

impl Draft {
    fn new(image: &Image) -> Self {
        Self { image: image.clone(), records: Vec::new() }
    }

    fn push(&mut self, record: Record) -> Result<(), ApiError> {
        (self.image.apply(&record))
            .map_err(|error| ApiError::new(ErrorCode::UNKNOWN_SERVER_ERROR, error.to_string()))?;
        self.records.push(record);
        Ok(())
    }

    fn finish(self, validate_only: bool) -> Vec<Record> {
        if validate_only { Vec::new() } else { self.records }
    }
}

/// The first item with each key, in order, and an error for those whose key came again.
fn distinct<'a, T, K: Ord>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (&'a T, Result<(), ApiError>)> {
    let mut counts = tally(items.iter().map(&key));
    items.iter().filter_map(move |item| Some((item, once(counts.remove(&key(item))?))))
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

fn once(count: usize) -> Result<(), ApiError> {
    if count > 1 { Err(invalid_request("the request names this more than once")) } else { Ok(()) }
}

fn check_request_size(topics: usize) -> Result<(), ApiError> {
    if topics > TOPICS_PER_REQUEST_MAX {
        let message = format!("send at most {TOPICS_PER_REQUEST_MAX} topics in one request");
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// The two fields in which a reply carries an outcome.
fn code_and_message<T>(outcome: &Result<T, ApiError>) -> (ErrorCode, Option<Str>) {
    match outcome {
        Ok(_) => (ErrorCode::NONE, None),
        Err(error) => (error.code, Some(error.message.as_str().into())),
    }
}

fn invalid_request(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REQUEST, message)
}

fn invalid_config(error: ConfigError) -> ApiError {
    ApiError::new(ErrorCode::INVALID_CONFIG, error.to_string())
}

fn unknown_topic(name: &str) -> ApiError {
    let message = format!("there is no topic {}", quote(name));
    ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message)
}

fn unknown_resource_type(resource_type: i8) -> ApiError {
    invalid_request(format!("only topics and brokers have settings, not type {resource_type}"))
}
