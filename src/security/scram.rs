//! SCRAM (RFC 5802), for both ends. The broker keeps only what lets it check a proof.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use crate::protocol::messages;

/// Kafka's bounds. The least is also what this broker's own commands use.
pub const ITERATIONS: RangeInclusive<i32> = 4096..=16384;
const MALFORMED: &str = "the SCRAM message is malformed";
/// The same for an unknown user.
pub const WRONG: &str = "the user name or the password is wrong";

/// The hash function of a SCRAM mechanism.
/// Numbered as Kafka numbers its mechanisms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == code)
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    pub fn output_bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    pub fn sign(self, key: &[u8], message: &[u8]) -> Bytes {
        let tag = hmac::sign(&hmac::Key::new(self.algorithms().0, key), message);
        Bytes::copy_from_slice(tag.as_ref())
    }

    fn digest(self, bytes: &[u8]) -> Bytes {
        Bytes::copy_from_slice(
            digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref(),
        )
    }

    /// It takes a millisecond or more, on purpose.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: i32) -> Vec<u8> {
        let rounds = NonZeroU32::new(iterations.unsigned_abs()).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.output_bytes()];
        pbkdf2::derive(self.algorithms().1, rounds, salt, password, &mut salted);
        salted
    }
}

messages! {
    /// What the broker stores to check a user's password, for one hash.
    pub struct Credential {
        /// A [`Hash`].
        hash: i8,
        iterations: i32,
        salt: Bytes,
        stored_key: Bytes,
        server_key: Bytes,
        /// The user's other mechanism has had its password set since.
        is_superseded: bool [0.., tag 0],
    }
}

impl Credential {
    pub fn new(hash: Hash, salted_password: &[u8], salt: &[u8], iterations: i32) -> Self {
        Self {
            hash: hash as i8,
            iterations,
            salt: Bytes::copy_from_slice(salt),
            stored_key: hash.digest(&hash.sign(salted_password, b"Client Key")),
            server_key: hash.sign(salted_password, b"Server Key"),
            is_superseded: false,
        }
    }

    pub fn from_password(hash: Hash, password: &[u8], salt: &[u8], iterations: i32) -> Self {
        Self::new(hash, &hash.salt_password(password, salt, iterations), salt, iterations)
    }

    /// As slow as [`Hash::salt_password`].
    pub fn fits(&self, password: &[u8]) -> bool {
        Hash::from_code(self.hash).is_some_and(|hash| {
            let given = Self::from_password(hash, password, &self.salt, self.iterations);
            given.stored_key.ct_eq(&self.stored_key).into()
        })
    }
}

pub const SALT_BYTES: usize = 24;

/// The values of the attributes that a message must start with.
fn attributes<'a, const N: usize>(
    text: &'a str,
    names: [&str; N],
) -> Result<[&'a str; N], &'static str> {
    let (mut parts, mut values) = (text.split(','), [""; N]);
    for (name, value) in names.into_iter().zip(&mut values) {
        *value = parts.next().and_then(|part| part.strip_prefix(name)).ok_or(MALFORMED)?;
    }
    Ok(values)
}

fn exclusive_or(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// A client's first message.
pub struct Opening<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> Opening<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, &'static str> {
        let text = str::from_utf8(message).or(Err(MALFORMED))?;
        let (binding, rest) = text.split_once(',').ok_or(MALFORMED)?;
        let (acting_as, bare) = rest.split_once(',').ok_or(MALFORMED)?;
        let [user, nonce] = attributes(bare, ["n=", "r="])?;
        if !["n", "y"].contains(&binding) {
            return Err("channel binding is not supported");
        }
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(user) {
            return Err("one user cannot act as another");
        }
        let user = user.replace("=2C", ",").replace("=3D", "=");
        Ok(Self { user, header: &text[..text.len() - bare.len()], bare, nonce })
    }

    /// The broker's first message, and what will check the answer to it.
    pub fn challenge(
        &self,
        hash: Hash,
        credential: Credential,
        random: &[u8],
    ) -> (String, Challenge) {
        let nonce = format!("{}{}", self.nonce, BASE64.encode(random));
        let (salt, iterations) = (BASE64.encode(&credential.salt), credential.iterations);
        let message = format!("r={nonce},s={salt},i={iterations}");
        let (binding, transcript) =
            (BASE64.encode(self.header), format!("{},{message}", self.bare));
        (message, Challenge { hash, credential, binding, nonce, transcript })
    }
}

/// The broker's end of a login, while it waits for the client's proof.
pub struct Challenge {
    hash: Hash,
    credential: Credential,
    binding: String,
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// Puts another in place of the credential, of which only the salt and the iterations were told.
    pub fn with_credential(self, credential: Credential) -> Self {
        Self { credential, ..self }
    }

    /// Checks the client's proof, and gives the broker's own.
    pub fn judge(&self, message: &[u8]) -> Result<String, &'static str> {
        let text = str::from_utf8(message).or(Err(MALFORMED))?;
        let (signed, proof) = text.rsplit_once(",p=").ok_or(MALFORMED)?;
        let [binding, nonce] = attributes(signed, ["c=", "r="])?;
        // Before version 2.6.1, librdkafka repeats its own part in front of the nonce.
        if binding != self.binding || !nonce.ends_with(&self.nonce) {
            return Err("the SCRAM message answers another challenge");
        }
        let (hash, Credential { stored_key, server_key, .. }) = (self.hash, &self.credential);
        let transcript = format!("{},{signed}", self.transcript);
        let proof = BASE64.decode(proof).or(Err(MALFORMED))?;
        let client_key = exclusive_or(&proof, &hash.sign(stored_key, transcript.as_bytes()));
        match hash.digest(&client_key).ct_eq(stored_key).into() {
            true => {
                Ok(format!("v={}", BASE64.encode(hash.sign(server_key, transcript.as_bytes()))))
            }
            false => Err(WRONG),
        }
    }
}

/// The client's end.
pub struct Prover {
    hash: Hash,
    bare: String,
    nonce: String,
}

impl Prover {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self { hash, bare: format!("n={user},r={nonce}"), nonce }
    }

    pub fn opening(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// The proof, and the reply that shows that the broker knows the password too.
    pub fn prove(
        &self,
        challenge: &[u8],
        password: &[u8],
    ) -> Result<(String, String), &'static str> {
        let (hash, challenge) = (self.hash, str::from_utf8(challenge).or(Err(MALFORMED))?);
        let [nonce, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        let iterations = iterations.parse().ok().filter(|count| ITERATIONS.contains(count));
        let (Ok(salt), Some(iterations), true) =
            (BASE64.decode(salt), iterations, nonce.starts_with(&self.nonce))
        else {
            return Err(MALFORMED);
        };
        let salted = hash.salt_password(password, &salt, iterations);
        let Credential { stored_key, server_key, .. } =
            Credential::new(hash, &salted, &salt, iterations);
        let signed = format!("c={},r={nonce}", BASE64.encode("n,,"));
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let sign = |key: &[u8]| hash.sign(key, transcript.as_bytes());
        let proof =
            BASE64.encode(exclusive_or(&hash.sign(&salted, b"Client Key"), &sign(&stored_key)));
        Ok((format!("{signed},p={proof}"), format!("v={}", BASE64.encode(sign(&server_key)))))
    }
}
