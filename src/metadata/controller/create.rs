//! Creates topics: on request, on first mention, and for the broker's own use.

use std::collections::BTreeMap;

use super::partitions::{Layout, check_room, invalid_assignment, place};
use super::place::Ring;
use super::{Context, Draft, TOPICS_PER_REQUEST_MAX, check_request_size, code_and_message};
use super::{distinct, invalid_config, invalid_request, unknown_topic};
use crate::config::{self, Overrides, TopicConfig, quote};
use crate::metadata::image::stored_settings;
use crate::metadata::name::is_reserved;
use crate::metadata::record::{ProducerIdsTaken, TopicCreated};
use crate::metadata::{Image, OFFSETS_TOPIC, Record, TRANSACTIONS_TOPIC, Topic, check_topic_name};
use crate::protocol::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest,
    CreateTopicsResponse,
};
use crate::protocol::peer::{AutoCreateRequest, ImportRequest, ImportedTopic, Refusal, Refusals};
use crate::protocol::remote::Restoration;
use crate::protocol::{ApiError, ErrorCode, Str};

/// What an internal topic always overrides, so that no default of the broker can lose its records.
pub(super) const INTERNAL_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("durability", "fsync")];

/// In a request, "use the broker's default".
const UNSET: i16 = -1;

pub fn create_topics(
    image: &Image,
    context: &Context<'_>,
    request: &CreateTopicsRequest,
) -> (Vec<Record>, CreateTopicsResponse) {
    let mut draft = Draft::new(image);
    let topics = distinct(&request.topics, |topic| &topic.name).map(|(topic, unique)| {
        let outcome = check_request_size(request.topics.len()).and(unique).and_then(|()| {
            let restoration = request.restoration.as_ref().filter(|it| it.name == topic.name);
            create(&mut draft, context, topic, restoration)
        });
        let (error_code, error_message) = code_and_message(&outcome);
        let rest = match outcome.ok().and_then(|()| draft.image.topic(&topic.name)) {
            Some(created) => describe_created(image, created),
            None => CreatableTopicResult::default(),
        };
        CreatableTopicResult { name: topic.name.clone(), error_code, error_message, ..rest }
    });
    let response = CreateTopicsResponse { throttle_time_ms: 0, topics: topics.collect() };
    (draft.finish(request.validate_only), response)
}

/// Creates those of the topics that do not exist, with the broker's defaults, if its settings allow.
/// Beside the records it returns each name that will still not exist, with the reason.
pub fn auto_create_topics(
    image: &Image,
    context: &Context<'_>,
    request: &AutoCreateRequest,
) -> (Vec<Record>, Refusals) {
    let mut draft = Draft::new(image);
    let mut refused = Vec::new();
    for name in &request.names {
        let outcome = if draft.image.topic(name).is_some() {
            Ok(())
        } else if !(context.settings.auto_create_topics || request.internal)
            || draft.records.len() == TOPICS_PER_REQUEST_MAX
        {
            // Clients retry on this code, so the rest of a long list gets its turn.
            check_topic_name(name).and(Err(unknown_topic(name)))
        } else if let Some(plan) = internal_topics(context).iter().find(|it| name == it.name) {
            internal_topic(&draft.image, context, plan).and_then(|record| draft.push(record))
        } else {
            let topic = CreatableTopic {
                name: name.clone(),
                num_partitions: UNSET.into(),
                replication_factor: UNSET,
                ..CreatableTopic::default()
            };
            create(&mut draft, context, &topic, None)
        };
        refused.extend(outcome.err().map(|error| refusal(name, error)));
    }
    (draft.records, Refusals { topics: refused })
}

/// Creates topics under the ids that Kafka gave them, by which a later run knows them for its own.
pub fn import_topics(
    image: &Image,
    context: &Context<'_>,
    request: &ImportRequest,
) -> (Vec<Record>, Refusals) {
    let (mut draft, mut refused) = (Draft::new(image), Vec::new());
    let ImportRequest { next_producer_id, .. } = *request;
    if next_producer_id > image.next_producer_id() {
        draft.add(Record::ProducerIdsTaken(ProducerIdsTaken {
            node_id: context.node_id,
            next_producer_id,
        }));
    }
    super::import::add_settings_and_security(&mut draft, context, request);
    for ImportedTopic { id, topic } in &request.topics {
        let outcome = match image.topic(&topic.name).filter(|known| known.id == *id) {
            Some(known) if known.partitions.len() < topic.num_partitions as usize => {
                let message = "an earlier import made it with fewer partitions; import into an empty directory";
                Err(ApiError::new(ErrorCode::TOPIC_ALREADY_EXISTS, message))
            }
            Some(_) => Ok(()),
            None => {
                create(&mut draft, &Context { new_id: &|| *id, ..*context }, topic, None).map(drop)
            }
        };
        refused.extend(outcome.err().map(|error| refusal(&topic.name, error)));
    }
    (draft.records, Refusals { topics: refused })
}

fn refusal(name: &Str, error: ApiError) -> Refusal {
    Refusal { name: name.clone(), error_code: error.code, error_message: error.message.into() }
}

/// What the settings say of a topic that the broker itself needs.
pub(super) struct InternalTopic {
    pub name: &'static str,
    partitions: i32,
    pub factor: i16,
    segment_bytes: u64,
    min_isr: Option<i32>,
}

pub(super) fn internal_topics(context: &Context<'_>) -> [InternalTopic; 2] {
    let settings = context.settings;
    [
        InternalTopic {
            name: OFFSETS_TOPIC,
            partitions: settings.offsets_topic_partitions,
            factor: settings.offsets_topic_replication_factor,
            segment_bytes: settings.offsets_topic_segment_bytes,
            min_isr: None,
        },
        InternalTopic {
            name: TRANSACTIONS_TOPIC,
            partitions: settings.transactions_topic_partitions,
            factor: settings.transactions_topic_replication_factor,
            segment_bytes: settings.transactions_topic_segment_bytes,
            min_isr: settings.transactions_topic_min_isr,
        },
    ]
}

/// `max.partitions` does not stop it, or a full broker could have no groups. Nor does a small
/// cluster: the topic gains replicas later.
fn internal_topic(
    image: &Image,
    context: &Context<'_>,
    plan: &InternalTopic,
) -> Result<Record, ApiError> {
    let segment_bytes = plan.segment_bytes.to_string();
    let mut overrides = Overrides::default();
    for (name, value) in INTERNAL_SETTINGS.into_iter().chain([("segment.bytes", &*segment_bytes)]) {
        overrides.set(name, value).map_err(invalid_config)?;
    }
    if let Some(count) = plan.min_isr {
        overrides.set("min.insync.replicas", &count.to_string()).map_err(invalid_config)?;
    }
    let (added, wanted) = (plan.partitions as usize, plan.factor as usize);
    let layout = Layout::Spread { added, factor: wanted.min(Ring::new(image, context).open()) };
    let min_isr = TopicConfig::resolve(image.defaults(), &overrides).min_insync_replicas;
    Ok(Record::TopicCreated(TopicCreated {
        id: (context.new_id)(),
        name: Str::from_static(plan.name),
        internal: true,
        settings: stored_settings(&overrides),
        partitions: place(image, context, (plan.name, &[]), min_isr, layout)?,
    }))
}

/// The checks come in Kafka's order, which decides the code when a topic has several faults.
fn create(
    draft: &mut Draft,
    context: &Context<'_>,
    topic: &CreatableTopic,
    restoration: Option<&Restoration>,
) -> Result<(), ApiError> {
    let image = &draft.image;
    check_new_name(image, &topic.name)?;
    let overrides = overrides(image, topic)?;
    let layout = if topic.assignments.is_empty() {
        requested_layout(image, context, topic)?
    } else {
        assigned_layout(image, topic)?
    };
    check_room(image, context, layout.len())?;
    let config = TopicConfig::resolve(image.defaults(), &overrides);
    super::remote::reconfigure(image, None, &config)?;
    let mut partitions =
        place(image, context, (&topic.name, &[]), config.min_insync_replicas, layout)?;
    restoration
        .map_or(Ok(()), |from| super::remote::restore(image, &config, from, &mut partitions))?;
    draft.push(Record::TopicCreated(TopicCreated {
        id: restoration.map_or_else(context.new_id, |it| it.topic_id),
        name: topic.name.clone(),
        internal: false,
        settings: stored_settings(&overrides),
        partitions,
    }))
}

fn check_new_name(image: &Image, name: &str) -> Result<(), ApiError> {
    check_topic_name(name)?;
    match image.colliding(name) {
        Some(other) if other == name => {
            // Scripts search for Kafka's wording.
            let message = format!("Topic '{name}' already exists.");
            Err(ApiError::new(ErrorCode::TOPIC_ALREADY_EXISTS, message))
        }
        Some(other) => {
            let message = format!("{name} collides with {other}: '.' and '_' count as the same");
            Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
        }
        None if is_reserved(name) => {
            Err(invalid_request(format!("{name} is reserved for the broker's own use")))
        }
        None => Ok(()),
    }
}

fn overrides(image: &Image, topic: &CreatableTopic) -> Result<Overrides, ApiError> {
    let mut overrides = Overrides::default();
    // As in Kafka, only the last value of a setting counts.
    let last: BTreeMap<_, _> = topic.configs.iter().map(|config| (&config.name, config)).collect();
    for config in last.into_values() {
        let value = config.value.as_ref().ok_or_else(|| {
            let message = format!("{} has no value", quote(&config.name));
            ApiError::new(ErrorCode::INVALID_CONFIG, message)
        })?;
        overrides.set(&config.name, value).map_err(invalid_config)?;
    }
    TopicConfig::resolve(image.defaults(), &overrides).check().map_err(invalid_config)?;
    super::check_understood(image, &overrides)?;
    Ok(overrides)
}

fn requested_layout(
    image: &Image,
    context: &Context<'_>,
    topic: &CreatableTopic,
) -> Result<Layout, ApiError> {
    let bad_factor =
        |message: String| ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message);
    let ring = Ring::new(image, context);
    let factor = match topic.replication_factor {
        UNSET => (context.settings.default_replication_factor)
            .unwrap_or(config::replication_factor(ring.open()) as i16),
        factor @ 1.. => factor,
        factor => return Err(bad_factor(format!("the replication factor cannot be {factor}"))),
    };
    let count = match topic.num_partitions {
        -1 => context.settings.num_partitions,
        count @ 1.. => count,
        count => {
            let message = format!("a topic cannot have {count} partitions");
            return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
        }
    };
    ring.check_factor(factor as usize)?;
    Ok(Layout::Spread { added: count as usize, factor: factor as usize })
}

fn assigned_layout(image: &Image, topic: &CreatableTopic) -> Result<Layout, ApiError> {
    if topic.replication_factor != UNSET || topic.num_partitions != i32::from(UNSET) {
        return Err(invalid_request(
            "with an assignment, the partition count and replication factor must be -1",
        ));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_unstable_by_key(|each| each.partition_index);
    if !assignments.iter().map(|each| each.partition_index).eq(0..assignments.len() as i32) {
        return Err(invalid_assignment("assign each partition once, from 0 up with no gap"));
    }
    let lists = assignments.iter().map(|each| each.broker_ids[..].into()).collect();
    Layout::given(image, lists, assignments[0].broker_ids.len())
}

fn describe_created(image: &Image, topic: &Topic) -> CreatableTopicResult {
    let configs =
        image.effective_settings().describe_topic(&topic.overrides).into_iter().map(|setting| {
            CreatableTopicConfigs {
                name: Str::from_static(setting.name),
                value: setting.value.map(Str::from),
                read_only: false,
                config_source: setting.source as i8,
                is_sensitive: false,
            }
        });
    CreatableTopicResult {
        topic_id: topic.id,
        num_partitions: topic.partitions.len() as i32,
        replication_factor: topic.partition(0).map_or(UNSET, |first| first.replicas.len() as i16),
        configs: Some(configs.collect()),
        ..CreatableTopicResult::default()
    }
}
