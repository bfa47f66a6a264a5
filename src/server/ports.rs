//! The sockets that a broker listens on. They are bound before any data is touched.

use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use super::gate::{self, Gate};
use super::resources;
use crate::config::{Address, Settings};
use crate::io::tls::{Certificates, ClientAuth};
use crate::protocol::peer::Advertised;
use crate::shard::Shard;

/// A broker's bound sockets, and the addresses that it advertises for them.
pub struct Ports {
    /// The main listener is first.
    pub clients: Vec<(TcpListener, Arc<Gate>)>,
    pub advertised: Address,
    pub named: Vec<Advertised>,
    pub peers: Option<TcpListener>,
    pub peer_tls: Option<Arc<Certificates>>,
}

impl Ports {
    pub fn none(settings: &Settings) -> Self {
        let (clients, named, advertised) = (Vec::new(), Vec::new(), settings.listen.clone());
        Self { clients, advertised, named, peers: None, peer_tls: None }
    }

    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        let mut ports = Self::none(settings);
        for listener in settings.listeners()? {
            if let (Some((files, _)), Some(peers)) = (&listener.tls, settings.peer_tls()?) {
                anyhow::ensure!(
                    !files.shares_authority(&peers)?,
                    "{} shares an authority with peer.ssl.ca.file, so any client could pass for a node: give nodes an authority of their own",
                    listener.setting("ssl.ca.file")
                );
            }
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
        let peer_tls =
            settings.peer_tls()?.map(|files| Certificates::load(files, ClientAuth::Required));
        (ports.peers, ports.peer_tls) =
            (resources::listen_for_peers(settings)?, peer_tls.transpose()?);
        if let (Some(socket), None) = (&ports.peers, &ports.peer_tls) {
            let weakness = match settings.login_listeners().is_empty() {
                false => "carries records and secrets unencrypted",
                true => "takes anyone for a node of the cluster",
            };
            gate::warn_if_exposed(socket, &format!("{weakness}; set peer.ssl.certificate.file"));
        }
        Ok(ports)
    }

    /// Each listener's name, and the address that it is bound to.
    pub fn addresses(&self) -> std::io::Result<Vec<(String, SocketAddr)>> {
        self.clients
            .iter()
            .map(|(socket, gate)| Ok((gate.name.clone(), socket.local_addr()?)))
            .collect()
    }

    pub fn watch_certificates(&self, shard: &Rc<Shard>) {
        for certificates in
            self.clients.iter().flat_map(|(_, gate)| &gate.tls).chain(&self.peer_tls)
        {
            shard.spawn(gate::keep_fresh(shard.clone(), certificates.clone()));
        }
    }
}
