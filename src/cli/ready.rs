//! `corelog ready`: a health check for where there is no `curl`.

use anyhow::{Context, ensure};

use super::credentials::Credentials;
use super::output::escape;
use crate::client::http_get;
use crate::config::Address;

/// The arguments of `corelog ready`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The address that the broker was given with --metrics
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9644")]
    metrics: Address,
    /// Also require that the next node of the cluster can be stopped
    #[arg(long)]
    rolling: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(Arguments { metrics, rolling, credentials }: Arguments) -> anyhow::Result<()> {
    let path = if rolling { "/readyz/rolling" } else { "/readyz" };
    let reply =
        http_get(&metrics, credentials.tls_profile()?.as_ref(), path).with_context(|| {
            format!("cannot ask {metrics}; is the broker running, with --metrics at that address?")
        })?;
    let reasons = Vec::from_iter(reply.body().lines().take(20).map(escape)).join("; ");
    ensure!(reply.status().is_success(), "the broker is not ready: {reasons}");
    Ok(())
}
