//! What a node finds out from the voters as it starts.
//!
//! A cluster is founded by its lowest voter, and only when every other voter has said that it has
//! no metadata. So a node with a wiped disk can never found a second one.

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::ClusterError;
use crate::client::peer::{Dialer, PeerError};
use crate::metadata::record::MembersChanged;
use crate::metadata::{Image, Member, Record, SharedSettings};
use crate::protocol::peer::purpose;
use crate::protocol::{ErrorCode, Uuid};
use crate::shard::Shard;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

impl Shard {
    /// The cluster to join, or `None` if this node is to found it.
    pub(in crate::shard) async fn discover(
        &self,
        may_found: bool,
    ) -> Result<Option<Uuid>, ClusterError> {
        let Some(dialer) = self.dialer.get() else {
            return if may_found { Ok(None) } else { Err(ClusterError::NotAlone) };
        };
        self.check_own_address(dialer).await?;
        let lowest = self.settings().voters.iter().map(|voter| voter.node_id).min();
        tracing::info!(
            "looking for the cluster; a new one forms when all of its voters are running"
        );
        loop {
            let answers = self.probe_voters(dialer).await?;
            let mut clusters = answers.iter().flatten().copied().filter(|id| *id != Uuid::ZERO);
            if let Some(first) = clusters.next() {
                let other = clusters.find(|id| *id != first);
                return other
                    .map_or(Ok(Some(first)), |other| Err(ClusterError::Divided(first, other)));
            }
            if may_found && lowest == Some(self.node_id()) && answers.iter().all(Option::is_some) {
                return Ok(None);
            }
            self.runtime.sleep(PROBE_INTERVAL).await;
        }
    }

    /// A group of this node alone, which the others then join.
    pub(in crate::shard) fn founding_records(&self, id: u64) -> Vec<Record> {
        let address = self.dialer.get().map(|dialer| dialer.address.clone()).unwrap_or_default();
        let member =
            Member { id, node_id: self.node_id(), address, is_voter: true, wants_vote: true };
        let members = Record::MembersChanged(MembersChanged { members: vec![member] });
        let settings = (self.is_clustered())
            .then(|| SharedSettings::founding_record(super::new_key(), &self.node.settings));
        [members].into_iter().chain(settings).collect()
    }

    /// Refuses a start among the wrong nodes, as far as they answer.
    pub(in crate::shard) async fn check_peers(&self, image: &Image) -> Result<(), ClusterError> {
        let Some(dialer) = self.dialer.get() else {
            return if image.members().len() > 1 { Err(ClusterError::NotAlone) } else { Ok(()) };
        };
        let (checked, answers) =
            join(self.check_own_address(dialer), self.probe_voters(dialer)).await;
        checked?;
        let own = self.node.storage().cluster_id;
        let clusters = answers?.into_iter().flatten().filter(|id| *id != Uuid::ZERO);
        let (same, foreign): (Vec<_>, Vec<_>) = clusters.partition(|id| *id == own);
        // One stranger among the voters must not keep the rest from starting.
        match foreign.get(same.len() + usize::from(self.settings().is_voter())) {
            Some(&theirs) => Err(ClusterError::Foreign { own, theirs }),
            None => Ok(()),
        }
    }

    /// A second node with a voter's id would otherwise pass for that voter with a wiped disk.
    async fn check_own_address(&self, dialer: &Dialer) -> Result<(), ClusterError> {
        let (address, expected) = (dialer.address.clone(), self.node_id());
        match dialer.dial(&address, purpose::PROBE, 0).await {
            Ok((_, it)) if it.node_id != expected => {
                Err(ClusterError::Misnamed { address, found: it.node_id, expected })
            }
            Ok((_, it)) if it.incarnation != self.node.incarnation => {
                Err(ClusterError::Duplicate { node_id: expected, address })
            }
            Err(PeerError::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                Err(ClusterError::Unreachable(address))
            }
            _ => Ok(()),
        }
    }

    /// Each other voter's cluster id, if it answers. It is zero if the voter has no metadata.
    async fn probe_voters(&self, dialer: &Dialer) -> Result<Vec<Option<Uuid>>, ClusterError> {
        let others =
            self.node.settings.voters.iter().filter(|voter| voter.node_id != self.node_id());
        let probes = others.map(async |voter| {
            let (address, expected) = (voter.address.to_string(), voter.node_id);
            match dialer.dial(&address, purpose::PROBE, 0).await {
                Ok((_, it)) if it.node_id == expected => Ok(Some(it.cluster_id)),
                Ok((_, it)) => Err(ClusterError::Misnamed {
                    address: address.into(),
                    found: it.node_id,
                    expected,
                }),
                Err(PeerError::Refused(it)) if it.error_code == ErrorCode::UNSUPPORTED_VERSION => {
                    Err(ClusterError::Refused(it.error_message.to_string()))
                }
                Err(_) => Ok(None),
            }
        });
        join_all(probes).await.into_iter().collect()
    }
}
