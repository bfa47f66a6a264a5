//! What a run has reached.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::sync::Once;

use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

macro_rules! marks {
    ($($mark:ident),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Mark { $($mark),+ }
        pub const MARKS: &[Mark] = &[$(Mark::$mark),+];
    };
}

marks! {
    SeedsPassed, DiskOperations, PowerCuts, Kills, CleanStops, CrashesInRecovery, CoreCountChanges,
    DrivesFailed, RefusedAsFull, TornTails, UnpromisedTailsLost,
    BatchesAcknowledged, RetriesRecognised, FollowerAppends, JournalBatches, DirectBatches,
    SwitchesToDirect, SwitchesToJournal, Checkpoints, JournalFilesFreed, JournalWraps, SegmentsRolled,
    RecordsChecked, MemoryReads, JournalReads, SegmentReads, TimeLookups,
    Cuts, Restarts, StartsAdvanced, Expiries, CompactionPasses, KeyMapsFilled,
    ValuesCompacted, TombstonesCompacted, TopicsDeleted, ConfigsChanged, OffsetsCommitted,
    ProducersEvicted, ProducerSearches, FlipsFenced,
}

pub type Coverage = crate::seeds::Coverage<Mark>;

thread_local! {
    static COVERAGE: RefCell<Coverage> = RefCell::default();
    static DAMAGE: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn count(mark: Mark, count: u64) {
    COVERAGE.with_borrow_mut(|coverage| *coverage.entry(mark).or_default() += count);
}

pub fn reach(mark: Mark) {
    count(mark, 1);
}

/// Starts this thread's counts afresh, and listens to what the broker logs.
pub fn begin() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        let printer = std::env::var_os("SIMULATION_LOG")
            .map(|_| tracing_subscriber::fmt::layer().without_time().with_test_writer());
        let subscriber = tracing_subscriber::registry().with(Listener).with(printer);
        tracing::subscriber::set_global_default(subscriber).unwrap();
    });
    COVERAGE.take();
    DAMAGE.take();
}

pub fn end() -> Coverage {
    COVERAGE.take()
}

/// Until the bits that end a run are flipped, the broker must never say that a byte is damaged.
pub fn assert_no_damage_reported() {
    if let Some(report) = DAMAGE.take() {
        panic!("the broker found damage: {report}");
    }
}

struct Listener;

impl<S: tracing::Subscriber> Layer<S> for Listener {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if !event.metadata().target().starts_with("corelog") {
            return;
        }
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| write!(line, "{value:?} ").unwrap());
        let marks = [
            ("torn tail", Mark::TornTails),
            ("expired segments", Mark::Expiries),
            ("compacted", Mark::CompactionPasses),
        ];
        marks.iter().filter(|(words, _)| line.contains(words)).for_each(|(_, mark)| reach(*mark));
        if line.contains("is damaged") {
            DAMAGE.with_borrow_mut(|first| _ = first.get_or_insert(line));
        }
    }
}
