//! What the tests share: a handle on the binary, a raw client, and builders of requests and batches.

pub mod batch;
mod client;
mod process;
mod topic;
pub mod trial;

use std::time::{Duration, Instant};

pub use client::{Client, frame};
pub use process::{Broker, Launch, Totals, scratch_directory};
pub use topic::{EARLIEST, LATEST, Topic, creation, metadata_request, topic_name};

/// How long anything may take before a test calls it stuck. It is no speed target.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A generator seeded from `CORELOG_TEST_SEED`, or at random. A failed test shows the seed.
pub fn seeded_random() -> fastrand::Rng {
    let seed = match std::env::var("CORELOG_TEST_SEED") {
        Ok(seed) => seed.parse().expect("CORELOG_TEST_SEED must be a number"),
        Err(_) => fastrand::u64(..),
    };
    println!("CORELOG_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Asserts that an error code from the wire is the named one.
macro_rules! assert_error {
    ($code:expr, $name:ident $(, $($context:tt)+)?) => {
        assert_eq!(
            kafka_protocol::ResponseError::try_from_code($code),
            Some(kafka_protocol::ResponseError::$name)
            $(, $($context)+)?
        )
    };
}
pub(crate) use assert_error;
