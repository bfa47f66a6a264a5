//! Makes a stopped node the only voter, after a majority has been lost for good.

use std::path::PathBuf;
use std::rc::Rc;

use crate::config::Settings;
use crate::io::{Disk, Runtime};
use crate::metadata::controller::{self, Context, Standing};
use crate::protocol::Uuid;
use crate::quorum::log::{MetadataLog, MetadataLogError};
use crate::shard::controller::new_key;
use crate::storage::identity::{self, IdentityError};

/// Puts the log past any that another node has, so that each takes a snapshot of this one.
const ENTRIES_SKIPPED: u64 = 1_000_000;

/// Why the quorum could not be rebuilt.
#[derive(Debug, thiserror::Error)]
pub enum RebuildError {
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Metadata(#[from] MetadataLogError),
    #[error("{0} is not a corelog data directory: give the one that --data-dir names")]
    NotDataDirectory(PathBuf),
    #[error("{0}")]
    Refused(String),
}

/// The directories must be one node's, and locked. It gives that node's id, and the change is
/// durable on return.
pub async fn rebuild_quorum(
    runtime: &dyn Runtime,
    drives: &[(Rc<dyn Disk>, PathBuf)],
    lost: &[i32],
) -> Result<i32, RebuildError> {
    let identity = identity::find(drives).await?.map_err(RebuildError::NotDataDirectory)?;
    let (mut log, _) = MetadataLog::open(drives, &identity, runtime.random()).await?;
    let context = Context {
        node_id: identity.node_id,
        failed_directories: &[],
        quorum: &Standing::default(),
        plan: &Default::default(),
        settings: &Settings::default(),
        new_id: &|| Uuid::from_random(runtime.random(), runtime.random()),
        new_key: &new_key,
    };
    let image = controller::rebuild_quorum(&log.with_every_entry()?, &context, lost);
    log.restart(image.map_err(RebuildError::Refused)?, ENTRIES_SKIPPED).await?;
    Ok(identity.node_id)
}
