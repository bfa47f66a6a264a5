//! A view of a cluster: its brokers, leaders and coordinators, a connection to each broker in use,
//! and retries that refresh the view.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::TICK;
use super::{ClientError, Connection, Interrupt, Result, Security, Topic, check};
use crate::config::Address;
use crate::protocol::find_coordinator::FindCoordinatorRequest;
use crate::protocol::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse};
use crate::protocol::{ApiKey, ErrorCode, Request, Str};

const BACKOFF_MIN: Duration = Duration::from_millis(20);
const BACKOFF_MAX: Duration = Duration::from_millis(500);

/// Sends each request to the broker that should have it, and retries as the cluster changes.
pub struct Cluster {
    bootstrap: Vec<Address>,
    security: Security,
    timeout: Duration,
    interrupt: Interrupt,
    id: Option<Str>,
    controller: i32,
    brokers: BTreeMap<i32, Address>,
    /// The connection for questions that any broker can answer.
    seed: Option<Connection>,
    connections: HashMap<i32, Connection>,
    has_reached_a_node: bool,
    topics: HashMap<Str, Arc<Topic>>,
    coordinators: HashMap<String, i32>,
}

impl Cluster {
    /// Connects to the first address that answers, trying each once. `timeout` bounds each later
    /// request, and the time for which an operation is retried.
    pub fn connect(bootstrap: &[Address], security: &Security, timeout: Duration) -> Result<Self> {
        let mut cluster = Self::unconnected(bootstrap.to_vec(), security.clone(), timeout);
        let mut failures = Vec::new();
        for address in bootstrap {
            match cluster.dial(address) {
                Ok(connection) => {
                    cluster.seed = Some(connection);
                    return cluster.first_metadata(address).map(|()| cluster);
                }
                Err(error @ (ClientError::Login { .. } | ClientError::Tls { .. })) => {
                    return Err(error);
                }
                Err(error) => failures.push(error.to_string()),
            }
        }
        Err(ClientError::Bootstrap(failures.join("; ")))
    }

    /// A broker that hangs up twice between the handshake and the first answer is not restarting.
    fn first_metadata(&mut self, address: &Address) -> Result<()> {
        let mut hang_ups = 0;
        self.retry(|cluster| match cluster.metadata(Some(&[]), false) {
            Err(error @ ClientError::Exchange { api: ApiKey::Metadata, .. })
                if error.is_hang_up() =>
            {
                hang_ups += usize::from(cluster.security.login.is_none());
                Err(if hang_ups < 2 { error } else { ClientError::LoginWanted(address.clone()) })
            }
            outcome => outcome.map(drop),
        })
    }

    fn dial(&self, address: &Address) -> Result<Connection> {
        Connection::open(address, &self.security, self.timeout, self.interrupt.clone())
    }

    fn unconnected(bootstrap: Vec<Address>, security: Security, timeout: Duration) -> Self {
        Self {
            bootstrap,
            security,
            timeout,
            interrupt: Interrupt::default(),
            id: None,
            controller: -1,
            brokers: BTreeMap::new(),
            seed: None,
            connections: HashMap::new(),
            has_reached_a_node: false,
            topics: HashMap::new(),
            coordinators: HashMap::new(),
        }
    }

    /// The same view with connections of its own, for another thread.
    pub(super) fn fork(&self) -> Self {
        Self {
            id: self.id.clone(),
            brokers: self.brokers.clone(),
            has_reached_a_node: self.has_reached_a_node,
            coordinators: self.coordinators.clone(),
            ..Self::unconnected(self.bootstrap.clone(), self.security.clone(), self.timeout)
        }
    }

    pub fn set_interrupt(&mut self, interrupt: Interrupt) {
        for connection in self.connections.values_mut().chain(&mut self.seed) {
            connection.interrupt = interrupt.clone();
        }
        self.interrupt = interrupt;
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }

    /// The time that a broker is given for its part, short enough that its verdict arrives.
    pub(super) fn broker_timeout_ms(&self) -> i32 {
        (self.timeout.as_millis() * 9 / 10).try_into().unwrap_or(i32::MAX)
    }

    /// The cluster's id, if its brokers tell it.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The advertised address of each broker, by node id, as of the last metadata.
    pub fn brokers(&self) -> &BTreeMap<i32, Address> {
        &self.brokers
    }

    /// Repeats `attempt` with a fresh view while it fails in a way that may pass.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.timeout;
        let mut backoff = BACKOFF_MIN;
        loop {
            let error = match attempt(self) {
                Err(error) if error.is_retriable() => error,
                outcome => return outcome,
            };
            self.topics.clear();
            self.coordinators.clear();
            // A first try may have used all the time on a parked request or a dead connection.
            if backoff > BACKOFF_MIN && Instant::now() + backoff >= deadline {
                return Err(ClientError::GaveUp { timeout: self.timeout, last: Box::new(error) });
            }
            self.pause(backoff)?;
            backoff = (backoff * 2).min(BACKOFF_MAX);
        }
    }

    pub(super) fn pause(&self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.interrupt.check()?;
            std::thread::sleep(left.min(TICK));
        }
        Ok(())
    }

    /// A topic as it is now.
    pub fn topic(&mut self, name: &str) -> Result<Arc<Topic>> {
        self.topics.remove(name);
        self.retry(|cluster| cluster.cached_topic(name))
    }

    pub(super) fn cached_topic(&mut self, name: &str) -> Result<Arc<Topic>> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic.clone());
        }
        let found = self.metadata(Some(&[name]), false)?.topics.pop();
        let topic = Topic::from_metadata(found.ok_or(ClientError::Incomplete(ApiKey::Metadata))?)?;
        Ok(self.topics.entry(name.into()).or_insert(Arc::new(topic)).clone())
    }

    /// Asks about the topics named, or about all, and takes note of the brokers.
    pub(super) fn metadata(
        &mut self,
        names: Option<&[&str]>,
        allow_auto_topic_creation: bool,
    ) -> Result<MetadataResponse> {
        let named =
            |&name: &&str| MetadataRequestTopic { name: Some(name.into()), ..Default::default() };
        let topics = names.map(|names| names.iter().map(named).collect());
        let request = MetadataRequest { topics, allow_auto_topic_creation, ..Default::default() };
        let reply = self.call_any(&request)?;
        check(reply.error_code, None)?;
        let brokers = reply.brokers.iter();
        self.brokers = brokers.map(|it| (it.node_id, address(&it.host, it.port))).collect();
        self.controller = reply.controller_id;
        self.id = reply.cluster_id.clone();
        Ok(reply)
    }

    /// A new connection to a broker at its advertised address.
    pub fn open(&mut self, node: i32) -> Result<Connection> {
        let Some(address) = self.brokers.get(&node).cloned() else {
            let message = format!("broker {node} is not running");
            return Err(ClientError::Refused { code: ErrorCode::LEADER_NOT_AVAILABLE, message });
        };
        let identified = self.dial(&address).and_then(|mut connection| {
            let id = connection.call(&MetadataRequest::default(), self.timeout)?.cluster_id;
            Ok((connection, id))
        });
        let cause = match identified {
            Ok((connection, id)) if id == self.id => {
                self.has_reached_a_node = true;
                return Ok(connection);
            }
            // A remote broker that advertises localhost would send our writes to a local one.
            Ok(_) => "another cluster answers there".to_owned(),
            Err(ClientError::Interrupted) => return Err(ClientError::Interrupted),
            Err(ClientError::Connect { cause, .. }) => cause.to_string(),
            Err(error) => error.to_string(),
        };
        // A lone broker that has just answered at another address is not down.
        let may_recover = self.has_reached_a_node || self.brokers.len() > 1;
        Err(ClientError::Advertised { node, address, cause, may_recover })
    }

    /// A new connection to the broker that coordinates a group now.
    pub fn open_coordinator(&mut self, group: &str) -> Result<Connection> {
        self.coordinators.remove(group);
        let node = self.coordinator(group)?;
        self.open(node)
    }

    /// One try of a request to one broker.
    pub fn call<R: Request>(&mut self, node: i32, request: &R) -> Result<R::Response> {
        self.call_parked(node, request, Duration::ZERO)
    }

    /// As `call`, for a request that the broker may hold for `wait`.
    pub(super) fn call_parked<R: Request>(
        &mut self,
        node: i32,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response> {
        let mut connection = self.connections.remove(&node).map_or_else(|| self.open(node), Ok)?;
        let reply = connection.call(request, self.timeout + wait)?;
        self.connections.insert(node, connection);
        Ok(reply)
    }

    pub(super) fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let mut connection = self.seed.take().map_or_else(|| self.open_any(), Ok)?;
        let reply = connection.call(request, self.timeout)?;
        self.seed = Some(connection);
        Ok(reply)
    }

    fn open_any(&mut self) -> Result<Connection> {
        // Rotating keeps a broker that has hung from being first every time.
        self.bootstrap.rotate_left(1);
        let mut opened = self.dial(&self.bootstrap[0]);
        if opened.is_err()
            && let Some(&node) = fastrand::choice(self.brokers.keys())
        {
            opened = self.open(node).or(opened);
        }
        opened
    }

    pub(super) fn call_controller<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.metadata(Some(&[]), false)?;
        self.call(self.controller, request)
    }

    pub(super) fn call_coordinator<R: Request>(
        &mut self,
        group: &str,
        request: &R,
    ) -> Result<R::Response> {
        let node = self.coordinator(group)?;
        self.call(node, request)
    }

    pub(super) fn coordinator(&mut self, group: &str) -> Result<i32> {
        if let Some(&node) = self.coordinators.get(group) {
            return Ok(node);
        }
        let request = FindCoordinatorRequest { key: group.into(), ..Default::default() };
        let reply = self.call_any(&request)?;
        check(reply.error_code, reply.error_message.as_deref())?;
        self.brokers.insert(reply.node_id, address(&reply.host, reply.port));
        self.coordinators.insert(group.to_owned(), reply.node_id);
        Ok(reply.node_id)
    }
}

/// A port out of range becomes 0, which fails at connection with the address in the message.
pub(super) fn address(host: &str, port: i32) -> Address {
    Address { host: host.to_owned(), port: port.try_into().unwrap_or(0) }
}
