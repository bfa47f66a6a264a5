//! The calls to an object store.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::directory::Directory;
use super::s3::S3;
use crate::config::Settings;
use crate::io::{BlockingThreads, LocalFuture, Priority, Runtime};

/// Keys are below the store's prefix.
#[derive(Clone, Debug)]
pub enum Call {
    /// It succeeds only once the store is known, by checksum, to hold exactly these parts.
    Put(String, Vec<Bytes>),
    /// An object that is absent gives `NotFound`.
    Get(String, Option<Range<u64>>),
    /// The keys under a prefix that ends in a slash, from where the last listing stopped.
    List(String, Option<String>),
    /// An object that is absent is no error.
    Delete(String),
}

/// Some keys, and how to go on if there may be more.
#[derive(Debug, Default)]
pub struct Listing {
    pub keys: Vec<String>,
    pub next: Option<String>,
}

/// What a [`Call`] gives: bytes for a get, a listing for a list, and otherwise neither.
#[derive(Debug, Default)]
pub struct Reply {
    pub bytes: Bytes,
    pub listing: Listing,
}

/// An object store, for threads that may block. No error holds a credential.
pub trait Store: Send + Sync {
    fn call(&self, call: &Call) -> io::Result<Reply>;
}

/// An object store, for a core. A call may never end, and may take effect after it has failed.
pub trait Bucket {
    fn call(&self, call: Call) -> LocalFuture<io::Result<Reply>>;
}

/// The store that the settings name, if any. It makes no call.
pub fn open(settings: &Settings) -> Result<Option<Arc<dyn Store>>, String> {
    let url = settings.remote_url.as_str();
    let store: io::Result<Arc<dyn Store>> =
        match url.split_once("://").map(|it| (it.0.to_lowercase(), it.1)) {
            None if url.is_empty() => return Ok(None),
            Some((scheme, path)) if scheme == "file" && path.starts_with('/') => {
                Ok(Arc::new(Directory::new(path)))
            }
            Some((scheme, path)) if scheme == "s3" => {
                S3::new(path, settings).map(|it| Arc::new(it) as _)
            }
            _ => Err(io::Error::other("expected s3://BUCKET/PREFIX or file:///PATH")),
        };
    store.map(Some).map_err(|error| format!("cannot use remote.storage.url: {error}"))
}

impl dyn Store {
    pub fn get(&self, key: &str) -> io::Result<Bytes> {
        let got = self.call(&Call::Get(key.to_owned(), None));
        got.map(|reply| reply.bytes)
            .map_err(|error| io::Error::new(error.kind(), format!("{key}: {error}")))
    }

    /// Goes through every page.
    pub fn for_each_key(&self, prefix: &str, mut visit: impl FnMut(String)) -> io::Result<()> {
        let mut next = None;
        loop {
            let listing = self.call(&Call::List(prefix.to_owned(), next))?.listing;
            listing.keys.into_iter().for_each(&mut visit);
            next = listing.next;
            if next.is_none() {
                return Ok(());
            }
        }
    }
}

/// Makes a core's calls on threads of their own, which start as they are needed.
pub struct ThreadedBucket {
    store: Arc<dyn Store>,
    threads: Rc<BlockingThreads>,
}

impl ThreadedBucket {
    /// The most calls that a core has under way.
    pub const CALLS_MAX: usize = 32;

    pub fn start(store: Arc<dyn Store>, runtime: &dyn Runtime) -> io::Result<Rc<Self>> {
        let threads = BlockingThreads::for_remote_calls(Self::CALLS_MAX)?;
        runtime.spawn(Priority::Foreground, Box::pin(threads.clone().deliver()));
        Ok(Rc::new(Self { store, threads }))
    }
}

impl Bucket for ThreadedBucket {
    fn call(&self, call: Call) -> LocalFuture<io::Result<Reply>> {
        let (store, threads) = (self.store.clone(), self.threads.clone());
        Box::pin(async move { threads.run(move || store.call(&call)).await })
    }
}

/// Whether `whole` is the parts, one after another.
pub(super) fn is_same(mut whole: &[u8], parts: &[Bytes]) -> bool {
    parts.iter().all(|part| whole.split_off(..part.len()) == Some(part)) && whole.is_empty()
}
