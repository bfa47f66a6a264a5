//! Whose certificates are believed.
//!
//! webpki judges all that it can. It has no place for three kinds that Java takes and Kafka's guides
//! make: one of version 1, one that is itself in the trust store, and a server's that has its name
//! only in the subject. Those get the same checks here, of signatures, dates, uses and names. A chain
//! with a constraint that is not checked here is refused.

use std::sync::Arc;

use rustls::CertificateError as Fault;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate, X509Version};

/// As in webpki.
const INTERMEDIATES_MAX: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Server,
    Client,
}

/// The verifier of both servers and clients, for one trust store.
#[derive(Debug)]
pub(super) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    /// Those of them that may sign others.
    roots: Arc<RootCertStore>,
    /// `None` if there is no such root.
    clients: Option<Arc<dyn ClientCertVerifier>>,
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    pub checks_name: bool,
    pub requires_certificate: bool,
}

pub(super) fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(Fault::BadEncoding.into()),
    }
}

fn is_version_1(certificate: &X509Certificate<'_>) -> bool {
    certificate.version() == X509Version::V1
}

/// A client whose own certificate is in the store must not be able to sign for other names.
fn may_sign(anchor: &X509Certificate<'_>) -> bool {
    anchor.is_ca() || (is_version_1(anchor) && anchor.subject() == anchor.issuer())
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>, provider: Arc<CryptoProvider>) -> Self {
        let mut roots = RootCertStore::empty();
        let signers = certificates.iter().filter(|it| parse(it).is_ok_and(|it| may_sign(&it)));
        roots.add_parsable_certificates(signers.cloned());
        let (roots, algorithms) = (Arc::new(roots), provider.signature_verification_algorithms);
        let subjects = certificates.iter().filter_map(|it| parse(it).ok());
        Self {
            subjects: subjects.map(|it| it.subject().as_raw().to_vec().into()).collect(),
            clients: WebPkiClientVerifier::builder_with_provider(roots.clone(), provider)
                .build()
                .ok(),
            checks_name: true,
            requires_certificate: true,
            certificates,
            roots,
            algorithms,
        }
    }

    fn holds(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|it| it == certificate)
    }

    /// Follows the issuers up to the trust store. Each step takes the first that has the name.
    fn check_chain(
        &self,
        end: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<(), Error> {
        let mut current = parse(end)?;
        check_fitness(&current, purpose, now)?;
        if self.holds(end) {
            return Ok(());
        } else if current.is_ca() {
            return Err(Fault::InvalidPurpose.into());
        }
        for depth in 0..=INTERMEDIATES_MAX {
            if self.algorithms_of(&current).next().is_none() {
                let cause = "a certificate is signed in a way that is too weak, such as with SHA-1";
                return Err(Error::General(format!("{cause}: have it signed with SHA-256")));
            }
            let is_issuer =
                |it: &X509Certificate<'_>| it.subject().as_raw() == current.issuer().as_raw();
            let mut anchors = self.certificates.iter().filter_map(|it| parse(it).ok());
            let is_free = |it: &X509Certificate<'_>| matches!(it.name_constraints(), Ok(None));
            if anchors.any(|it| {
                is_issuer(&it) && may_sign(&it) && is_free(&it) && self.has_signed(&it, &current)
            }) {
                return Ok(());
            }
            let mut offered = intermediates.iter().filter_map(|it| parse(it).ok());
            let issuer = offered.find(is_issuer).ok_or(Fault::UnknownIssuer)?;
            let reach = issuer.basic_constraints().ok().flatten().filter(|it| it.value.ca);
            let reach = reach.map(|it| it.value.path_len_constraint.unwrap_or(u32::MAX));
            let signs =
                issuer.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()));
            if reach < Some(depth as u32) || !signs || is_version_1(&issuer) {
                return Err(Fault::UnknownIssuer.into());
            } else if !self.has_signed(&issuer, &current) {
                return Err(Fault::BadSignature.into());
            }
            check_fitness(&issuer, purpose, now)?;
            current = issuer;
        }
        Err(Fault::UnknownIssuer.into())
    }

    /// Those that its signature may have been made with.
    fn algorithms_of(
        &self,
        certificate: &X509Certificate<'_>,
    ) -> impl Iterator<Item = &'static &'static dyn SignatureVerificationAlgorithm> {
        let number = certificate.signature_algorithm.algorithm.as_bytes();
        self.algorithms.all.iter().filter(move |algorithm| {
            let id = algorithm.signature_alg_id();
            id.get(1..)
                .is_some_and(|id| id[0] as usize == number.len() && id[1..].starts_with(number))
        })
    }

    fn has_signed(&self, issuer: &X509Certificate<'_>, certificate: &X509Certificate<'_>) -> bool {
        let signed = (certificate.tbs_certificate.as_ref(), &*certificate.signature_value.data);
        is_signed_by(issuer, self.algorithms_of(certificate), signed)
    }

    /// rustls would parse the certificate with webpki.
    fn check_handshake(
        &self,
        is_tls13: bool,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(certificate)?;
        if is_tls13 {
            let key = SubjectPublicKeyInfoDer::from(certificate.public_key().raw);
            return rustls::crypto::verify_tls13_signature_with_raw_key(
                message,
                &key,
                signed,
                &self.algorithms,
            );
        }
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let named = schemes.flat_map(|(_, algorithms)| *algorithms);
        match is_signed_by(&certificate, named, (message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(Fault::BadSignature.into()),
        }
    }
}

fn is_signed_by<'a>(
    signer: &X509Certificate<'_>,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    (message, signature): (&[u8], &[u8]),
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    webpki::RawPublicKeyEntity::try_from(&key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

/// Its dates and its uses, and that it demands nothing else.
fn check_fitness(
    certificate: &X509Certificate<'_>,
    purpose: Purpose,
    now: UnixTime,
) -> Result<(), Fault> {
    let (dates, now) = (certificate.validity(), now.as_secs() as i64);
    if now < dates.not_before.timestamp() {
        return Err(Fault::NotValidYet);
    } else if now > dates.not_after.timestamp() {
        return Err(Fault::Expired);
    }
    certificate.extensions().iter().try_for_each(|extension| match extension.parsed_extension() {
        ParsedExtension::ExtendedKeyUsage(uses) => {
            let fits = if purpose == Purpose::Server { uses.server_auth } else { uses.client_auth };
            fits.then_some(()).ok_or(Fault::InvalidPurpose)
        }
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_) => Ok(()),
        ParsedExtension::ParseError { .. } => Err(Fault::BadEncoding),
        ParsedExtension::NameConstraints(_) => Err(Fault::UnhandledCriticalExtension),
        _ if extension.critical => Err(Fault::UnhandledCriticalExtension),
        _ => Ok(()),
    })
}

/// Whether the subject's common name stands in for host names, of which it has none.
fn is_named_by_subject(certificate: &X509Certificate<'_>, host: &ServerName<'_>) -> bool {
    let (ServerName::DnsName(host), Ok(others)) = (host, certificate.subject_alternative_name())
    else {
        return false;
    };
    let mut others = others.iter().flat_map(|it| &it.value.general_names);
    let name = certificate.subject().iter_common_name().last().and_then(|it| it.as_str().ok());
    let fits = |name: &str| match name.strip_prefix("*.") {
        Some(domain) => {
            host.as_ref().split_once('.').is_some_and(|it| it.1.eq_ignore_ascii_case(domain))
        }
        None => host.as_ref().eq_ignore_ascii_case(name),
    };
    !others.any(|it| matches!(it, GeneralName::DNSName(_))) && name.is_some_and(fits)
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        end: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = parse(end)?;
        let is_named = is_named_by_subject(&certificate, host);
        if is_named || is_version_1(&certificate) || self.holds(end) {
            self.check_chain(end, intermediates, Purpose::Server, now)?;
        } else {
            let (end, all) = (ParsedCertificate::try_from(end)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&end, &self.roots, intermediates, now, all)?;
        }
        match self.checks_name && !is_named {
            true if is_version_1(&certificate) => return Err(Fault::NotValidForName.into()),
            true => verify_server_name(&ParsedCertificate::try_from(end)?, host)?,
            false => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(false, message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(true, message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.requires_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        end: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let certificate = parse(end)?;
        if !certificate.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.digital_signature()))
        {
            return Err(Fault::InvalidPurpose.into());
        } else if is_version_1(&certificate) || self.holds(end) {
            self.check_chain(end, intermediates, Purpose::Client, now)?;
            return Ok(ClientCertVerified::assertion());
        }
        self.clients.as_ref().ok_or(Fault::UnknownIssuer)?.verify_client_cert(
            end,
            intermediates,
            now,
        )
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(false, message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(true, message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
