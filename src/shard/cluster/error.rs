//! The reasons for which a node does not join its cluster, each with its remedy.

use crate::protocol::{Str, Uuid};

/// Why a node cannot take its place.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(
        "the data directories belong to cluster {own}, but the voters are cluster {theirs}: \
         correct --voters, or give empty data directories"
    )]
    Foreign { own: Uuid, theirs: Uuid },
    #[error("the voters belong to two clusters, {0} and {1}: correct --voters")]
    Divided(Uuid, Uuid),
    #[error(
        "the data directories belong to a node of a cluster, which cannot run alone: give \
         --voters as before"
    )]
    NotAlone,
    #[error(
        "the data directories hold a cluster whose only controller is this node: set \
         process.roles=broker,controller, and list it among the voters"
    )]
    OnlyVoter,
    #[error(
        "node {node_id} is running at {address}: give this broker a node id of its own, or stop that one"
    )]
    Duplicate { node_id: i32, address: Str },
    #[error("{address} is node {found}, not node {expected}: correct --voters or --node-id")]
    Misnamed { address: Str, found: i32, expected: i32 },
    #[error(
        "the other nodes are told {0}, and this one does not listen there: correct --voters or --peer-listen"
    )]
    Unreachable(Str),
    #[error(
        "the cluster asks for logins, and does not know this node's: copy join.token from the \
         data directory of one of them, and give it with --join-token-file"
    )]
    NoToken,
    #[error(
        "the join token is not this cluster's: copy join.token from the data directory of one of \
         its nodes"
    )]
    WrongToken,
    #[error(
        "node {node_id} makes clients log in, and this node would let them in without: set {setting} \
         as it is there, or set login.mismatch.enable=true while you turn logins on or off"
    )]
    NoLogins { node_id: i32, setting: String },
    #[error("{0}")]
    Refused(String),
}
