//! Admin calls, a type for each job. Each borrows a [`Cluster`] for its connections and retries.

mod acls;
mod broker_configs;
mod bulk;
mod drives;
mod groups;
mod health;
mod nodes;
mod offsets;
mod reassignments;
mod topics;
mod users;

pub use broker_configs::Cordon;
pub use bulk::TopicShape;
pub use drives::{Drive, Replica};
pub use groups::{GroupMember, GroupOffsets, GroupSummary};
pub use health::{Health, PartitionState};
pub use nodes::NodeInfo;
pub use offsets::{EARLIEST, Isolation, LATEST, Offsets, Position};
pub use reassignments::Move;

use super::Cluster;

impl Cluster {
    pub fn acls(&mut self) -> acls::AclAdmin<'_> {
        acls::AclAdmin::new(self)
    }

    pub fn broker_configs(&mut self) -> broker_configs::BrokerConfigAdmin<'_> {
        broker_configs::BrokerConfigAdmin::new(self)
    }

    pub fn bulk(&mut self) -> bulk::BulkAdmin<'_> {
        bulk::BulkAdmin::new(self)
    }

    pub fn drives(&mut self) -> drives::DriveAdmin<'_> {
        drives::DriveAdmin::new(self)
    }

    pub fn groups(&mut self) -> groups::GroupAdmin<'_> {
        groups::GroupAdmin::new(self)
    }

    pub fn nodes(&mut self) -> nodes::NodeAdmin<'_> {
        nodes::NodeAdmin::new(self)
    }

    pub fn offsets(&mut self) -> offsets::OffsetAdmin<'_> {
        offsets::OffsetAdmin::new(self)
    }

    pub fn reassignments(&mut self) -> reassignments::ReassignmentAdmin<'_> {
        reassignments::ReassignmentAdmin::new(self)
    }

    pub fn topics(&mut self) -> topics::TopicAdmin<'_> {
        topics::TopicAdmin::new(self)
    }

    pub fn users(&mut self) -> users::UserAdmin<'_> {
        users::UserAdmin::new(self)
    }
}
