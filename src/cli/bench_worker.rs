//! `corelog bench worker`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bench_flags::Cpus;
use super::credentials::{Credentials, read_password};
use super::output::{Output, escape, warn};
use crate::bench::{Worker, split_cpus};
use crate::config::{Address, parse_cpus};

const TOKEN_VARIABLE: &str = "CORELOG_BENCH_TOKEN";

/// The arguments of `corelog bench worker`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Where to take orders; 0.0.0.0:9400 takes them from other machines
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9400")]
    listen: Address,
    /// A file whose first line is the token that a leader must have [default: $CORELOG_BENCH_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// CPUs for the generator, a thread on each [default: all]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus)]
    generator_cpus: Option<Cpus>,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let token = read_token(arguments.token_file.as_deref())?;
    let (_, cpus) = split_cpus(Some(Vec::new()), arguments.generator_cpus);
    let worker = Worker::bind(&arguments.listen, &token, cpus, arguments.credentials.load()?)?;
    let mut output = Output::new();
    output.line(format!("corelog bench worker is listening on {}", worker.address()?))?;
    output.flush()?;
    worker.serve(|failure| warn(&escape(failure)))
}

pub fn read_token(file: Option<&Path>) -> Result<String> {
    let Some(path) = file else {
        let found = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        return read_password(found.as_bytes()).ok().with_context(|| {
            format!("workers take orders only with a token: give any long secret in --token-file or {TOKEN_VARIABLE}")
        });
    };
    let read = File::open(path).map_err(Into::into).and_then(read_password);
    read.with_context(|| format!("cannot read a token from {}", escape(path.display().to_string())))
}
