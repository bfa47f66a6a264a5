//! DeleteTopics.

use super::{Context, code_and_message, distinct, invalid_request, unknown_topic};
use crate::metadata::record::TopicDeleted;
use crate::metadata::{Image, Record, Topic};
use crate::protocol::delete_topics::{
    DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse,
};
use crate::protocol::{ApiError, ErrorCode, Str, Uuid};

/// The first version that has an error code for `delete.topic.enable = false`.
const DISABLED_CODE_VERSION: i16 = 3;

/// A topic as the request names it.
type Target<'a> = (Option<&'a Str>, Uuid);

pub fn delete_topics(
    image: &Image,
    context: &Context<'_>,
    request: &DeleteTopicsRequest,
    version: i16,
) -> (Vec<Record>, DeleteTopicsResponse) {
    let by_name = request.topic_names.iter().map(|name| (Some(name), Uuid::ZERO));
    let by_either = request.topics.iter().map(|topic| (topic.name.as_ref(), topic.topic_id));
    // A topic that is found goes by both its name and its id, so naming it each way is a repeat.
    let targets: Vec<_> = (by_name.chain(by_either))
        .map(|target| match find(image, context, target, version) {
            Ok(topic) => ((Some(&topic.name), topic.id), Ok(())),
            Err(error) => (target, Err(error)),
        })
        .collect();
    let mut records = Vec::new();
    let responses = distinct(&targets, |(target, found)| (target, found.is_ok())).map(
        |(&((name, topic_id), ref found), unique)| {
            let enabled = context.settings.delete_topic_enable;
            let outcome = if enabled { unique.and(found.clone()) } else { found.clone() };
            if outcome.is_ok() {
                records.extend(image.topic_by_id(topic_id).and_then(|it| super::remote::purge(it)));
                records.push(Record::TopicDeleted(TopicDeleted { topic_id }));
            }
            let (error_code, error_message) = code_and_message(&outcome);
            DeletableTopicResult { name: name.cloned(), topic_id, error_code, error_message }
        },
    );
    let response = DeleteTopicsResponse { throttle_time_ms: 0, responses: responses.collect() };
    (records, response)
}

fn find<'a>(
    image: &'a Image,
    context: &Context<'_>,
    target: Target<'_>,
    version: i16,
) -> Result<&'a Topic, ApiError> {
    if !context.settings.delete_topic_enable {
        let code = match version {
            DISABLED_CODE_VERSION.. => ErrorCode::TOPIC_DELETION_DISABLED,
            _ => ErrorCode::INVALID_REQUEST,
        };
        return Err(ApiError::new(code, "the broker's delete.topic.enable is false"));
    }
    let topic = match target {
        (Some(name), Uuid::ZERO) => image.topic(name).ok_or_else(|| unknown_topic(name))?,
        (None, id) if id != Uuid::ZERO => image.topic_by_id(id).ok_or_else(|| {
            ApiError::new(ErrorCode::UNKNOWN_TOPIC_ID, format!("no topic has the id {id}"))
        })?,
        _ => return Err(invalid_request("give either a topic's name or its id")),
    };
    if topic.internal {
        return Err(invalid_request(format!("{} is internal: it cannot be deleted", topic.name)));
    }
    Ok(topic)
}
