//! What the clients on sockets must reach, with one node and with a cluster.

use crate::harness::coverage::marks;

marks! {
    ConnectionsLost,
    ProducesAnswered, ProducesAcrossCores, ProducesWithMixedOutcomes, ProducesWithoutAcks,
    PipelinedBatchesOrdered, ListingsBehindProduces, ProducesBehindListings,
    SessionsOpened, SessionRecordsRead, SessionPartitionsAdded, SessionPartitionsForgotten,
    SessionPartitionsFailed, SessionPartitionsIdle, SessionEpochsRefused, SessionsNotFound,
}
