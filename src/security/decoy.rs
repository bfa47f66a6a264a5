//! Salts and iteration counts for names that have no stored credential. A stranger is told them
//! before any proof, so they must look like those of the real users, and stay as steady.

use std::hash::Hasher;

use bytes::Bytes;
use imbl::OrdMap;
use siphasher::sip::SipHasher13;

use super::scram::{Credential, Hash, ITERATIONS, SALT_BYTES};

const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// How a tool writes its salts, with their length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    /// Kafka's: a number of 130 bits in base 36.
    Number,
    Text(usize),
    Binary(usize),
}

impl Form {
    fn of(salt: &[u8]) -> Self {
        let has_only = |digits: &[u8]| salt.iter().all(|byte| digits.contains(byte));
        match salt.len() {
            23..=26 if has_only(&DIGITS[..36]) => Self::Number,
            len if has_only(DIGITS) => Self::Text(len),
            len => Self::Binary(len),
        }
    }

    fn write(self, random: impl Iterator<Item = u8>) -> Bytes {
        match self {
            Self::Binary(len) => random.take(len).collect(),
            Self::Text(len) => {
                let digits = random.filter_map(|byte| DIGITS.get(usize::from(byte % 64)));
                digits.copied().take(len).collect()
            }
            Self::Number => {
                let (mut number, mut digits) = (Vec::from_iter(random.take(17)), Vec::new());
                number[0] %= 4;
                while number.iter().any(|byte| *byte > 0) {
                    let remainder = number.iter_mut().fold(0, |carried, byte| {
                        let dividend = carried << 8 | usize::from(*byte);
                        *byte = (dividend / 36) as u8;
                        dividend % 36
                    });
                    digits.push(DIGITS[remainder]);
                }
                digits.into_iter().rev().collect()
            }
        }
    }
}

/// How many stored credentials have each hash, iteration count and form of salt.
#[derive(Clone, Debug, Default)]
pub(super) struct Decoys(OrdMap<(i8, i32, Form), usize>);

impl Decoys {
    pub fn count(&mut self, credential: &Credential, is_added: bool) {
        let kind = (credential.hash, credential.iterations, Form::of(&credential.salt));
        let before = self.0.get(&kind).copied().unwrap_or(0);
        match if is_added { before + 1 } else { before.saturating_sub(1) } {
            0 => self.0.remove(&kind),
            count => self.0.insert(kind, count),
        };
    }

    /// A credential that no password fits. Names get each kind as often as users have it, by
    /// weighted rendezvous hashing, so that a new user changes the decoys of few names.
    pub fn make(&self, hash: Hash, user: &str, secret: &[u8]) -> Credential {
        let seed = hash.sign(&hash.sign(secret, b"SCRAM decoys"), user.as_bytes());
        let label = |iterations: i32, form| match form {
            Form::Number => format!("{iterations} number"),
            Form::Text(len) => format!("{iterations} text {len}"),
            Form::Binary(len) => format!("{iterations} binary {len}"),
        };
        let kinds = self.0.iter().filter(|((code, ..), _)| *code == hash as i8);
        let scored = kinds.map(|(&(_, iterations, form), &count)| {
            let mut hasher = SipHasher13::new();
            hasher.write(&seed);
            hasher.write(label(iterations, form).as_bytes());
            let uniform = hasher.finish() as f64 / u64::MAX as f64;
            (uniform.ln() / count as f64, (iterations, form))
        });
        let (iterations, form) = scored
            .max_by(|left, right| left.0.total_cmp(&right.0))
            .map_or((*ITERATIONS.start(), Form::Binary(SALT_BYTES)), |(_, kind)| kind);
        // Another kind brings a wholly new salt, as a new password does.
        let block = |index| format!("{} {index}", label(iterations, form));
        let salt = form.write((0..).flat_map(|index| hash.sign(&seed, block(index).as_bytes())));
        Credential { hash: hash as i8, iterations, salt, ..Credential::default() }
    }
}
