//! Accepts connections on the first core, and gives each to the core that has fewest.

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::api::Client;
use super::gate::Gate;
use super::{Endpoint, connection};
use crate::io::{Acceptor, Pacer};
use crate::shard::Shard;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// How many connections each address has: one holder of its `Arc` for each.
#[derive(Default)]
pub(super) struct AddressCounts(Mutex<HashMap<IpAddr, Arc<()>>>);

impl AddressCounts {
    fn take(&self, address: IpAddr, limit: usize) -> Option<Arc<()>> {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if counts.len() == counts.capacity() {
            counts.retain(|_, places| Arc::strong_count(places) > 1);
            let room = counts.len();
            counts.reserve(room);
        }
        let places = counts.entry(address.to_canonical()).or_default();
        (Arc::strong_count(places) <= limit).then(|| places.clone())
    }
}

/// Serves the clients of one listener, for as long as the broker runs.
pub async fn serve(
    shard: Rc<Shard>,
    listener: impl Acceptor,
    gate: Arc<Gate>,
    endpoint: Arc<Endpoint>,
) {
    let (mut quiet_until, mut pacer) = (Duration::ZERO, Pacer::new(&*shard.runtime));
    let mut warn = |message: std::fmt::Arguments<'_>| {
        if shard.runtime.now() >= quiet_until {
            quiet_until = shard.runtime.now() + WARNING_INTERVAL;
            tracing::warn!("{message}");
        }
    };
    loop {
        pacer.breathe().await;
        let (accepted, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn(format_args!("cannot accept a connection: {error}"));
                shard.runtime.sleep(Duration::from_millis(20)).await;
                continue;
            }
        };
        let (counts, limit) = (
            endpoint.connections.iter().map(|count| count.load(Relaxed)),
            endpoint.max_connections,
        );
        if counts.clone().sum::<usize>() >= limit {
            warn(format_args!(
                "refusing connections past {limit}; raise max.connections and `ulimit -n`"
            ));
            continue;
        }
        let limit = shard.node.settings.max_connections_per_ip;
        let Some(place) = endpoint.addresses.take(peer.ip(), limit) else {
            warn(format_args!(
                "refusing connections from {} past max.connections.per.ip",
                peer.ip()
            ));
            continue;
        };
        let core = counts.enumerate().min_by_key(|(_, count)| *count).map_or(0, |(core, _)| core);
        endpoint.connections[core].fetch_add(1, Relaxed);
        let (endpoint, gate) = (endpoint.clone(), gate.clone());
        shard.tell(core, move |shard| {
            let owner = shard.clone();
            shard.spawn(async move {
                connection::serve(Client::new(owner, endpoint.clone(), gate, peer), accepted).await;
                endpoint.connections[core].fetch_sub(1, Relaxed);
                drop(place);
            });
        });
    }
}
