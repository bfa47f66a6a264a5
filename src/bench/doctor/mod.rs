//! Whether a machine, a drive and an address are fit for a broker, and what the drive can do.

mod ceiling;
mod drive;
mod host;
mod network;
mod partitions;
mod tiers;

use std::path::PathBuf;

use serde::Serialize;

use crate::client::Security;
use crate::config::Address;

pub use ceiling::{Bounds, Ceilings, measure_ceilings};

/// How a check came out, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// It cannot be seen from here.
    Unknown,
    /// The broker works, but less well or less safely than it could.
    Warning,
    /// The broker will not start, or clients will not reach it or some of its records.
    Problem,
}

/// What one check has found, and what to do about it.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    fn new(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, detail: detail.into(), remedy: None }
    }

    fn unknown(check: &'static str, detail: &str) -> Self {
        Self { status: Status::Unknown, ..Self::new(check, detail) }
    }

    fn warn(self, remedy: &str) -> Self {
        Self { status: Status::Warning, remedy: Some(remedy.to_owned()), ..self }
    }

    fn warn_if(self, condition: bool, remedy: &str) -> Self {
        if condition { self.warn(remedy) } else { self }
    }

    fn problem(check: &'static str, detail: impl Into<String>, remedy: &str) -> Self {
        Self {
            status: Status::Problem,
            remedy: Some(remedy.to_owned()),
            ..Self::new(check, detail)
        }
    }
}

/// The checks and measurements of one data directory.
#[derive(Debug, Serialize)]
pub struct DriveReport {
    pub path: String,
    pub findings: Vec<Finding>,
    pub ceilings: Option<Ceilings>,
}

/// Everything that `corelog doctor` has found.
#[derive(Debug, Serialize)]
pub struct Report {
    pub machine: Vec<Finding>,
    pub drives: Vec<DriveReport>,
    pub network: Vec<Finding>,
    pub partitions: Vec<Finding>,
}

impl Report {
    pub fn count(&self, status: Status) -> usize {
        let drives = self.drives.iter().flat_map(|drive| &drive.findings);
        let all = self.machine.iter().chain(drives).chain(&self.network).chain(&self.partitions);
        all.filter(|finding| finding.status == status).count()
    }
}

/// The machine is examined only along with a directory, and without `bounds` no drive is measured.
pub fn examine(
    directories: &[PathBuf],
    bounds: Option<Bounds>,
    bootstrap: &[Address],
    security: &Security,
) -> Report {
    Report {
        machine: if directories.is_empty() { Vec::new() } else { host::examine() },
        drives: directories.iter().map(|directory| drive::examine(directory, bounds)).collect(),
        network: bootstrap.iter().flat_map(|it| network::examine(it, security)).collect(),
        partitions: partitions::examine(bootstrap, security),
    }
}
