//! Turns stores of keys and certificates into settings for sessions, and again when they change.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};
use rustls::{SupportedProtocolVersion, version};

use super::trust::{self, Trust};
use super::{Session, Store};
use crate::io::Secret;

/// A certificate with its chain, and its private key. Both may be in one store.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub certificates: Store,
    pub key: Store,
    /// If it is empty, the store's own is tried.
    pub key_password: Secret,
}

/// The TLS of one end of a connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub identity: Option<Identity>,
    /// The certificates that the other end may show, or have been signed by. By default, the system's.
    pub authorities: Option<Store>,
    /// By Java's names. An empty list allows all that there are.
    pub protocols: Vec<String>,
    pub cipher_suites: Vec<String>,
    /// Whether a server's certificate may be for any host.
    pub skips_name_check: bool,
}

/// Whether a listener asks clients for certificates, and whether they must have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// What the stores held at one moment: the certificates, the key and the authorities.
type Snapshot = [Vec<u8>; 3];

impl Identity {
    fn load(
        &self,
        [certificates, key, _]: &Snapshot,
        provider: &CryptoProvider,
    ) -> io::Result<Arc<SingleCertAndKey>> {
        let failure = |message: String| io::Error::other(message);
        let mut contents = self.key.open(key, Some(&self.key_password))?;
        if self.certificates != self.key {
            contents.certificates = self.certificates.open(certificates, None)?.certificates;
        }
        let (certificates, key) = (&self.certificates, &self.key);
        let secret = contents.key.ok_or_else(|| {
            failure(format!("{key} holds no private key: give one in PEM, PKCS12 or JKS"))
        })?;
        let secret = provider.key_provider.load_private_key(secret).map_err(|_| {
            failure(format!("{key} has a key of another kind: make one of RSA with 2,048 to 4,096 bits, P-256, P-384 or Ed25519"))
        })?;
        let own = contents.certificates.first().and_then(|it| trust::parse(it).ok());
        let own = own.ok_or_else(|| {
            failure(format!("{certificates} holds no certificate: give one in PEM, PKCS12 or JKS"))
        })?;
        if secret.public_key().is_some_and(|it| *it != *own.public_key().raw) {
            return Err(failure(format!(
                "{certificates} and {key} are not a certificate and its key: give the pair that was made together, with that certificate first"
            )));
        }
        Ok(Arc::new(CertifiedKey::new(contents.certificates, secret).into()))
    }

    /// Call it once it has loaded.
    fn check_dates(&self, [bytes, ..]: &Snapshot) -> io::Result<()> {
        let key_password = (self.certificates == self.key).then_some(&self.key_password);
        let chain = self.certificates.open(bytes, key_password)?.certificates;
        let own = chain.first().and_then(|it| trust::parse(it).ok());
        own.filter(|it| !it.validity().is_valid()).map_or(Ok(()), |own| {
            let (from, to, store) =
                (own.validity().not_before, own.validity().not_after, &self.certificates);
            Err(io::Error::other(format!(
                "the certificate in {store} is valid only from {from} to {to}: renew it"
            )))
        })
    }
}

impl Profile {
    fn snapshot(&self) -> io::Result<Snapshot> {
        let read = |store: Option<&Store>| store.map_or(Ok(Vec::new()), Store::bytes);
        let (identity, authorities) = (self.identity.as_ref(), self.authorities.as_ref());
        Ok([
            read(identity.map(|it| &it.certificates))?,
            read(identity.map(|it| &it.key))?,
            read(authorities)?,
        ])
    }

    /// It has no post-quantum key exchange, but it builds in seconds with only a C compiler.
    #[allow(deprecated)]
    fn provider(&self) -> Arc<CryptoProvider> {
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites.retain(|suite| {
            let name = format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
            self.cipher_suites.is_empty() || self.cipher_suites.contains(&name)
        });
        Arc::new(provider)
    }

    fn versions(&self) -> Vec<&'static SupportedProtocolVersion> {
        let known = [("TLSv1.3", &version::TLS13), ("TLSv1.2", &version::TLS12)].into_iter();
        let is_on = |name| self.protocols.is_empty() || self.protocols.iter().any(|it| it == name);
        known.filter(|(name, _)| is_on(*name)).map(|(_, version)| version).collect()
    }

    fn trusted(&self, [.., bytes]: &Snapshot) -> io::Result<Vec<CertificateDer<'static>>> {
        let (source, found) = match &self.authorities {
            Some(store) => (store.to_string(), store.open(bytes, None)?.certificates),
            None => ("this system".to_owned(), rustls_native_certs::load_native_certs().certs),
        };
        match found.iter().any(|it| trust::parse(it).is_ok()) {
            true => Ok(found),
            false => Err(io::Error::other(format!(
                "{source} holds no certificate to trust: give the authority's, in PEM, PKCS12 or JKS"
            ))),
        }
    }

    /// Whether both trust some same authority, in whichever stores.
    pub fn shares_authority(&self, other: &Self) -> io::Result<bool> {
        if self.authorities.is_none() || other.authorities.is_none() {
            return Ok(false);
        }
        let (own, others) = (self.trusted(&self.snapshot()?)?, other.trusted(&other.snapshot()?)?);
        Ok(own.iter().any(|it| others.contains(it)))
    }

    pub fn connector(&self) -> io::Result<Connector> {
        self.connector_of(&self.snapshot()?)
    }

    fn connector_of(&self, snapshot: &Snapshot) -> io::Result<Connector> {
        let mut trust = Trust::new(self.trusted(snapshot)?, self.provider());
        trust.checks_name = !self.skips_name_check;
        let builder = ClientConfig::builder_with_provider(self.provider())
            .with_protocol_versions(&self.versions())
            .map_err(nothing_to_speak)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        Ok(Connector(Arc::new(match &self.identity {
            Some(own) => builder.with_client_cert_resolver(own.load(snapshot, &self.provider())?),
            None => builder.with_no_client_auth(),
        })))
    }

    fn server(
        &self,
        snapshot: &Snapshot,
        client_auth: ClientAuth,
    ) -> io::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(self.provider())
            .with_protocol_versions(&self.versions())
            .map_err(nothing_to_speak)?;
        let builder = if client_auth == ClientAuth::None {
            builder.with_no_client_auth()
        } else {
            let mut trust = Trust::new(self.trusted(snapshot)?, self.provider());
            trust.requires_certificate = client_auth == ClientAuth::Required;
            builder.with_client_cert_verifier(Arc::new(trust))
        };
        let own = self.identity.as_ref().ok_or(io::Error::other("TLS needs a certificate"))?;
        let mut server = builder.with_cert_resolver(own.load(snapshot, &self.provider())?);
        // A resumed session would outlive the check of its certificate, and connections are long.
        server.send_tls13_tickets = 0;
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(Arc::new(server))
    }
}

fn nothing_to_speak(_: rustls::Error) -> io::Error {
    io::Error::other(
        "ssl.enabled.protocols and ssl.cipher.suites leave nothing that corelog speaks: allow TLSv1.2 or TLSv1.3, with AES-GCM or ChaCha20",
    )
}

/// Starts sessions as the client.
#[derive(Clone, Debug)]
pub struct Connector(pub(super) Arc<ClientConfig>);

impl Connector {
    /// The server's certificate must name `host`.
    pub fn connect(&self, host: &str) -> io::Result<Box<Session>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Session::new(
            ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?.into(),
        ))
    }
}

struct Loaded {
    snapshot: Snapshot,
    server: Arc<ServerConfig>,
    connector: Option<Connector>,
}

/// A port's certificates, which every core uses.
pub struct Certificates {
    profile: Profile,
    client_auth: ClientAuth,
    loaded: Mutex<Loaded>,
}

impl Certificates {
    /// For a port that only accepts.
    pub fn load(profile: Profile, client_auth: ClientAuth) -> io::Result<Arc<Self>> {
        let snapshot = profile.snapshot()?;
        let loaded =
            Loaded { server: profile.server(&snapshot, client_auth)?, snapshot, connector: None };
        Ok(Arc::new(Self { profile, client_auth, loaded: loaded.into() }))
    }

    /// For links between nodes, which go both ways.
    pub fn load_for_peers(profile: Profile, client_auth: ClientAuth) -> io::Result<Arc<Self>> {
        let certificates = Self::load(profile, client_auth)?;
        certificates.loaded().connector = Some(certificates.profile.connector()?);
        Ok(certificates)
    }

    /// Fails if its own certificate is not valid now. It blocks.
    pub fn check_dates(&self) -> io::Result<()> {
        let snapshot = self.loaded().snapshot.clone();
        self.profile.identity.iter().try_for_each(|own| own.check_dates(&snapshot))
    }

    /// Where its own certificate is.
    pub fn source(&self) -> String {
        self.profile.identity.as_ref().map(|it| it.certificates.to_string()).unwrap_or_default()
    }

    fn loaded(&self) -> MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the files again, and says whether they have changed. An error changes nothing. It blocks.
    pub fn reload(&self) -> io::Result<bool> {
        let snapshot = self.profile.snapshot()?;
        if snapshot == self.loaded().snapshot {
            return Ok(false);
        }
        let dials = self.loaded().connector.is_some();
        let connector = dials.then(|| self.profile.connector_of(&snapshot)).transpose()?;
        let server = self.profile.server(&snapshot, self.client_auth)?;
        if snapshot[0] != self.loaded().snapshot[0] {
            self.profile.identity.iter().try_for_each(|own| own.check_dates(&snapshot))?;
        }
        *self.loaded() = Loaded { snapshot, server, connector };
        Ok(true)
    }

    pub fn accept(&self) -> io::Result<Box<Session>> {
        let server = self.loaded().server.clone();
        Ok(Session::new(ServerConnection::new(server).map_err(io::Error::other)?.into()))
    }

    /// For another node, which the same authorities have vouched for.
    pub fn connect(&self, host: &str) -> io::Result<Box<Session>> {
        let connector = self.loaded().connector.clone();
        connector.ok_or_else(|| io::Error::other("no authority is trusted"))?.connect(host)
    }
}
