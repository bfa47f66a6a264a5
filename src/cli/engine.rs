//! `corelog engine`, through which `perf/run` measures the very binary that it is given.

use std::io::{self, Write};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use crate::bench::MB;
use crate::bench::engine::Engine;

const CALL_ROUNDS: u64 = 2000;

/// The arguments of `corelog engine`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Where the temporary data goes; on tmpfs, the cores are the limit
    #[arg(long, value_name = "DIR", default_value = "/dev/shm")]
    data_dir: PathBuf,
    /// How many cores append
    #[arg(long, value_name = "N", default_value = "1")]
    cores: NonZeroUsize,
    /// How many batches each partition gets, after as many for a warm-up
    #[arg(long, value_name = "N", default_value = "8000")]
    rounds: NonZeroU64,
}

pub fn run(Arguments { data_dir, cores, rounds }: Arguments) -> anyhow::Result<()> {
    let (engine, rounds) = (Engine::start(&data_dir, cores.get())?, rounds.get());
    let call_us = |at_once| -> anyhow::Result<f64> {
        Ok(engine.call(CALL_ROUNDS, at_once)?.as_secs_f64() * 1e6 / (CALL_ROUNDS * at_once) as f64)
    };
    let (lone_call_us, busy_call_us) = (call_us(1)?, call_us(256)?);
    let idle_call_us = engine.call_idle(CALL_ROUNDS)?.as_secs_f64() * 1e6 / CALL_ROUNDS as f64;
    engine.append(rounds)?;
    let seconds = engine.append(rounds)?.as_secs_f64();
    let report = serde_json::json!({
        "mb_per_s": rounds as f64 * engine.round_bytes() as f64 / MB / seconds,
        "lone_call_us": lone_call_us,
        "idle_call_us": idle_call_us,
        "busy_call_us": busy_call_us,
    });
    Ok(writeln!(io::stdout(), "{report}")?)
}
