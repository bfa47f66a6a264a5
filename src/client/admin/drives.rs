//! A broker's data directories, and moves of replicas between them.

use crate::client::{Cluster, Result, check};
use crate::protocol::alter_replica_log_dirs::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
};
use crate::protocol::describe_log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResult};
use crate::protocol::{ErrorCode, Str};

/// One of a broker's data directories, and what it holds.
#[derive(Clone, Debug, Default)]
pub struct Drive {
    pub path: Str,
    pub is_online: bool,
    pub is_cordoned: bool,
    pub free_bytes: Option<u64>,
    pub replicas: Vec<Replica>,
    /// Those that are being copied to it, with the size that they have reached.
    pub arriving: Vec<Replica>,
}

/// A partition's copy on a drive, and its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub topic: Str,
    pub partition: i32,
    pub bytes: u64,
}

impl From<DescribeLogDirsResult> for Drive {
    fn from(described: DescribeLogDirsResult) -> Self {
        let mut drive = Self {
            path: described.log_dir,
            is_online: described.error_code.is_ok(),
            is_cordoned: described.is_cordoned,
            free_bytes: described.usable_bytes.try_into().ok(),
            ..Self::default()
        };
        for topic in described.topics {
            for found in topic.partitions {
                let list =
                    if found.is_future_key { &mut drive.arriving } else { &mut drive.replicas };
                let bytes = found.partition_size.try_into().unwrap_or(0);
                list.push(Replica {
                    topic: topic.name.clone(),
                    partition: found.partition_index,
                    bytes,
                });
            }
        }
        drive
    }
}

/// Lists a node's drives, and moves replicas between them.
pub struct DriveAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> DriveAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    pub fn list(&mut self, node: i32) -> Result<Vec<Drive>> {
        let reply = self
            .cluster
            .retry(|cluster| cluster.call(node, &DescribeLogDirsRequest { topics: None }))?;
        check(reply.error_code, None)?;
        Ok(reply.results.into_iter().map(Drive::from).collect())
    }

    /// Starts to move each replica to the directory beside it, and does not wait. If it `pins`
    /// them, the balancer leaves them there.
    pub fn transfer(&mut self, node: i32, moves: &[(Replica, Str)], pins: bool) -> Result<()> {
        let dirs = moves.iter().map(|(replica, path)| {
            let (name, partitions) = (replica.topic.clone(), vec![replica.partition]);
            AlterReplicaLogDir {
                path: path.clone(),
                topics: vec![AlterReplicaLogDirTopic { name, partitions }],
            }
        });
        let request = AlterReplicaLogDirsRequest { dirs: dirs.collect(), is_unpinned: !pins };
        let reply = self.cluster.retry(|cluster| cluster.call(node, &request))?;
        reply.results.iter().flat_map(|topic| &topic.partitions).try_for_each(|it| {
            let is_cordoned = it.error_code == ErrorCode::INVALID_REPLICA_ASSIGNMENT;
            check(
                it.error_code,
                is_cordoned.then_some("the directory is drained; undrain it first"),
            )
        })
    }
}
