//! What the commands that talk to a broker share: their flags, and how they start and end.

use std::time::Duration;

use anyhow::anyhow;

use super::credentials::Credentials;
use super::output::{Output, PipeClosed, escape};
use crate::client::Cluster;
use crate::config::{Address, Settings, parse_duration};
use crate::protocol::Str;

/// The flags that say how to reach a cluster.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Network {
    /// Brokers to try first, separated by commas [default: 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(alias = "bootstrap-server")]
    bootstrap: Vec<Address>,
    /// How long to wait for a reply, and to keep retrying
    #[arg(long, global = true, value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    credentials: Credentials,
}

impl Network {
    /// Connects and runs a command. A closed pipe is no failure: the reader has what it wanted.
    pub fn run(
        &self,
        command: impl FnOnce(Cluster, &mut Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut output = Output::new();
        let mut bootstrap = self.credentials.bootstrap(&self.bootstrap)?;
        bootstrap.extend(bootstrap.is_empty().then(|| Settings::default().listen));
        let connected = Cluster::connect(&bootstrap, &self.credentials.load()?, self.timeout)
            .map_err(Into::into);
        let outcome = connected.and_then(|cluster| command(cluster, &mut output));
        match outcome.and(output.flush()) {
            Err(error) if error.is::<PipeClosed>() => Ok(()),
            // A broker's message may quote anyone's text.
            outcome => outcome.map_err(|error| anyhow!(escape(format!("{error:#}")))),
        }
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    let timeout = parse_duration(text)?;
    range.contains(&timeout).then_some(timeout).ok_or("expected a time from 1ms to 24h".to_owned())
}

/// Refuses text that the wire would cut short, and so turn into another name or value.
pub fn parse_text(text: &str) -> Result<String, String> {
    match text.len() {
        1..=Str::MAX_WIRE_BYTES => Ok(text.to_owned()),
        _ => Err(format!("expected 1 to {} bytes", Str::MAX_WIRE_BYTES)),
    }
}
