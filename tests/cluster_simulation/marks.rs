//! What a run has reached. Some of it is known only from what the brokers log.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::rc::Rc;
use std::sync::Once;

use corelog::io::Runtime;
use tracing::field::Field;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::seeds::Coverage;

macro_rules! marks {
    ($($mark:ident),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Mark { $($mark),+ }
        pub const MARKS: &[Mark] = &[$(Mark::$mark),+];
    };
}

marks! {
    ThreeNodeSeedsPassed, FiveNodeSeedsPassed,
    Kills, PowerCuts, TotalPowerCuts, CleanStops, Pauses, OneWayPartitions, Isolations, BadNetworks,
    WipedDisks, FailedDrives, FlippedBits,
    ControllerChanges, Fencings, Cuts, FreshStarts, DamagedReplicasCopied, Compactions,
    BatchesAcknowledged, RetriesRecognised, RecordsRead, OffsetsCommitted,
    Reassignments, Transfers, TopicsDeleted, StartsAdvanced, ReplicasCompared,
    TransactionsCommitted, CommitsRetried, CommitsRefused, TransactionsTimedOut, LateWritesRefused,
    LateRequestsRefused, CommittedRecordsRead, AbortedBatchesSkipped, UnstableOffsets,
    AbortIndexesRebuilt,
}

const LOGGED: [(&str, Mark); 8] = [
    ("transaction that has timed out", Mark::TransactionsTimedOut),
    ("index of aborted transactions", Mark::AbortIndexesRebuilt),
    ("is the controller", Mark::ControllerChanges),
    ("fencing node", Mark::Fencings),
    ("cutting records", Mark::Cuts),
    ("Restart(", Mark::FreshStarts),
    ("copying the damaged replica", Mark::DamagedReplicasCopied),
    ("compacted", Mark::Compactions),
];

thread_local! {
    static COVERAGE: RefCell<Coverage<Mark>> = RefCell::default();
    static CLOCK: Cell<Option<Rc<dyn Runtime>>> = const { Cell::new(None) };
}

pub fn count(mark: Mark, count: u64) {
    COVERAGE.with_borrow_mut(|coverage| *coverage.entry(mark).or_default() += count);
}

pub fn reach(mark: Mark) {
    count(mark, 1);
}

/// Starts this thread's counts afresh, and listens to what the brokers log.
pub fn begin(clock: Rc<dyn Runtime>) {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        let listener = Listener { prints: std::env::var_os("SIMULATION_LOG").is_some() };
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(listener))
            .unwrap();
    });
    COVERAGE.take();
    CLOCK.set(Some(clock));
}

pub fn end() -> Coverage<Mark> {
    COVERAGE.take()
}

struct Listener {
    prints: bool,
}

impl<S: tracing::Subscriber> Layer<S> for Listener {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| write!(line, "{value:?} ").unwrap());
        LOGGED.iter().filter(|(words, _)| line.contains(words)).for_each(|(_, mark)| reach(*mark));
        if let Some(clock) = CLOCK.take() {
            if self.prints {
                println!("{:9.4} {} {line}", clock.now().as_secs_f64(), event.metadata().level());
            }
            CLOCK.set(Some(clock));
        }
    }
}
