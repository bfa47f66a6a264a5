//! Takes a scrape's committed offsets to the nodes that lead their partitions, and serves theirs.

use std::rc::Rc;
use std::time::Duration;

use super::lag::{Lag, LagMeter, measuring_node, scatter};
use crate::client::peer::{Peer, PeerError};
use crate::protocol::peer::{LagRequest, LagResponse, PartitionLag, Position, purpose};
use crate::shard::context::CoreContext;

/// A scrape waits no longer than this for another node.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(3);

/// Measures lag wherever in the cluster the partitions are.
pub struct LagChannel {
    core: Rc<CoreContext>,
    meter: Rc<LagMeter>,
}

impl LagChannel {
    pub(in crate::shard) fn new(core: Rc<CoreContext>, meter: Rc<LagMeter>) -> Self {
        Self { core, meter }
    }

    /// The lag at each position.
    pub async fn measure(&self, positions: Vec<Position>) -> Vec<Lag> {
        let image = self.core.image();
        let node_of = |it: &Position| {
            measuring_node(image.topic_by_id(it.topic_id)?.partition(it.partition)?)
        };
        scatter(&self.core, positions, node_of, |node, share| self.on_node(node, share)).await
    }

    async fn on_node(&self, node: i32, positions: Vec<Position>) -> Vec<Lag> {
        if node == self.core.node_id() {
            return self.meter.on_this_broker(positions).await;
        }
        let asked =
            self.core.runtime.timeout(ANSWER_TIME_MAX, self.ask(node, LagRequest { positions }));
        asked.await.flatten().into_iter().flat_map(|it| it.lags).map(decode).collect()
    }

    async fn ask(&self, node: i32, request: LagRequest) -> Option<LagResponse> {
        let (dialer, address) = self.core.dialer().zip(self.core.peer_address(node))?;
        let (peer, _) = dialer.dial(&address, purpose::LAG, 0).await.ok()?;
        peer.send(&request).await.ok()?;
        peer.receive().await.ok()
    }

    pub(in crate::shard) async fn serve(&self, peer: &Peer) -> Result<(), PeerError> {
        let request = self.core.runtime.timeout(ANSWER_TIME_MAX, peer.receive());
        let LagRequest { positions } = request.await.ok_or(PeerError::Silent)??;
        let lags = self.meter.on_this_broker(positions).await;
        peer.send(&LagResponse { lags: lags.into_iter().map(encode).collect() }).await
    }
}

fn encode(lag: Lag) -> PartitionLag {
    PartitionLag {
        records: lag.telling().map_or(-1, |it| it.records),
        age_ms: lag.age_ms,
        expired_records: lag.expired_records,
        margin_ms: lag.margin_ms.unwrap_or(-1),
        margin_bytes: lag.margin_bytes.unwrap_or(-1),
    }
}

fn decode(
    PartitionLag { records, age_ms, expired_records, margin_ms, margin_bytes }: PartitionLag,
) -> Lag {
    let [margin_ms, margin_bytes] = [margin_ms, margin_bytes].map(|it| (it >= 0).then_some(it));
    match records {
        ..0 => Lag::unknown(),
        _ => {
            Lag { records, age_ms, expired_records, margin_ms, margin_bytes, unknown_partitions: 0 }
        }
    }
}
