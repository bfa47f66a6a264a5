//! What a node finds out from the voters as it starts.
//!
//! A cluster is founded by its lowest voter, and only when every other voter has said that it has
//! no metadata. So a node with a wiped disk can never found a second one.

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::error::ClusterError;
use crate::client::peer::{Dialer, PeerError};
use crate::config::Role;
use crate::metadata::record::MembersChanged;
use crate::metadata::{Image, Member, Record, SharedSettings};
use crate::protocol::peer::purpose;
use crate::protocol::{ErrorCode, Uuid};
use crate::shard::context::CoreContext;
use crate::shard::controller::new_key;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// The cluster to join, or `None` if this node is to found it.
pub async fn find_cluster(
    core: &CoreContext,
    may_found: bool,
) -> Result<Option<Uuid>, ClusterError> {
    let Some(dialer) = core.dialer() else {
        return if may_found { Ok(None) } else { Err(ClusterError::NotAlone) };
    };
    check_own_address(core, dialer).await?;
    tracing::info!("looking for the cluster; a new one forms when all of its voters are running");
    loop {
        let answers = probe_voters(core, dialer).await?;
        let mut clusters =
            answers.iter().flatten().map(|(_, id)| *id).filter(|id| *id != Uuid::ZERO);
        if let Some(first) = clusters.next() {
            let other = clusters.find(|id| *id != first);
            return other.map_or(Ok(Some(first)), |other| Err(ClusterError::Divided(first, other)));
        }
        let is_lowest = answers.iter().all(|it| it.is_some_and(|(node, _)| node > core.node_id()));
        if may_found && core.settings().is_voter() && is_lowest {
            return Ok(None);
        }
        core.runtime.sleep(PROBE_INTERVAL).await;
    }
}

/// A group of this node alone, which the others then join.
pub fn founding_records(core: &CoreContext, id: u64) -> Vec<Record> {
    let address = core.dialer().map(|dialer| dialer.address.clone()).unwrap_or_default();
    let member = Member { id, node_id: core.node_id(), address, is_voter: true, wants_vote: true };
    let members = Record::MembersChanged(MembersChanged { members: vec![member] });
    let settings = (core.is_clustered())
        .then(|| SharedSettings::founding_record(new_key(), &core.node.settings));
    [members].into_iter().chain(settings).collect()
}

/// Refuses a start among the wrong nodes, as far as they answer.
pub async fn check_peers(core: &CoreContext, image: &Image) -> Result<(), ClusterError> {
    let Some(dialer) = core.dialer() else {
        return if image.members().len() > 1 { Err(ClusterError::NotAlone) } else { Ok(()) };
    };
    let mut voters = image.members().iter().filter(|it| it.is_voter).peekable();
    let is_only_voter = voters.peek().is_some() && voters.all(|it| it.node_id == core.node_id());
    if is_only_voter && core.node.settings.kraft.role == Role::Broker {
        return Err(ClusterError::OnlyVoter);
    }
    let (checked, answers) =
        join(check_own_address(core, dialer), probe_voters(core, dialer)).await;
    checked?;
    let own = core.node.storage().cluster_id;
    let clusters = answers?.into_iter().flatten().map(|(_, id)| id).filter(|id| *id != Uuid::ZERO);
    let (same, foreign): (Vec<_>, Vec<_>) = clusters.partition(|id| *id == own);
    // One stranger among the voters must not keep the rest from starting.
    match foreign.get(same.len() + usize::from(core.settings().is_voter())) {
        Some(&theirs) => Err(ClusterError::Foreign { own, theirs }),
        None => Ok(()),
    }
}

/// A second node with a voter's id would otherwise pass for that voter with a wiped disk.
async fn check_own_address(core: &CoreContext, dialer: &Dialer) -> Result<(), ClusterError> {
    let (address, expected) = (dialer.address.clone(), core.node_id());
    match dialer.dial(&address, purpose::PROBE, 0).await {
        Ok((_, it)) if it.node_id != expected => {
            Err(ClusterError::Misnamed { address, found: it.node_id, expected })
        }
        Ok((_, it)) if it.incarnation != core.node.incarnation => {
            Err(ClusterError::Duplicate { node_id: expected, address })
        }
        Err(PeerError::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => {
            Err(ClusterError::Unreachable(address))
        }
        _ => Ok(()),
    }
}

/// Each other voter's id and its cluster's, if it answers. That is zero if the voter has no metadata.
async fn probe_voters(
    core: &CoreContext,
    dialer: &Dialer,
) -> Result<Vec<Option<(i32, Uuid)>>, ClusterError> {
    let others = core.node.settings.voters.iter().filter(|voter| voter.node_id != core.node_id());
    let probes = others.map(async |voter| {
        let (address, expected) = (voter.address.to_string(), voter.node_id);
        match dialer.dial(&address, purpose::PROBE, 0).await {
            Ok((_, it)) if voter.is(it.node_id, &address) => Ok(Some((it.node_id, it.cluster_id))),
            Ok((_, it)) => {
                Err(ClusterError::Misnamed { address: address.into(), found: it.node_id, expected })
            }
            Err(PeerError::Refused(it)) if it.error_code == ErrorCode::UNSUPPORTED_VERSION => {
                Err(ClusterError::Refused(it.error_message.to_string()))
            }
            Err(_) => Ok(None),
        }
    });
    join_all(probes).await.into_iter().collect()
}
