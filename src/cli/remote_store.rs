//! The flags that name an object store, for commands that read one themselves.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::config::Settings;
use crate::protocol::Uuid;
use crate::remote::survey::{Survey, survey};
use crate::remote::{self, Store};

/// How to reach a store. Keys are never arguments, which any process could read.
#[derive(clap::Args)]
#[command(next_help_heading = "Object store")]
pub struct StoreFlags {
    /// The address of a store other than AWS
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The bucket's region [default: $AWS_REGION, or us-east-1]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// A credentials file in AWS's form [default: AWS's variables]
    #[arg(long, value_name = "FILE")]
    credentials_file: Option<PathBuf>,
    /// Only what the cluster with this id has written
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    cluster: Option<Uuid>,
}

impl StoreFlags {
    pub fn cluster(&self) -> Option<Uuid> {
        self.cluster
    }

    /// Opens the store at `url`, and finds what it holds.
    pub fn survey(&self, url: &str) -> Result<(Arc<dyn Store>, Survey)> {
        let settings = Settings {
            remote_url: url.to_owned(),
            remote_endpoint: self.endpoint.clone().unwrap_or_default(),
            remote_region: self.region.clone().unwrap_or_default(),
            remote_credentials_file: self.credentials_file.clone(),
            ..Settings::default()
        };
        let store = remote::open(&settings)
            .map_err(|error| anyhow!(error))?
            .context("the store's URL is empty")?;
        let found = survey(&*store, self.cluster).context("cannot read the store")?;
        Ok((store, found))
    }
}
