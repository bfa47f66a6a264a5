//! What the requests of one connection share, and what its principal may do.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::validation::Pace;
use crate::protocol::{Encoder, ErrorCode};
use crate::security::acl::{CLUSTER, WILDCARD};
use crate::security::{Asker, Operation, Resource};
use crate::server::denials::Denial;
use crate::server::gate::Gate;
use crate::server::sasl::LoginSession;
use crate::server::throttle::Throttle;
use crate::server::{Endpoint, fetch};
use crate::shard::Shard;

/// One connection's client: who it is, and the state that outlasts its requests.
pub struct Client {
    pub shard: Rc<Shard>,
    pub(in crate::server) endpoint: Arc<Endpoint>,
    pub gate: Arc<Gate>,
    pub peer: SocketAddr,
    pub encoder: RefCell<Encoder>,
    pub fetch_session: Cell<Option<Box<fetch::Session>>>,
    pub throttle: Throttle,
    pub pace: Pace,
    pub denial: Denial,
    pub session: LoginSession,
    principal: OnceCell<String>,
    /// What [`Client::may_write_to_some_topic`] last found, by the version of the metadata.
    may_write: Cell<Option<(u64, bool)>>,
}

impl Client {
    pub(in crate::server) fn new(
        shard: Rc<Shard>,
        endpoint: Arc<Endpoint>,
        gate: Arc<Gate>,
        peer: SocketAddr,
    ) -> Rc<Self> {
        let (encoder, fetch_session, throttle, pace, denial, session, principal, may_write) =
            Default::default();
        Rc::new(Self {
            shard,
            endpoint,
            gate,
            peer,
            encoder,
            fetch_session,
            throttle,
            pace,
            denial,
            session,
            principal,
            may_write,
        })
    }

    pub fn set_principal(&self, principal: String) {
        self.principal.get_or_init(|| principal);
    }

    /// Empty until the client has been admitted.
    pub fn principal(&self) -> &str {
        self.principal.get().map_or("", String::as_str)
    }

    /// Whether ACLs bind it.
    pub fn is_restricted(&self) -> bool {
        let settings = self.shard.settings();
        settings.acl_enable && !settings.super_users.iter().any(|it| it == self.principal())
    }

    fn asker(&self) -> Asker<'_> {
        Asker { principal: self.principal(), address: self.peer.ip().to_canonical() }
    }

    #[inline]
    pub fn may(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        !self.is_restricted() || self.is_allowed(operation, resource, name)
    }

    fn is_allowed(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        let verdict =
            self.shard.image().policy().acls.allows(self.asker(), operation, resource, name);
        let allowed = verdict.unwrap_or(self.shard.settings().allow_if_no_acl);
        if !allowed {
            self.denial.note(operation, resource, name);
        }
        allowed
    }

    pub fn may_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, Resource::Cluster, CLUSTER)
    }

    pub fn may_create(&self, topic: &str) -> bool {
        self.may(Operation::Create, Resource::Topic, topic)
            || self.may_on_cluster(Operation::Create)
    }

    /// It may have to look at every topic's ACLs, so the answer is kept.
    pub fn may_write_to_some_topic(&self) -> bool {
        let (image, operation, resource) = (self.shard.image(), Operation::Write, Resource::Topic);
        let known = self.may_write.get().filter(|(version, _)| *version == image.version());
        let may = known.map(|(_, may)| may).unwrap_or_else(|| {
            self.may(operation, resource, WILDCARD)
                || image.policy().acls.allows_some(self.asker(), operation, resource)
        });
        self.may_write.set(Some((image.version(), may)));
        may
    }

    /// Like [`Client::may`], with the code for a refusal.
    pub fn need(
        &self,
        operation: Operation,
        resource: Resource,
        name: &str,
    ) -> Result<(), ErrorCode> {
        self.may(operation, resource, name).then_some(()).ok_or(match resource {
            Resource::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Resource::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Resource::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Resource::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        })
    }

    /// What it may do to a resource, as a bit for each of Kafka's codes, if that is `wanted`.
    pub fn operations(&self, wanted: bool, resource: Resource, name: &str) -> i32 {
        let allowed =
            resource.operations().iter().filter(|it| wanted && self.may(**it, resource, name));
        let bits = allowed.map(|operation| 1 << *operation as i32).sum();
        if wanted { bits } else { i32::MIN }
    }

    pub fn cluster_operations(&self, wanted: bool) -> i32 {
        let is_hidden = wanted && !self.may_on_cluster(Operation::Describe);
        if is_hidden { 0 } else { self.operations(wanted, Resource::Cluster, CLUSTER) }
    }
}
