//! The secret with which the nodes of a cluster log in to each other.

use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;

use super::ConfigError;
use crate::io::text::{self, TextError};

const FILE_BYTES_MAX: u64 = 1 << 20;

/// Whoever has it is taken for a node. It is never shown by `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken([u8; 32]);

impl JoinToken {
    /// The token of the cluster that has this key.
    pub fn of(cluster_key: &[u8]) -> Self {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, cluster_key), b"join token");
        Self::from_bytes(tag.as_ref()).expect("SHA-256 gives 32 bytes")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Reads a file that has [`Self::to_text`] in it.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display();
        let text = match text::read(path, FILE_BYTES_MAX) {
            Err(TextError::TooLong { .. }) => String::new(),
            read => read.map_err(|error| {
                ConfigError(format!("cannot read the join token {name}: {error}"))
            })?,
        };
        let bytes = URL_SAFE_NO_PAD.decode(text.trim());
        bytes.ok().and_then(|bytes| Self::from_bytes(&bytes)).ok_or_else(|| {
            ConfigError(format!(
                "{name} is not a join token: copy join.token, whole, from a node's data directory"
            ))
        })
    }

    /// What shows that another has it, and does not give it away.
    pub fn hash(&self) -> bytes::Bytes {
        bytes::Bytes::copy_from_slice(ring::digest::digest(&ring::digest::SHA256, &self.0).as_ref())
    }

    pub fn to_text(&self) -> String {
        URL_SAFE_NO_PAD.encode(self.0) + "\n"
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JoinToken(..)")
    }
}
