//! One core of a broker: its partitions' stores and replicas, and its share of the coordinators.
//!
//! Cores share only a few flags and counters, and ask each other for work with [`Shard::call`].
//! Each module imports only from those below it:
//!
//! | Module | Main type | Job |
//! |---|---|---|
//! | `boot` | | starts and stops the cores |
//! | `front` | [`Shard`] | wires the parts together, and has an accessor for each |
//! | `cluster` | `BrokerLifecycle` | the first core's dealings with other nodes |
//! | `background` | | retention, compaction and the scrub |
//! | [`stats`] | `StatsCollector` | the figures for a scrape |
//! | `balance` | `Balancer` | measures load, moves replicas between cores, and keeps the controller's plan |
//! | `metadata` | `MetadataFollower` | applies each image to the parts below |
//! | `transfers` | `TransferManager` | moves replicas between drives |
//! | `tiering` | `TieringScheduler` | uploads to the object store, and deletes from it |
//! | `transactions` | [`TransactionHost`] | coordinators, verification and markers |
//! | `groups` | [`GroupHost`] | group coordinators |
//! | `coordinator` | `CoordinatorRuntime` | loads and drives either kind of coordinator |
//! | `subscription` | [`Subscriptions`] | the owner's half of a fetch |
//! | `partitions` | [`PartitionHost`] | leaders' logs, and the owner's half of a produce |
//! | `replica` | `ReplicaManager` | roles, replication links and in-sync sets |
//! | `remote` | `RemoteStorage` | calls to the object store, and reading what is there |
//! | `producer_ids` | [`ProducerIdManager`] | blocks of producer ids |
//! | `barrier` | [`MetadataBarrier`] | whether the node's metadata is current |
//! | `controller` | [`ControllerChannel`] | hosts the controller, and carries requests to it |
//! | `stores` | [`Stores`] | a store for each drive, and their recovery |
//! | `context` | [`CoreContext`] | clock, memory, settings, image, calls to other cores |
//!
//! A periodic job is added in `background.rs`. An API is added to the table in `server/api/mod.rs`,
//! and also to that in `controller/requests.rs` if the controller decides it.

#![deny(missing_docs)]

mod background;
mod balance;
mod barrier;
mod boot;
mod cluster;
mod context;
mod controller;
mod coordinator;
mod front;
mod groups;
mod metadata;
mod partitions;
mod producer_ids;
mod remote;
mod replica;
pub mod stats;
mod stores;
mod subscription;
mod tiering;
mod transactions;
mod transfers;

pub use barrier::Ticket;
pub use boot::{boot, boot_without_background_work, stop};
pub use cluster::rebuild_quorum;
pub use context::Node;
pub use controller::ControllerRequest;
pub use coordinator::CoordinatorAccess;
pub use front::Shard;
pub use partitions::{Acks, Append, LeaderLog, Locality, Outcomes};
pub use replica::check_epoch;
pub use subscription::{BySlot, FetchShare, Fetched, Isolation, Poll, SubscriptionId, Want};
#[cfg(feature = "unstable-internals")]
pub use {
    balance::CoreMover,
    barrier::MetadataBarrier,
    context::{CoreContext, Memory, Message, Owners, Storage},
    controller::ControllerChannel,
    groups::GroupHost,
    partitions::PartitionHost,
    producer_ids::ProducerIdManager,
    remote::{
        Catalog, RemoteClient, RemoteCommitter, RemoteCounters, RemoteReader, RemoteStorage,
        UploadLags,
    },
    stores::Stores,
    subscription::Subscriptions,
    transactions::{MarkerWriter, TransactionHost, TransactionalWriter},
};
