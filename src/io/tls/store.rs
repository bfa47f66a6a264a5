//! Keys and certificates in the forms that people keep them in: PEM, DER, PKCS12 and JKS.
//!
//! A file's first bytes say which it is. Its name and `ssl.keystore.type` do not: `keytool` writes
//! PKCS12 into files that are called `.jks`, and Java opens those whichever type is set.

use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;

use p12_keystore::Pkcs12Archive;
use ring::digest;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

use crate::io::{Secret, text};

const FILE_BYTES_MAX: u64 = 4 << 20;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];
const PEM_START: &[u8] = b"-----BEGIN ";
const SEQUENCE: u8 = 0x30;
const WRONG_KEY_PASSWORD: &str =
    "has a key that ssl.key.password does not open: correct that, or encrypt the key with AES";

/// A file, or a setting's own text, that holds keys or certificates.
#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    /// With its password, if it has one.
    File(PathBuf, Secret),
    /// The setting's name, and PEM.
    Setting(&'static str, Secret),
}

/// What a store holds. With a key, the certificates are its own and then that one's chain.
#[derive(Default)]
pub(super) struct Contents {
    pub key: Option<PrivateKeyDer<'static>>,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl From<PathBuf> for Store {
    fn from(path: PathBuf) -> Self {
        Self::File(path, Secret::default())
    }
}

impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, _) => path.display().fmt(out),
            Self::Setting(name, _) => name.fmt(out),
        }
    }
}

impl Store {
    pub(super) fn bytes(&self) -> io::Result<Vec<u8>> {
        let path = match self {
            Self::File(path, _) => path,
            Self::Setting(_, text) => return Ok(text.expose().into()),
        };
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|it| text::decode(it).take(FILE_BYTES_MAX).read_to_end(&mut bytes));
        read.map_err(|error| {
            io::Error::other(format!("cannot read {self}: {error}; check its path and rights"))
        })?;
        Ok(bytes)
    }

    /// The key is looked for only if there is a password for it, which may be empty. An error never
    /// quotes the bytes.
    pub(super) fn open(&self, bytes: &[u8], key_password: Option<&Secret>) -> io::Result<Contents> {
        let password = match self {
            Self::File(_, password) => password.expose(),
            Self::Setting(..) => "",
        };
        let key_password =
            key_password.map(|it| if it.is_empty() { password } else { it.expose() });
        let contents = match bytes {
            _ if bytes.starts_with(&JKS_MAGIC) => from_jks(bytes, password, key_password),
            _ if bytes.starts_with(&JCEKS_MAGIC) => Err(
                "is a JCEKS store: convert it with `keytool -importkeystore -deststoretype PKCS12`"
                    .to_owned(),
            ),
            _ if parse_x509_certificate(bytes).is_ok() => {
                Ok(Contents { key: None, certificates: vec![bytes.to_vec().into()] })
            }
            [SEQUENCE, 0x80..=0xff, ..] => from_pkcs12(bytes, password, key_password.is_some()),
            _ => from_pem(bytes, key_password),
        };
        contents.map_err(|problem| io::Error::other(format!("{self} {problem}")))
    }
}

fn from_pem(bytes: &[u8], key_password: Option<&str>) -> Result<Contents, String> {
    let begun = bytes.windows(PEM_START.len()).filter(|it| *it == PEM_START).count();
    let blocks = pem::parse_many(bytes).ok().filter(|blocks| blocks.len() == begun);
    let blocks = blocks.ok_or("is damaged PEM: copy it again, whole")?;
    let mut contents = Contents::default();
    for block in blocks {
        let der = block.contents().to_vec();
        match (block.tag(), key_password.filter(|_| contents.key.is_none())) {
            ("CERTIFICATE", _) => contents.certificates.push(der.into()),
            (_, Some(_)) if block.headers().get("DEK-Info").is_some() => {
                let problem =
                    "has a key in OpenSSL's old encryption: convert it with `openssl pkcs8 -topk8`";
                return Err(problem.to_owned());
            }
            ("ENCRYPTED PRIVATE KEY", Some("")) => {
                return Err("has an encrypted key: give its password in ssl.key.password".into());
            }
            ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                let opened = from_pkcs12(&as_pkcs12(&der), password, true);
                contents.key = opened.map_err(|_| WRONG_KEY_PASSWORD)?.key;
            }
            ("PRIVATE KEY", Some(_)) => contents.key = Some(PrivateKeyDer::Pkcs8(der.into())),
            ("RSA PRIVATE KEY", Some(_)) => contents.key = Some(PrivateKeyDer::Pkcs1(der.into())),
            ("EC PRIVATE KEY", Some(_)) => contents.key = Some(PrivateKeyDer::Sec1(der.into())),
            _ => {}
        }
    }
    Ok(contents)
}

/// A store of only this encrypted key. The library for stores knows both the ciphers of PKCS5 and
/// that of PKCS12, which Kafka's manual prescribes for PEM keys, but takes no bare key.
fn as_pkcs12(encrypted_key: &[u8]) -> Vec<u8> {
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    const VERSION_3: &[u8] = b"\x02\x01\x03";
    let wrap = |tag: u8, body: &[u8]| {
        let len = body.len().to_be_bytes();
        match &len[body.len().leading_zeros() as usize / 8..] {
            &[short @ 0..0x80] => [&[tag, short], body].concat(),
            long => [&[tag, 0x80 | long.len() as u8], long, body].concat(),
        }
    };
    let typed = |kind: &[u8], value: &[u8]| wrap(SEQUENCE, &[kind, &wrap(0xa0, value)].concat());
    let list_of = |item: &[u8]| typed(DATA, &wrap(0x04, &wrap(SEQUENCE, item)));
    wrap(SEQUENCE, &[VERSION_3, &list_of(&list_of(&typed(SHROUDED_KEY, encrypted_key)))].concat())
}

fn from_pkcs12(bytes: &[u8], password: &str, wants_key: bool) -> Result<Contents, String> {
    let Pkcs12Archive { keys, mut certs, .. } = Pkcs12Archive::from_pkcs12(bytes, password)
        .map_err(|error| {
            format!("does not open as PKCS12 ({error}): check the store's password, and that it is whole")
        })?;
    let has_key = !keys.is_empty();
    let key = keys.into_iter().next().filter(|_| wants_key);
    if let Some(key) = &key {
        let id = key.local_key_id.as_ref().map(|it| &it.0);
        certs.sort_by_key(|it| (it.local_key_id.as_ref() != id, it.trusted));
        // The store may also hold other keys' certificates, and authorities to trust.
        let mut chain = Vec::from_iter((!certs.is_empty()).then(|| certs.remove(0)));
        while let Some(last) = chain.last().filter(|it| it.cert.issuer() != it.cert.subject())
            && let Some(next) = certs.iter().position(|it| it.cert.subject() == last.cert.issuer())
        {
            chain.push(certs.remove(next));
        }
        certs = chain;
    } else if has_key || certs.iter().any(|it| it.trusted) {
        // As in Java, a key's own certificate is trusted too, but not its chain.
        certs.retain(|it| it.trusted || it.local_key_id.is_some());
    }
    Ok(Contents {
        key: key.map(|it| PrivateKeyDer::Pkcs8(it.key.as_der().to_vec().into())),
        certificates: certs.iter().map(|it| it.cert.as_der().to_vec().into()).collect(),
    })
}

fn from_jks(bytes: &[u8], password: &str, key_password: Option<&str>) -> Result<Contents, String> {
    const DAMAGED: &str = "does not open as JKS: check the store's password, and that it is whole";
    let latin1 = |text: &str| Vec::from_iter(text.chars().map(|it| it as u8));
    let (body, stored) = bytes.split_last_chunk::<20>().ok_or(DAMAGED)?;
    let wide = Vec::from_iter(latin1(password).into_iter().flat_map(|byte| [0, byte]));
    let sealed = [&wide, &b"Mighty Aphrodite"[..], body].concat();
    let seal = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &sealed);
    // As in Java, a store that is given no password need not have the right seal.
    if (seal.as_ref() != stored && !password.is_empty()) || check_jks_lengths(body).is_none() {
        return Err(DAMAGED.to_owned());
    }
    let mut store = jks::KeyStore::new();
    store.load(&[body, seal.as_ref()].concat()[..], &latin1(password)).map_err(|_| DAMAGED)?;
    let (mut aliases, mut contents) = (store.aliases(), Contents::default());
    aliases.sort();
    for alias in aliases {
        if let Some(password) = key_password.filter(|_| store.is_private_key_entry(&alias)) {
            let entry = store.get_private_key_entry(&alias, &latin1(password));
            let entry = entry.map_err(|_| WRONG_KEY_PASSWORD)?;
            return Ok(Contents {
                key: Some(PrivateKeyDer::Pkcs8(entry.private_key.into())),
                certificates: entry
                    .certificate_chain
                    .into_iter()
                    .map(|it| it.content.into())
                    .collect(),
            });
        }
        let chain = store.get_private_key_entry_certificate_chain(&alias).unwrap_or_default();
        let trusted = store.get_trusted_certificate_entry(&alias).ok().map(|it| it.certificate);
        contents
            .certificates
            .extend(trusted.or(chain.into_iter().next()).map(|it| it.content.into()));
    }
    Ok(contents)
}

/// The library allocates for each count and length in a file before it reads what they claim.
fn check_jks_lengths(body: &[u8]) -> Option<()> {
    const KEY: usize = 1;
    const DATE_BYTES: usize = 8;
    fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
        Some(rest.split_off(..width)?.iter().fold(0, |high, byte| high << 8 | usize::from(*byte)))
    }
    fn skip(rest: &mut &[u8], width: usize) -> Option<()> {
        number(rest, width).and_then(|len| rest.split_off(..len)).map(drop)
    }
    let rest = &mut body.get(JKS_MAGIC.len()..)?;
    let names_types = number(rest, 4)? > 1;
    for _ in 0..number(rest, 4)? {
        let kind = number(rest, 4)?;
        skip(rest, 2).and(rest.split_off(..DATE_BYTES))?;
        let certificates = if kind == KEY { skip(rest, 4).and(number(rest, 4))? } else { 1 };
        for _ in 0..certificates {
            skip(rest, if names_types { 2 } else { 0 }).and(skip(rest, 4))?;
        }
    }
    Some(())
}
