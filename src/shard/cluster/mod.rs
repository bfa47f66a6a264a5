//! The node's part in its cluster, which the first core plays: finding the others, registering,
//! deciding changes when it is the controller, and carrying them there when it is not.

mod discover;
mod door;
mod duties;
mod enrol;
mod forward;
mod publish;
mod questions;
mod rebuild;
pub(super) mod token;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Shard;
use crate::io::sync::{Budget, Notify};
use crate::io::system;
use crate::metadata::controller::{Context, Standing};
use crate::metadata::{Image, Record};
use crate::protocol::{ApiError, ErrorCode, Str, Uuid};
use crate::quorum::Quorum;
use crate::storage::metadata_log::MetadataLog;

pub(super) use door::Door;
pub use questions::Question;
pub use rebuild::rebuild_quorum;

/// How many clients' requests may be on their way to the controller. Each takes a descriptor.
const FORWARDED_MAX: usize = 16;
/// The same for those that do not wait for there to be a controller, and so not behind those that do.
const HURRIED_MAX: usize = 8;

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
        "the cluster makes its clients log in, so its nodes must too: copy join.token from the \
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

pub(super) struct Seat {
    quorum: Rc<Quorum>,
    door: Rc<Door>,
    /// Held from the moment that a decision sees the image until its records are committed.
    turn: Rc<Budget>,
    /// Held while an image is given to the cores.
    publishing: Rc<Budget>,
    /// The version that every core has.
    published: Cell<u64>,
    /// The topics that have logs being removed, each with how many images have dropped some.
    removals: RefCell<BTreeMap<Str, usize>>,
    progress: Notify,
    forwarded: Rc<Budget>,
    hurried: Rc<Budget>,
    /// The last registration of which the disks had every write at the start, or -1.
    last_epoch: i64,
    phase: Cell<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// It is handing its partitions over.
    Leaving,
    /// It decides nothing, and its cores get no more images.
    Closed,
}

impl Shard {
    /// Joins in keeping the metadata log, and has the cores follow it.
    pub(super) fn take_seat(self: &Rc<Self>, log: MetadataLog, door: Rc<Door>) {
        let published = Cell::new(log.state().image.version());
        let last_epoch = log.state().image.broker(self.node_id()).map(|it| it.epoch);
        let last_epoch =
            last_epoch.filter(|it| *it != log.state().ballot.doubted_epoch).unwrap_or(-1);
        let peers =
            self.dialer.get().map(|dialer| (dialer.clone(), self.settings().voters.clone()));
        self.seat.get_or_init(|| Seat {
            quorum: Quorum::start(self.runtime.clone(), log, self.node.incarnation, peers),
            door,
            turn: Budget::new(1),
            publishing: Budget::new(1),
            published,
            removals: RefCell::default(),
            progress: Notify::default(),
            forwarded: Budget::new(FORWARDED_MAX),
            hurried: Budget::new(HURRIED_MAX),
            last_epoch,
            phase: Cell::new(Phase::Serving),
        });
        self.spawn(self.clone().publish_images());
        if self.is_clustered() {
            self.spawn(self.clone().perform_duties());
        }
    }

    fn seat(&self) -> &Seat {
        self.seat.get().expect("the first core has its seat before any request is taken")
    }

    pub fn is_clustered(&self) -> bool {
        self.dialer.get().is_some()
    }

    /// Where another node listens for its peers.
    pub(super) fn peer_address(&self, node: i32) -> Option<Str> {
        let listed =
            self.node.settings.voter_address(node).map(|address| address.to_string().into());
        listed.or_else(|| Some(self.image().member(node)?.address.clone()))
    }

    /// The Raft term, which rises with each election. Only the first core knows it.
    pub fn metadata_term(&self) -> Option<u64> {
        Some(self.seat.get()?.quorum.ballot().term)
    }

    /// Runs a function of the controller's on this core's image, which may be out of date.
    pub fn with_context<T>(&self, decide: impl FnOnce(&Image, &Context<'_>) -> T) -> T {
        self.consider(&self.image(), &Standing::default(), decide)
    }

    fn consider<T>(
        &self,
        image: &Image,
        quorum: &Standing,
        decide: impl FnOnce(&Image, &Context<'_>) -> T,
    ) -> T {
        let context = Context {
            node_id: self.node_id(),
            failed_directories: &self.failed_directories(),
            quorum,
            settings: image.effective_settings().settings(),
            new_id: &|| self.new_id(),
            new_key: &new_key,
        };
        decide(image, &context)
    }

    fn failed_directories(&self) -> Vec<Uuid> {
        let drives = self.node.storage().drives.iter();
        drives.filter(|drive| drive.has_failed()).map(|drive| drive.id).collect()
    }

    /// Decides as the controller, and gives the answer and whether its records are committed. After
    /// an error alone nothing has been decided.
    async fn decide<T>(
        &self,
        decide: impl FnOnce(&Image, &Context<'_>) -> (Vec<Record>, T),
    ) -> Result<(T, Result<(), ApiError>), ApiError> {
        let Seat { quorum, turn, phase, .. } = self.seat();
        let _turn = turn.reserve(1).await;
        if phase.get() == Phase::Closed {
            return Err(ApiError::new(ErrorCode::NOT_CONTROLLER, "The broker is stopping."));
        }
        quorum.settle().await?;
        let (records, answer) = self.consider(&quorum.image(), &quorum.standing(), decide);
        match if records.is_empty() { Ok(()) } else { quorum.commit(&records).await } {
            Err(error) if error.code == ErrorCode::NOT_CONTROLLER => Err(error),
            committed => Ok((answer, committed)),
        }
    }
}

fn new_key() -> [u8; 32] {
    let half = || system::secret().expect("the broker has had random numbers as it started");
    [half(), half()].as_flattened()[..32].try_into().expect("two secrets have enough bytes")
}
