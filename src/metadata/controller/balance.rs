//! Carries out the balancer's plan, a few moves at a time, and calls its moves off.
//!
//! The plan may be out of date, so each move is checked against the image as it begins.

use std::collections::BTreeMap;

use super::partition_change::{PartitionChangeBuilder, without};
use super::{Context, Draft, check_upgraded, invalid_request, reassign, transfer, unknown_topic};
use crate::metadata::balance::{Reason, trouble};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::protocol::ApiError;
use crate::protocol::alter_partition_reassignments::AlterPartitionReassignmentsRequest;
use crate::protocol::balance::{Plan, PlannedMove, action};

/// A node may always be getting this many replicas for each of its cores.
const ARRIVALS_PER_CORE: usize = 2;
/// Up to this many may be on their way to it while they are small together.
const ARRIVALS_MAX: usize = 256;
const ARRIVING_BYTES_MAX: u64 = 256 << 20;
/// Each change of a leader sends its clients to look for the new one.
const LEADER_CHANGES_MAX: usize = 1000;

pub(super) fn describe(image: &Image, context: &Context<'_>) -> Plan {
    let (is_automatic, is_paused) =
        (context.settings.balance_enable, context.settings.balance_paused);
    let is_current = context.plan.metadata_version >= image.version();
    Plan { is_automatic, is_paused, is_current, ..context.plan.clone() }
}

pub(super) fn act(
    image: &Image,
    context: &Context<'_>,
    request: &AlterPartitionReassignmentsRequest,
) -> Result<Vec<Record>, ApiError> {
    check_upgraded(image, "balancing")?;
    let mut draft = Draft::new(image);
    match request.balance_action {
        action::START => return Ok(start_moves(image, context)),
        action::CANCEL => {
            let is_ours = |_: &Topic, it: &Partition| {
                it.is_balancing || it.transfers.iter().any(|transfer| transfer.is_balancing)
            };
            draft.edit_each(context, is_ours, |edit| {
                edit.partition.transfers.retain(|it| !it.is_balancing);
                if edit.partition.is_balancing {
                    // One whose new replicas alone are whole must finish.
                    let _ = reassign::cancel(edit);
                }
            });
        }
        action::UNPIN => {
            let named = request.topics.iter().map(|it| {
                image.topic(&it.name).map(|topic| topic.id).ok_or_else(|| unknown_topic(&it.name))
            });
            let named = named.collect::<Result<std::collections::BTreeSet<_>, _>>()?;
            let is_chosen = |topic: &Topic, it: &Partition| {
                it.is_pinned && (named.is_empty() || named.contains(&topic.id))
            };
            draft.edit_each(context, is_chosen, |edit| edit.partition.is_pinned = false);
        }
        other => return Err(invalid_request(format!("the balancer has no action {other}"))),
    }
    Ok(draft.records)
}

/// Starts as many of the plan's moves as their destinations have room for.
pub fn start_moves(image: &Image, context: &Context<'_>) -> Vec<Record> {
    if context.settings.balance_paused || context.plan.moves.is_empty() {
        return Vec::new();
    }
    let is_healthy = context.plan.obstacle.is_empty() && trouble(image).is_none();
    let (mut draft, mut wave) = (Draft::new(image), Wave::of(image, context.plan));
    draft.edit(context, |image, edits| {
        for planned in &context.plan.moves {
            let Some(topic) = image.topic_by_id(planned.topic_id) else { continue };
            let may_begin = |it: &Partition| {
                still_fits(image, it, planned) && (is_healthy || is_repair(it, planned))
            };
            if topic.partition(planned.partition).is_some_and(may_begin)
                && wave.admit(image, planned)
            {
                edits.change(topic, planned.partition, |edit| begin(edit, context, planned));
            }
        }
    });
    draft.records
}

/// Whether it only replaces replicas that are of no use where they are.
fn is_repair(partition: &Partition, planned: &PlannedMove) -> bool {
    let leaving = without(&planned.from, &planned.to);
    let is_stalled = !leaving.is_empty() && leaving.iter().all(|it| !partition.isr.contains(it));
    planned.reason == Reason::Lost.name() || (planned.reason == Reason::Space.name() && is_stalled)
}

fn still_fits(image: &Image, partition: &Partition, planned: &PlannedMove) -> bool {
    let is_free = !partition.is_pinned && !partition.is_moving() && partition.transfers.is_empty();
    let is_open = |node: &i32| image.broker(*node).is_some_and(|it| it.is_active() && it.is_open());
    // A node that has come back keeps its replicas.
    let is_lost = |node: &i32| image.broker(*node).is_none_or(|it| !it.is_active());
    let may_move = match planned.reason == Reason::Lost.name() {
        true => without(&planned.from, &planned.to).iter().all(is_lost),
        false => is_free,
    };
    may_move
        && without(&partition.replicas, &partition.removing) == planned.from
        && without(&planned.to, &planned.from).iter().all(is_open)
}

fn begin(edit: &mut PartitionChangeBuilder<'_, '_>, context: &Context<'_>, planned: &PlannedMove) {
    if let Some(drive) = &planned.drive {
        let broker = edit.image.broker(drive.node_id);
        let directory = broker.and_then(|it| it.directories.iter().find(|it| it.id == drive.id));
        transfer::begin(edit, drive.node_id, directory, true);
    } else if reassign::start(edit, &planned.to, false).is_ok() {
        let partition = &mut edit.partition;
        partition.is_balancing = partition.is_moving();
        let preferred = partition.replicas[0];
        let is_new_choice = preferred != planned.from[0] && partition.isr.contains(&preferred);
        if is_new_choice && context.settings.auto_leader_rebalance {
            partition.leader = preferred;
        }
    }
}

/// How many replicas are on their way to each node, and about how large they are.
struct Wave {
    arriving: BTreeMap<i32, (usize, u64)>,
    leader_changes: usize,
}

impl Wave {
    fn of(image: &Image, plan: &Plan) -> Self {
        let (mut arriving, usual_bytes) = (BTreeMap::new(), plan.moving_bytes / plan.moving.max(1));
        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            for node in
                partition.adding.iter().chain(partition.transfers.iter().map(|it| &it.node_id))
            {
                let (count, bytes) = arriving.entry(*node).or_insert((0, 0));
                (*count, *bytes) = (*count + 1, *bytes + usual_bytes);
            }
        }
        Self { arriving, leader_changes: 0 }
    }

    fn admit(&mut self, image: &Image, planned: &PlannedMove) -> bool {
        let mut nodes = without(&planned.to, &planned.from);
        nodes.extend(planned.drive.as_ref().map(|it| it.node_id));
        if nodes.is_empty() {
            self.leader_changes += 1;
            return self.leader_changes <= LEADER_CHANGES_MAX;
        }
        let has_room = |node: &i32| {
            let (count, bytes) = self.arriving.get(node).copied().unwrap_or_default();
            let cores = image.broker(*node).map_or(1, |it| it.cores as usize);
            count < ARRIVALS_PER_CORE * cores
                || (count < ARRIVALS_MAX && bytes + planned.bytes <= ARRIVING_BYTES_MAX)
        };
        let is_admitted = nodes.iter().all(has_room);
        for node in nodes.iter().filter(|_| is_admitted) {
            let (count, bytes) = self.arriving.entry(*node).or_default();
            (*count, *bytes) = (*count + 1, *bytes + planned.bytes);
        }
        is_admitted
    }
}
