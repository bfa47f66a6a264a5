//! Checks a login, a token at a time: a connection's first, and those that renew it (KIP-368).

use std::cell::{Cell, RefCell};
use std::io;
use std::time::Duration;

use super::api::Client;
use super::blocking::Work;
use super::logins::ClusterLogin;
use crate::io::{Runtime, system};
use crate::protocol::ApiKey;
use crate::security::oauth::{Bearer, Grant};
use crate::security::scram::{self, Challenge, Credential, Hash, Opening};
use crate::security::{Login, Mechanism, fits_plain};

/// From the last token. It slows the guessing of passwords, and hides how long the check took.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

/// Who has logged in.
pub struct Identity {
    pub name: String,
    /// What it rests on, if that can be revoked.
    pub login: Option<Box<ClusterLogin>>,
    /// When its token ends.
    expires_ms: Option<i64>,
}

/// What comes of a client's token. The first two have the broker's.
pub enum Step {
    Challenge(String),
    Accepted(Identity, String),
    Refused(&'static str),
}

/// One login under way.
pub struct Authenticator {
    mechanism: Mechanism,
    scram: Option<Scram>,
}

struct Scram {
    user: String,
    stored: Vec<Credential>,
    decoy: Credential,
    challenge: Challenge,
}

impl Identity {
    fn new(name: String, stored: Vec<Credential>) -> Self {
        let login = (!stored.is_empty()).then(|| ClusterLogin::new(name.clone(), stored));
        Self { name, login, expires_ms: None }
    }
}

impl Authenticator {
    pub fn new(mechanism: Mechanism) -> Self {
        Self { mechanism, scram: None }
    }

    pub async fn step(&mut self, client: &Client, token: &[u8]) -> io::Result<Step> {
        let (runtime, began) = (&client.shard.runtime, client.shard.runtime.now());
        let outcome = match (self.mechanism, self.scram.take()) {
            (Mechanism::Plain, _) => check_password(client, token).await?,
            (Mechanism::OAuthBearer, _) => check_bearer(client, token).await?,
            (_, Some(scram)) => check_proof(client, scram, token).await?,
            (Mechanism::Scram(hash), None) => match Opening::parse(token) {
                Ok(opening) => Ok(self.challenge(client, hash, opening)?),
                Err(reason) => Err(reason),
            },
        };
        if outcome.is_err() {
            runtime.sleep((began + FAILURE_DELAY).saturating_sub(runtime.now())).await;
        }
        Ok(outcome.unwrap_or_else(Step::Refused))
    }

    fn challenge(&mut self, client: &Client, hash: Hash, opening: Opening<'_>) -> io::Result<Step> {
        let (stored, decoy) = (stored(client, &opening.user), decoy(client, &opening.user, hash));
        let credential = stored.iter().find(|it| it.hash == hash as i8).unwrap_or(&decoy).clone();
        let (token, challenge) = opening.challenge(hash, credential, &system::secret()?);
        self.scram = Some(Scram { user: opening.user, stored, decoy, challenge });
        Ok(Step::Challenge(token))
    }
}

/// The outer error is the broker's, and the inner one says why the login fails.
type Verdict = io::Result<Result<Step, &'static str>>;

/// What the cluster has for a user, unless the file's user of that name comes before it.
fn stored(client: &Client, user: &str) -> Vec<Credential> {
    let image = client.shard.image();
    let stored = image.policy().users.credentials(user);
    stored.filter(|_| !client.endpoint.users.contains(user)).unwrap_or_default().to_vec()
}

fn decoy(client: &Client, user: &str, hash: Hash) -> Credential {
    let image = client.shard.image();
    let secret = image.cluster_key().map_or(&client.endpoint.secret[..], |key| key);
    image.policy().users.decoy(hash, user, secret)
}

async fn check_password(client: &Client, token: &[u8]) -> Verdict {
    let Login { user, password, .. } = match Login::from_plain(token) {
        Ok(login) => login,
        Err(reason) => return Ok(Err(reason)),
    };
    let accept = |user, stored| Step::Accepted(Identity::new(user, stored), String::new());
    let own = client.gate.plain_users.as_ref();
    if own.unwrap_or(&client.endpoint.users).has_password(&user, &password) {
        return Ok(Ok(accept(user, Vec::new())));
    } else if own.is_some() {
        return Ok(Err(scram::WRONG));
    }
    let (stored, decoys) =
        (stored(client, &user), Hash::ALL.map(|hash| decoy(client, &user, hash)));
    let check = move || Ok(fits_plain(&stored, &decoys, password.as_bytes()).then_some(stored));
    let fitted = Work::Hashing.run(&client.shard, check).await?;
    Ok(fitted.map(|stored| accept(user, stored)).ok_or(scram::WRONG))
}

async fn check_proof(client: &Client, scram: Scram, proof: &[u8]) -> Verdict {
    let Scram { user, stored, decoy, mut challenge } = scram;
    let (endpoint, name) = (client.endpoint.clone(), user.clone());
    let mut from_file = endpoint.users.derived(&user, &decoy);
    if from_file.is_none() && endpoint.users.contains(&user) {
        let derive = move || Ok(endpoint.users.derive(&name, &decoy));
        from_file = Work::Hashing.run(&client.shard, derive).await?;
    }
    if let Some(credential) = from_file {
        challenge = challenge.with_credential(credential);
    }
    Ok(challenge.judge(proof).map(|token| Step::Accepted(Identity::new(user, stored), token)))
}

async fn check_bearer(client: &Client, token: &[u8]) -> Verdict {
    let provider = client.gate.provider.clone().expect("the listener offers OAUTHBEARER");
    let (bearer, runtime) = match Bearer::parse(token) {
        Ok(bearer) => (bearer, &*client.shard.runtime),
        Err(reason) => return Ok(Err(reason)),
    };
    let (keys, now_ms) = (provider.keys_for(&bearer, runtime).await, runtime.wall_ms());
    let check = move || Ok(keys.check(&bearer, provider.rules(), now_ms));
    let accept = |Grant { user, expires_ms }| {
        Step::Accepted(
            Identity { name: user, login: None, expires_ms: Some(expires_ms) },
            String::new(),
        )
    };
    Ok(Work::Hashing.run(&client.shard, check).await?.map(accept))
}

/// How long a connection's login lasts, and the one that is to renew it.
#[derive(Default)]
pub struct LoginSession {
    /// `None` unless the client may renew it.
    mechanism: Cell<Option<Mechanism>>,
    ends_at: Cell<Option<Duration>>,
    renewal: RefCell<Option<Box<Authenticator>>>,
}

impl LoginSession {
    /// Gives the `session_lifetime_ms` of the reply, in which 0 is for ever.
    pub fn begin(&self, client: &Client, mechanism: Mechanism, identity: &Identity) -> i64 {
        let runtime = &client.shard.runtime;
        let token_ms = identity.expires_ms.map(|end_ms| end_ms - runtime.wall_ms());
        let most_ms = client.gate.session_max.map(|most| most.as_millis() as i64);
        // Java's client counts it in nanoseconds.
        let lifetime_ms =
            token_ms.into_iter().chain(most_ms).min().map(|ms| ms.clamp(1, i64::MAX / 4_000_000));
        self.mechanism.set(Some(mechanism));
        self.ends_at.set(lifetime_ms.map(|ms| runtime.now() + Duration::from_millis(ms as u64)));
        lifetime_ms.unwrap_or(0)
    }

    /// Whether a request may start. An idle client renews its login only when it next has one to
    /// send, so that much is allowed after the end.
    pub fn admits(&self, key: i16, runtime: &dyn Runtime) -> bool {
        let is_sasl =
            [ApiKey::SaslHandshake as i16, ApiKey::SaslAuthenticate as i16].contains(&key);
        self.time_left(runtime)
            .is_none_or(|left| !left.is_zero() || (is_sasl && self.mechanism.get().is_some()))
    }

    pub fn time_left(&self, runtime: &dyn Runtime) -> Option<Duration> {
        self.ends_at.get().map(|end| end.saturating_sub(runtime.now()))
    }

    /// The mechanism that a renewal must use, if there can be one.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.mechanism.get()
    }

    pub fn begin_renewal(&self) {
        self.renewal.replace(self.mechanism.get().map(|it| Box::new(Authenticator::new(it))));
    }

    /// Gives the broker's token and the new lifetime, or `None` if no renewal has been begun. A
    /// refusal ends the session.
    pub async fn renew(
        &self,
        client: &Client,
        token: &[u8],
    ) -> Option<Result<(String, i64), &'static str>> {
        let mut authenticator = self.renewal.take()?;
        let reason = match authenticator.step(client, token).await {
            Ok(Step::Challenge(token)) => {
                self.renewal.replace(Some(authenticator));
                return Some(Ok((token, 0)));
            }
            Ok(Step::Accepted(identity, token))
                if client.principal().strip_prefix("User:") == Some(&identity.name) =>
            {
                return Some(Ok((token, self.begin(client, authenticator.mechanism, &identity))));
            }
            Ok(Step::Accepted(..)) => "a connection cannot change its user",
            Ok(Step::Refused(reason)) => reason,
            Err(_) => "the broker could not check the login",
        };
        self.mechanism.set(None);
        self.ends_at.set(Some(Duration::ZERO));
        Some(Err(reason))
    }
}
