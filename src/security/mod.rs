//! Who a client is and what it may do: passwords, ACLs and quotas. Nothing here does I/O.

pub mod acl;
mod decoy;
mod file_users;
mod login;
pub mod oauth;
mod principal;
pub mod quota;
pub mod scram;
#[cfg(test)]
mod tests;
mod users;

pub use acl::{Acl, Acls, Asker, Operation, Resource};
pub use file_users::FileUsers;
pub use login::{Login, Mechanism};
pub use principal::PrincipalRules;
pub use quota::{Quota, Quotas};
pub use users::{User, Users, fits_plain};

/// The principal of a client that has not said who it is.
pub const ANONYMOUS: &str = "User:ANONYMOUS";
/// The most ACLs, the most users and the most quotas. Every node keeps them all in memory.
pub const ENTRIES_MAX: usize = 100_000;
/// The longest name of a resource, a principal, a user or a client id that is stored.
pub const NAME_BYTES_MAX: usize = 1024;

/// The cluster's part of all this. A copy shares what a later change does not touch.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub acls: Acls,
    pub users: Users,
    pub quotas: Quotas,
}
