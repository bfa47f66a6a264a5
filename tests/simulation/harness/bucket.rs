//! An object store that fails, hangs, and applies writes whose replies are lost.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use corelog::io::{LocalFuture, Priority, Runtime};
use corelog::remote::{Bucket, Call, Listing, Reply};

const KEYS_PER_PAGE: usize = 7;
/// Longer than a broker waits.
const HANG: Duration = Duration::from_millis(2500);

/// The store itself, which outlasts every machine.
pub struct ObjectStore {
    runtime: Rc<dyn Runtime>,
    pub objects: RefCell<BTreeMap<String, Bytes>>,
    /// How many calls in a hundred go wrong.
    pub fault_percent: Cell<u64>,
    pub refuses_manifests: Cell<bool>,
    /// How many have failed, hung, and been applied without a reply.
    pub faults: Cell<[u64; 3]>,
}

/// One machine's way to it.
pub struct Access(pub Rc<ObjectStore>, pub Rc<dyn Runtime>);

impl ObjectStore {
    pub fn new(runtime: Rc<dyn Runtime>) -> Rc<Self> {
        let (objects, fault_percent, refuses_manifests, faults) = Default::default();
        Rc::new(Self { runtime, objects, fault_percent, refuses_manifests, faults })
    }

    pub fn keys(&self) -> Vec<String> {
        self.objects.borrow().keys().cloned().collect()
    }

    fn apply(&self, call: &Call) -> io::Result<Reply> {
        let (mut objects, mut reply) = (self.objects.borrow_mut(), Reply::default());
        match call {
            Call::Put(key, _) if self.refuses_manifests.get() && key.ends_with(".manifest") => {
                return Err(io::ErrorKind::StorageFull.into());
            }
            Call::Put(key, parts) => {
                let earlier = objects.insert(key.clone(), parts.concat().into());
                assert!(earlier.is_none(), "{key} is written twice");
            }
            Call::Get(key, range) => {
                let whole = objects.get(key).ok_or(io::ErrorKind::NotFound)?;
                reply.bytes = range
                    .as_ref()
                    .map_or(whole.clone(), |it| whole.slice(it.start as usize..it.end as usize));
            }
            Call::List(prefix, after) => {
                let keys = objects
                    .keys()
                    .filter(|key| key.starts_with(prefix) && Some(*key) > after.as_ref());
                let keys = Vec::from_iter(keys.take(KEYS_PER_PAGE).cloned());
                reply.listing = Listing { next: keys.get(KEYS_PER_PAGE - 1).cloned(), keys };
            }
            Call::Delete(key) => _ = objects.remove(key),
        }
        Ok(reply)
    }
}

impl Bucket for Access {
    fn call(&self, call: Call) -> LocalFuture<io::Result<Reply>> {
        let (store, runtime) = (self.0.clone(), self.1.clone());
        Box::pin(async move {
            runtime.sleep(Duration::from_micros(runtime.random() % 20_000)).await;
            if runtime.random() % 100 >= store.fault_percent.get() {
                return store.apply(&call);
            }
            let (fault, mut faults) = ((runtime.random() % 3) as usize, store.faults.get());
            faults[fault] += 1;
            store.faults.set(faults);
            match fault {
                0 => {}
                1 => {
                    // It lands late, even if its sender has died.
                    let (late, delay) =
                        (store.clone(), HANG * (runtime.random() % 100) as u32 / 100);
                    let land = async move {
                        late.runtime.sleep(delay).await;
                        drop(late.apply(&call));
                    };
                    store.runtime.spawn(Priority::Foreground, Box::pin(land));
                    runtime.sleep(HANG).await;
                }
                _ => drop(store.apply(&call)),
            }
            Err(io::Error::other("the connection was reset"))
        })
    }
}
