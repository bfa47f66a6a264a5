//! What corelog keeps on its drives.

pub mod identity;
pub mod metadata_log;
