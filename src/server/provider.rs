//! Keeps an OpenID provider's keys, on a thread of its own, so that no core waits for the provider.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use crate::client;
use crate::config::OAuth;
use crate::io::Runtime;
use crate::security::oauth::{Bearer, KeySet};

/// The least time between two fetches, however many unknown key ids clients show.
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a login waits for the key that its token names.
const KEY_PATIENCE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One listener's provider. Its thread ends when it is dropped.
pub struct Provider {
    rules: OAuth,
    latest: Mutex<Latest>,
    requests: SyncSender<()>,
}

#[derive(Default)]
struct Latest {
    /// From the last fetch that has worked.
    keys: Arc<KeySet>,
    /// When the last one that has ended began.
    asked_at: Option<Instant>,
}

impl Provider {
    /// It returns at once. A provider that is down must not keep other logins from being served.
    pub fn start(rules: OAuth) -> std::io::Result<Arc<Self>> {
        let (requests, requested) = mpsc::sync_channel(1);
        let provider = Arc::new(Self { rules: rules.clone(), latest: Mutex::default(), requests });
        let weak = Arc::downgrade(&provider);
        std::thread::Builder::new()
            .name("jwks".into())
            .spawn(move || refresh(&weak, &rules, &requested))?;
        Ok(provider)
    }

    pub fn rules(&self) -> &OAuth {
        &self.rules
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The keys, after a fetch if the token names one that is new. Only this login waits for that.
    pub async fn keys_for(&self, bearer: &Bearer, runtime: &dyn Runtime) -> Arc<KeySet> {
        let began = Instant::now();
        loop {
            let (keys, is_fresh) = {
                let latest = self.latest();
                (latest.keys.clone(), latest.asked_at >= Some(began))
            };
            if keys.has_key_for(bearer) || is_fresh || began.elapsed() >= KEY_PATIENCE {
                return keys;
            }
            let _ = self.requests.try_send(());
            runtime.sleep(POLL_INTERVAL).await;
        }
    }
}

fn refresh(provider: &Weak<Provider>, rules: &OAuth, requested: &Receiver<()>) {
    let mut complaint = None;
    loop {
        let (asked_at, fetched) = (Instant::now(), fetch(&rules.keys_url));
        let Some(provider) = provider.upgrade() else { return };
        let failure = fetched
            .map(|keys| provider.latest().keys = Arc::new(keys))
            .err()
            .map(|it| format!("{it:#}"));
        provider.latest().asked_at = Some(asked_at);
        drop(provider);
        if let Some(failure) = failure.as_ref().filter(|_| failure != complaint) {
            tracing::warn!("{failure}; any keys from before stay in use");
        }
        let pause =
            if failure.is_some() { rules.refresh.min(RETRY_INTERVAL) } else { rules.refresh };
        complaint = failure;
        std::thread::sleep(FETCH_INTERVAL_MIN);
        if requested.recv_timeout(pause.saturating_sub(FETCH_INTERVAL_MIN))
            == Err(RecvTimeoutError::Disconnected)
        {
            return;
        }
    }
}

pub(super) fn fetch(url: &str) -> anyhow::Result<KeySet> {
    let text = client::read_url(url).map_err(Into::into);
    let keys = text.and_then(|text| KeySet::parse(&text).map_err(|why| anyhow!(why)));
    keys.with_context(|| format!("cannot use the keys at {url}"))
}
