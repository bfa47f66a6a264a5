//! A broker's life: registration, fencing and removal, and the blocks of producer ids that it takes.

use super::agree::agree;
use super::{Context, Draft, code_and_message, invalid_request, outcome};
use crate::metadata::record::{BrokerRemoved, MembersChanged, ProducerIdsTaken};
use crate::metadata::{Broker, BrokerState, Directory, Image, Partition, Record, Topic};
use crate::protocol::peer::{
    OpenDirectory, Outcome, ProducerIds, ProducerIdsRequest, RegisterRequest,
};
use crate::protocol::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use crate::protocol::{ApiError, ErrorCode};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// Must be durable before a broker serves. Its earlier run is first taken out of every in-sync set
/// that it shares, so no partition resumes a leader epoch of that run.
pub fn register(
    image: &Image,
    context: &Context<'_>,
    request: &RegisterRequest,
) -> (Vec<Record>, Outcome) {
    let RegisterRequest { member_id, node_id, incarnation, port, cores, .. } = *request;
    if image.member(node_id).is_none_or(|member| member.id != member_id) {
        let refusal = ApiError::new(ErrorCode::BROKER_ID_NOT_REGISTERED, "the node has not joined");
        return (Vec::new(), outcome(Err(refusal)));
    }
    let mut replicas =
        image.topics().flat_map(|topic| &topic.partitions).flat_map(|it| &it.replicas);
    if request.settings.as_ref().is_some_and(|it| it.is_controller_only)
        && replicas.any(|it| *it == node_id)
    {
        let message = format!(
            "node {node_id} has replicas: give process.roles its broker back, and run `corelog cluster drain {node_id}` first"
        );
        return (
            Vec::new(),
            outcome(Err(ApiError::new(ErrorCode::DUPLICATE_BROKER_REGISTRATION, message))),
        );
    }
    let (mut draft, earlier) = (Draft::new(image), image.broker(node_id));
    let open = |it: &OpenDirectory| {
        let cordoned = earlier
            .iter()
            .flat_map(|it| &it.directories)
            .any(|old| old.id == it.id && old.cordoned);
        Directory { id: it.id, path: it.path.clone(), online: true, cordoned }
    };
    let mut directories: Vec<_> = request.directories.iter().map(open).collect();
    if let Some(earlier) = earlier {
        if earlier.incarnation == incarnation {
            return (Vec::new(), Outcome::default());
        }
        retire(&mut draft, context, earlier, request);
        for old in &earlier.directories {
            if image.load().on_directory(old.id) > 0
                && directories.iter().all(|new| new.id != old.id)
            {
                directories.push(Directory { online: false, ..old.clone() });
            }
        }
    }
    draft.edit(context, |image, edits| {
        for key in &request.incomplete {
            let Some(topic) = image.topic_by_id(key.topic_id) else { continue };
            edits.change(topic, key.partition, |edit| {
                edit.partition.replicas.contains(&node_id) && edit.distrust_if_covered(node_id)
            });
        }
    });
    let started = Broker {
        node_id,
        epoch: -1,
        incarnation,
        state: BrokerState::Active,
        cordoned: earlier.is_some_and(|earlier| earlier.cordoned),
        host: request.host.clone(),
        port,
        rack: request.rack.clone(),
        cores: cores.max(1),
        directories,
        listeners: request.listeners.clone(),
        settings: request.settings.clone(),
    };
    agree(&mut draft, context, Some(&started));
    draft.add(Record::BrokerStarted(Broker { epoch: draft.image.version() as i64, ..started }));
    draft.update_partitions(context);
    (draft.records, Outcome::default())
}

/// A crash loses nothing that a replica had synced, so it stays eligible, unless it has dropped a
/// torn tail, its disks are not those of its last run, or it is back without its directory.
fn retire(draft: &mut Draft, context: &Context<'_>, earlier: &Broker, request: &RegisterRequest) {
    let node = earlier.node_id;
    let (stopped_cleanly, has_same_disks) =
        (request.stopped_epoch == earlier.epoch, request.last_epoch == earlier.epoch);
    // A partition with no other replica has nobody to hand over to, or to be compared with.
    let shared = |_: &Topic, it: &Partition| it.is_replicated() && it.replicas.contains(&node);
    if !draft.image.topics().any(|topic| topic.partitions.iter().any(|it| shared(topic, it))) {
        return;
    }
    draft.add(Record::BrokerChanged(Broker { state: BrokerState::Stopped, ..earlier.clone() }));
    draft.edit_each(context, shared, |edit| {
        edit.update_leader_and_isr();
        let partition = &mut edit.partition;
        partition.log_ends.retain(|end| end.node_id != node);
        let home = partition.directory_on(node);
        let is_present = request.directories.iter().any(|it| Some(it.id) == home);
        let is_whole = stopped_cleanly
            || (has_same_disks && is_present && !partition.unsynced.contains(&node));
        if !is_whole && partition.eligible.contains(&node) {
            partition.eligible.retain(|eligible| *eligible != node);
            partition.last_known.push(node);
        }
    });
}

/// Gives brokers new states, if they are still as described, and moves their partitions to match.
pub fn set_states(
    image: &Image,
    context: &Context<'_>,
    changes: &[(Broker, BrokerState)],
) -> Vec<Record> {
    let mut draft = Draft::new(image);
    for (seen, state) in changes.iter().filter(|(seen, _)| image.broker(seen.node_id) == Some(seen))
    {
        draft.add(Record::BrokerChanged(Broker { state: *state, ..seen.clone() }));
    }
    draft.update_partitions(context);
    draft.records
}

pub fn unregister(
    image: &Image,
    context: &Context<'_>,
    request: &UnregisterBrokerRequest,
) -> (Vec<Record>, UnregisterBrokerResponse) {
    let outcome = remove(image, context, request.broker_id);
    let (error_code, error_message) = code_and_message(&outcome);
    let response = UnregisterBrokerResponse { throttle_time_ms: 0, error_code, error_message };
    (outcome.unwrap_or_default(), response)
}

fn remove(image: &Image, context: &Context<'_>, node_id: i32) -> Result<Vec<Record>, ApiError> {
    let (broker, member) = (image.broker(node_id), image.member(node_id));
    if broker.is_none() && member.is_none() {
        return Err(ApiError::new(
            ErrorCode::BROKER_ID_NOT_REGISTERED,
            format!("there is no node {node_id}"),
        ));
    }
    if node_id == context.node_id || broker.is_some_and(Broker::is_active) {
        return Err(invalid_request(format!("node {node_id} is running: stop it first")));
    }
    let partitions = image.topics().flat_map(|topic| &topic.partitions);
    let held = partitions.filter(|partition| partition.replicas.contains(&node_id)).count();
    if held > 0 {
        return Err(invalid_request(format!(
            "node {node_id} is a replica of {held} partitions: run `corelog cluster drain {node_id}` first"
        )));
    }
    let members = image.members().iter().filter(|it| it.node_id != node_id).cloned().collect();
    let left = member.map(|_| Record::MembersChanged(MembersChanged { members }));
    let mut draft = Draft::new(image);
    left.into_iter().for_each(|record| draft.add(record));
    // The size of the cluster decides some defaults.
    draft.reconfigure(context, vec![Record::BrokerRemoved(BrokerRemoved { node_id })]);
    Ok(draft.records)
}

/// A block of producer ids, which may be handed out once the record is durable.
pub fn take_producer_ids(
    image: &Image,
    _: &Context<'_>,
    request: &ProducerIdsRequest,
) -> (Vec<Record>, ProducerIds) {
    let first = image.next_producer_id();
    let end = first.saturating_add(PRODUCER_ID_BLOCK);
    let taken = ProducerIdsTaken { node_id: request.node_id, next_producer_id: end };
    (vec![Record::ProducerIdsTaken(taken)], ProducerIds { first, end })
}
