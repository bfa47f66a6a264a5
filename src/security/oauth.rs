//! SASL/OAUTHBEARER (RFC 7628), with tokens that an OpenID provider has signed.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;

use super::NAME_BYTES_MAX;
use crate::config::OAuth;

const EXPIRED: &str = "the token has expired";
const MALFORMED: &str = "the token is not a signed JWT";

/// A client's one message.
pub struct Bearer {
    acting_as: Option<String>,
    token: String,
    key_id: Option<String>,
}

/// Whose a token is, and when it ends.
pub struct Grant {
    pub user: String,
    pub expires_ms: i64,
}

/// A provider's public keys, each with its id.
#[derive(Default)]
pub struct KeySet(Vec<(Option<String>, DecodingKey)>);

/// What a client sends.
pub fn message(token: &str) -> String {
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

impl Bearer {
    pub fn parse(message: &[u8]) -> Result<Self, &'static str> {
        let parts = || {
            let (header, pairs) = str::from_utf8(message).ok()?.split_once('\x01')?;
            let acting_as = header.strip_prefix("n,")?.strip_suffix(',')?.strip_prefix("a=");
            let (scheme, token) =
                pairs.split('\x01').find_map(|it| it.strip_prefix("auth="))?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("Bearer").then_some((acting_as, token.trim()))
        };
        let (acting_as, token) = parts().ok_or("the OAUTHBEARER message is malformed")?;
        let key_id = jsonwebtoken::decode_header(token).map_err(|_| MALFORMED)?.kid;
        Ok(Self { acting_as: acting_as.map(Into::into), token: token.into(), key_id })
    }
}

impl KeySet {
    /// Keys of other kinds and for other uses are passed over. A shared secret is one: whoever can
    /// read it could sign.
    pub fn parse(json: &str) -> Result<Self, &'static str> {
        let document: Value = serde_json::from_str(json).map_err(|_| "it is not JSON")?;
        let keys = document["keys"].as_array().into_iter().flatten().filter_map(|key| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            let signs =
                key.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
            let usable = DecodingKey::from_jwk(&key)
                .ok()
                .filter(|it| signs && it.family() != AlgorithmFamily::Hmac);
            Some((key.common.key_id, usable?))
        });
        // An empty list is believed: it is how a provider withdraws its last key.
        document["keys"]
            .is_array()
            .then(|| Self(keys.collect()))
            .ok_or("it is no JWKS, having no list of keys")
    }

    fn candidates<'a>(&'a self, bearer: &'a Bearer) -> impl Iterator<Item = &'a DecodingKey> {
        let keys = self.0.iter().filter(|(id, _)| bearer.key_id.is_none() || *id == bearer.key_id);
        keys.map(|(_, key)| key)
    }

    pub fn has_key_for(&self, bearer: &Bearer) -> bool {
        self.candidates(bearer).next().is_some()
    }

    /// It takes as long as a check of a signature for each key that has the token's id.
    pub fn check(
        &self,
        bearer: &Bearer,
        rules: &OAuth,
        now_ms: i64,
    ) -> Result<Grant, &'static str> {
        let mut outcome = Err("the token's key is not among the provider's");
        for key in self.candidates(bearer) {
            outcome = outcome.or_else(|_| claims(&bearer.token, key, rules));
        }
        let claims = outcome?;
        let user = claims[&rules.user_claim].as_str().map(str::trim);
        let user = user.filter(|it| (1..=NAME_BYTES_MAX).contains(&it.len()));
        let user =
            user.ok_or("the token has no name in the claim of sasl.oauthbearer.sub.claim.name")?;
        let time_ms = |claim: &str| claims[claim].as_f64().map(|seconds| (seconds * 1e3) as i64);
        let expires_ms = time_ms("exp").ok_or("the token has no end")?;
        let is_early = |start_ms| start_ms > now_ms + rules.skew.as_millis() as i64;
        if expires_ms <= now_ms {
            return Err(EXPIRED);
        } else if claims.get("nbf").is_some() && time_ms("nbf").is_none_or(is_early) {
            return Err("the token is not valid yet");
        } else if bearer.acting_as.as_ref().is_some_and(|other| other != user) {
            return Err("one user cannot act as another");
        }
        Ok(Grant { user: user.to_owned(), expires_ms })
    }
}

/// Checks the signature, the audience and the issuer. The key decides the kind of algorithm.
fn claims(token: &str, key: &DecodingKey, rules: &OAuth) -> Result<Value, &'static str> {
    let mut validation = Validation::new_for_family(key.family());
    (validation.validate_exp, validation.validate_aud) = (false, !rules.audiences.is_empty());
    validation.required_spec_claims.clear();
    if validation.validate_aud {
        validation.set_audience(&rules.audiences);
        validation.required_spec_claims.insert("aud".into());
    }
    if !rules.issuer.is_empty() {
        validation.set_issuer(&[&rules.issuer]);
        validation.required_spec_claims.insert("iss".into());
    }
    let decoded =
        jsonwebtoken::decode(token, key, &validation).map_err(|error| match error.kind() {
            ErrorKind::InvalidAudience => "the token is for another audience",
            ErrorKind::InvalidIssuer => "the token is from another issuer",
            ErrorKind::MissingRequiredClaim(_) => "the token names no audience, or no issuer",
            ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
                "the token's signature is wrong"
            }
            _ => MALFORMED,
        });
    Ok(decoded?.claims)
}
