//! Counts what a run has reached. Some of it is known only from what the brokers log, which
//! `SIMULATION_LOG` also prints.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::rc::Rc;
use std::sync::Once;

use corelog::io::Runtime;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// How often each mark was reached, by its name.
pub type Coverage = BTreeMap<&'static str, u64>;

/// Words of the log, each with the mark that a line with them reaches.
type LoggedMarks = &'static [(&'static str, &'static str)];

/// Declares a workload's `Mark`, the list `MARKS` of their names, and `count` and `reach`.
macro_rules! marks {
    ($($mark:ident),+ $(,)?) => {
        #[derive(Clone, Copy)]
        pub enum Mark { $($mark),+ }

        pub const MARKS: &[&str] = &[$(stringify!($mark)),+];

        impl Mark {
            const fn name(self) -> &'static str {
                MARKS[self as usize]
            }
        }

        pub fn count(mark: Mark, count: u64) {
            $crate::harness::coverage::add(mark.name(), count);
        }

        pub fn reach(mark: Mark) {
            count(mark, 1);
        }
    };
}
pub(crate) use marks;

/// The run on this thread.
#[derive(Default)]
struct Run {
    coverage: Coverage,
    logged: LoggedMarks,
    damage_report: Option<String>,
    clock: Option<Rc<dyn Runtime>>,
}

thread_local! {
    static RUN: RefCell<Run> = RefCell::default();
}

pub fn add(mark: &'static str, count: u64) {
    RUN.with_borrow_mut(|run| *run.coverage.entry(mark).or_default() += count);
}

/// Starts this thread's counts afresh, and listens to what the brokers log.
pub fn begin(clock: Rc<dyn Runtime>, logged: LoggedMarks) {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        let printer = std::env::var_os("SIMULATION_LOG").map(|_| Printer);
        let subscriber = tracing_subscriber::registry().with(LogCounter).with(printer);
        tracing::subscriber::set_global_default(subscriber).unwrap();
    });
    RUN.replace(Run { logged, clock: Some(clock), ..Run::default() });
}

pub fn end() -> Coverage {
    RUN.with_borrow_mut(|run| std::mem::take(&mut run.coverage))
}

/// The first line since the last call in which a broker has said that something is damaged.
pub fn take_damage_report() -> Option<String> {
    RUN.with_borrow_mut(|run| run.damage_report.take())
}

struct LogCounter;

impl<S: tracing::Subscriber> Layer<S> for LogCounter {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if !event.metadata().target().starts_with("corelog") {
            return;
        }
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| write!(line, "{value:?} ").unwrap());
        let logged = RUN.with_borrow(|run| run.logged);
        logged.iter().filter(|(words, _)| line.contains(words)).for_each(|(_, mark)| add(mark, 1));
        if line.contains("is damaged") {
            RUN.with_borrow_mut(|run| _ = run.damage_report.get_or_insert(line));
        }
    }
}

/// Prints the log with the virtual time.
struct Printer;

impl<S: tracing::Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let now = RUN.with_borrow(|run| run.clock.as_ref().map(|it| it.now())).unwrap_or_default();
        let mut line = format!("{:11.6} {}", now.as_secs_f64(), event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => write!(line, " {value:?}").unwrap(),
            name => write!(line, " {name}={value:?}").unwrap(),
        });
        println!("{line}");
    }
}
