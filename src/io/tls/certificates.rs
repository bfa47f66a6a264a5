//! Turns PEM files into settings for sessions, and again when the files change.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};

use super::Session;
use crate::io::text;

const FILE_BYTES_MAX: u64 = 4 << 20;

/// The PEM files of one end of a connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// A certificate with its chain, and its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The authorities whose signatures the other end may show.
    pub authorities: Option<PathBuf>,
}

/// Whether a listener asks clients for certificates, and whether they must have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// What the files held at one moment.
#[derive(PartialEq)]
struct Contents {
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    authorities: Vec<CertificateDer<'static>>,
}

/// It has no post-quantum key exchange, but it builds in seconds with only a C compiler.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// An error never quotes a file, which may hold a key.
fn read<T: PemObject>(path: &Path, what: &str) -> io::Result<Vec<T>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read = std::fs::File::open(path)
        .and_then(|it| text::decode(it).take(FILE_BYTES_MAX).read_to_end(&mut bytes));
    read.map_err(|error| io::Error::other(format!("cannot read {name}: {error}")))?;
    let found = T::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|items| !items.is_empty()).ok_or_else(|| {
        io::Error::other(format!("{name} holds no {what} in PEM form; convert it with openssl"))
    })
}

impl Files {
    fn read(&self) -> io::Result<Contents> {
        let identity = self.identity.as_ref().map(|(certificate, key)| -> io::Result<_> {
            Ok((read(certificate, "certificate")?, read(key, "unencrypted private key")?.remove(0)))
        });
        let authorities = self.authorities.as_ref().map(|path| read(path, "certificate"));
        Ok(Contents {
            identity: identity.transpose()?,
            authorities: authorities.transpose()?.unwrap_or_default(),
        })
    }

    /// Whether both trust some same authority, in whichever files.
    pub fn shares_authority(&self, other: &Self) -> io::Result<bool> {
        let (own, others) = (self.read()?.authorities, other.read()?.authorities);
        Ok(own.iter().any(|it| others.contains(it)))
    }

    fn unfit(&self, error: rustls::Error) -> io::Error {
        let (certificate, key) = self.identity.clone().unwrap_or_default();
        let (certificate, key) = (certificate.display(), key.display());
        io::Error::other(format!(
            "{certificate} and {key} are not a certificate and its key: {error}"
        ))
    }

    fn roots(&self, contents: &Contents) -> io::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.authorities {
            Some(_) => contents.authorities.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let source = self.authorities.as_deref().unwrap_or("this system".as_ref()).display();
        match roots.is_empty() {
            true => Err(io::Error::other(format!("{source} has no certificate of an authority"))),
            false => Ok(roots),
        }
    }

    /// With no authorities of its own, it trusts the system's.
    pub fn connector(&self) -> io::Result<Connector> {
        self.connector_of(&self.read()?)
    }

    fn connector_of(&self, contents: &Contents) -> io::Result<Connector> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(self.roots(contents)?);
        let config = match &contents.identity {
            Some((chain, key)) => builder.with_client_auth_cert(chain.clone(), key.clone_key()),
            None => Ok(builder.with_no_client_auth()),
        };
        Ok(Connector(Arc::new(config.map_err(|error| self.unfit(error))?)))
    }

    fn load(&self, contents: Contents, client_auth: ClientAuth) -> io::Result<Loaded> {
        let verifier = || {
            Ok::<_, io::Error>(WebPkiClientVerifier::builder_with_provider(
                self.roots(&contents)?.into(),
                provider(),
            ))
        };
        let verifier = match client_auth {
            ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Requested => verifier()?.allow_unauthenticated().build(),
            ClientAuth::Required => verifier()?.build(),
        };
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier.map_err(io::Error::other)?);
        let (chain, key) =
            contents.identity.as_ref().ok_or(io::Error::other("TLS needs a certificate"))?;
        let mut server = builder
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(|it| self.unfit(it))?;
        // A resumed session would outlive the check of its certificate, and connections are long.
        server.send_tls13_tickets = 0;
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        let connector =
            self.authorities.as_ref().map(|_| self.connector_of(&contents)).transpose()?;
        Ok(Loaded { contents, server: Arc::new(server), connector })
    }
}

/// Starts sessions as the client.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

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
    contents: Contents,
    server: Arc<ServerConfig>,
    connector: Option<Connector>,
}

/// A listener's certificates, which every core uses.
pub struct Certificates {
    pub files: Files,
    client_auth: ClientAuth,
    loaded: Mutex<Loaded>,
}

impl Certificates {
    pub fn load(files: Files, client_auth: ClientAuth) -> io::Result<Arc<Self>> {
        let loaded = Mutex::new(files.load(files.read()?, client_auth)?);
        Ok(Arc::new(Self { files, client_auth, loaded }))
    }

    fn loaded(&self) -> MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the files again, and says whether they have changed. An error changes nothing. It blocks.
    pub fn reload(&self) -> io::Result<bool> {
        let contents = self.files.read()?;
        if contents == self.loaded().contents {
            return Ok(false);
        }
        let loaded = self.files.load(contents, self.client_auth)?;
        *self.loaded() = loaded;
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
