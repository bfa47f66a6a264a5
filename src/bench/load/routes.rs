//! Which broker leads each partition. One thread asks, so that no event loop blocks on metadata.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;

use super::wire::PRODUCE_VERSION_MAX;
use crate::client::{Cluster, Interrupt};
use crate::config::Address;
use crate::protocol::ApiKey;

const REFRESH_PAUSE: Duration = Duration::from_millis(20);

/// A broker, and the versions that the generator speaks to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: i32,
    pub advertised: Address,
    pub address: SocketAddr,
    pub produce_version: i16,
    pub fetch_version: i16,
}

/// Which broker leads each partition.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    /// A broker keeps its place here when the routes are refreshed.
    pub nodes: Vec<Node>,
    /// For each partition of each topic in turn, its leader's place in `nodes`.
    pub leaders: Vec<u16>,
}

impl Routes {
    pub fn find(cluster: &mut Cluster, topics: &[String], partitions: u32) -> anyhow::Result<Self> {
        Self::default().refreshed(cluster, topics, partitions)
    }

    fn refreshed(
        &self,
        cluster: &mut Cluster,
        topics: &[String],
        partitions: u32,
    ) -> anyhow::Result<Self> {
        let mut routes = Self { nodes: self.nodes.clone(), leaders: Vec::new() };
        let mut places = std::collections::HashMap::new();
        for id in cluster.bulk().leaders(topics, partitions)? {
            let place = match places.get(&id) {
                Some(&place) => place,
                None => routes.visit(cluster, id)?,
            };
            places.insert(id, place);
            routes.leaders.push(place);
        }
        Ok(routes)
    }

    /// Learns where a broker is and what it speaks, and gives its place.
    fn visit(&mut self, cluster: &mut Cluster, id: i32) -> anyhow::Result<u16> {
        let (stream, versions) = cluster.open(id)?.into_parts();
        let node = Node {
            id,
            advertised: cluster.brokers()[&id].clone(),
            address: stream.socket.peer_addr()?,
            produce_version: versions.get(ApiKey::Produce)?.min(PRODUCE_VERSION_MAX),
            fetch_version: versions.get(ApiKey::Fetch)?,
        };
        let place = self.nodes.iter().position(|known| known.id == id).unwrap_or_else(|| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        });
        self.nodes[place] = node;
        u16::try_from(place).context("the cluster has too many brokers")
    }
}

/// Gives the threads the latest routes, and refreshes them when one asks.
pub struct Router {
    routes: Mutex<Arc<Routes>>,
    is_stale: AtomicBool,
}

impl Router {
    pub fn new(routes: Routes) -> Self {
        Self { routes: Mutex::new(Arc::new(routes)), is_stale: AtomicBool::new(false) }
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn ask_for_refresh(&self) {
        self.is_stale.store(true, Ordering::Relaxed);
    }

    /// Refreshes on request until `stop`. After a failure the old routes stay, and their users
    /// either ask again or give up.
    pub fn serve(
        &self,
        mut cluster: Cluster,
        topics: &[String],
        partitions: u32,
        stop: &Interrupt,
    ) {
        cluster.set_interrupt(stop.clone());
        while stop.check().is_ok() {
            if self.is_stale.swap(false, Ordering::Relaxed)
                && let Ok(routes) = self.routes().refreshed(&mut cluster, topics, partitions)
            {
                *self.routes.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(routes);
            }
            std::thread::sleep(REFRESH_PAUSE);
        }
    }
}
