//! The sockets that a broker listens on. They are bound before any data is touched.

use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use super::gate::{self, Gate};
use super::{Endpoint, listener, resources};
use crate::config::{Address, Listener, Settings};
use crate::io::net;
use crate::io::shared_port::ClientSide;
use crate::io::tcp::{PeerSocket, PeerTls};
use crate::io::tls::{Certificates, ClientAuth};
use crate::protocol::peer::Advertised;
use crate::shard::Shard;

/// A broker's bound sockets, and the addresses that it advertises for them.
pub struct Ports {
    /// The main listener is first.
    pub clients: Vec<(TcpListener, Arc<Gate>)>,
    pub advertised: Address,
    pub named: Vec<Advertised>,
    pub peers: Option<PeerSocket>,
    pub peer_tls: Option<PeerTls>,
    pub metrics_tls: Option<Arc<Certificates>>,
    /// Where the main listener's clients come from, if other nodes share its port.
    shared: Option<ClientSide>,
}

impl Ports {
    pub fn none(settings: &Settings) -> Self {
        let (clients, named, advertised) = (Vec::new(), Vec::new(), settings.listen.clone());
        Self {
            clients,
            advertised,
            named,
            peers: None,
            peer_tls: None,
            metrics_tls: None,
            shared: None,
        }
    }

    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        let mut ports = Self::none(settings);
        for listener in settings.listeners()? {
            let (socket, advertised) = resources::listen(&listener)?;
            let gate = Gate::new(&listener, &socket)?;
            ports.clients.push((socket, gate));
            match (&*listener.name, advertised) {
                ("", advertised) => ports.advertised = advertised,
                (name, Address { host, port }) => {
                    ports.named.push(Advertised {
                        name: name.into(),
                        host: host.into(),
                        port: port.into(),
                    });
                }
            }
        }
        let load = |(profile, client_auth)| Certificates::load_for_peers(profile, client_auth);
        let (certificates, is_required) =
            (settings.peer_tls()?.map(load).transpose()?, settings.peer_tls_required);
        ports.peer_tls = certificates.map(|certificates| PeerTls { certificates, is_required });
        let load = |profile| Certificates::load(profile, ClientAuth::None);
        ports.metrics_tls = settings.metrics_profile()?.map(load).transpose()?;
        ports.shared = settings.kraft.shares_port.then(ClientSide::default);
        let listener = match ports.shared {
            Some(_) => Some(ports.clients[0].0.try_clone()?),
            None => resources::listen_for_peers(settings)?,
        };
        ports.peers =
            listener.map(|listener| PeerSocket { listener, clients: ports.shared.clone() });
        let is_open = ports.peer_tls.as_ref().is_none_or(|tls| !tls.is_required);
        if let Some(PeerSocket { listener: socket, .. }) = ports.peers.as_ref().filter(|_| is_open)
        {
            let remedy = if ports.peer_tls.is_some() { "required" } else { "certificate.file" };
            let weakness = match settings.login_listeners().is_empty() {
                false => "carries records and secrets unencrypted",
                true => "takes anyone for a node of the cluster",
            };
            gate::warn_if_exposed(socket, &format!("{weakness}; set peer.ssl.{remedy}"));
        }
        Ok(ports)
    }

    /// Each listener's name, and the address that it is bound to. A node that has none for clients
    /// gives the one for other nodes.
    pub fn addresses(&self) -> std::io::Result<Vec<(String, SocketAddr)>> {
        let clients = self.clients.iter().map(|(socket, gate)| (gate.name.clone(), socket));
        let peers = self
            .peers
            .iter()
            .filter(|_| self.clients.is_empty())
            .map(|it| (String::new(), &it.listener));
        clients.chain(peers).map(|(name, socket)| Ok((name, socket.local_addr()?))).collect()
    }

    pub fn watch_certificates(&self, shard: &Rc<Shard>) {
        let of_clients = self.clients.iter().flat_map(|(_, gate)| &gate.tls);
        let of_peers = self.peer_tls.iter().map(|tls| &tls.certificates);
        for certificates in of_clients.chain(of_peers).chain(&self.metrics_tls) {
            if let Err(error) = certificates.check_dates() {
                tracing::warn!("{error}");
            }
            shard.spawn(gate::keep_fresh(shard.clone(), certificates.clone()));
        }
    }

    /// Begins to accept clients. Call it on the first core.
    pub fn serve(mut self, shard: &Rc<Shard>, endpoint: &Arc<Endpoint>) -> std::io::Result<()> {
        for (socket, gate) in self.clients {
            let (owner, endpoint) = (shard.clone(), endpoint.clone());
            match self.shared.take() {
                Some(clients) => {
                    clients.open()?;
                    shard.spawn(listener::serve(owner, clients, gate, endpoint));
                }
                None => {
                    shard.spawn(listener::serve(owner, net::Listener::new(socket), gate, endpoint))
                }
            }
        }
        Ok(())
    }
}

/// A certificate of `peer.ssl.ca.file` makes its holder a node, so no client may have one.
pub fn check_authorities(listener: &Listener, settings: &Settings) -> anyhow::Result<()> {
    let asked = listener.tls.as_ref().filter(|(_, client_auth)| *client_auth != ClientAuth::None);
    let peers =
        settings.peer_tls().ok().flatten().filter(|_| settings.peer_certificate_file.is_some());
    if let Some(((clients, _), (peers, _))) = asked.zip(peers) {
        anyhow::ensure!(
            !clients.shares_authority(&peers)?,
            "{} shares an authority with peer.ssl.ca.file, so any client could pass for a node: give nodes an authority of their own",
            listener.setting("ssl.ca.file")
        );
    }
    Ok(())
}
