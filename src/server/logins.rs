//! Ends a login when its user is deleted or gets another password.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::task::{Context, Waker};

use slab::Slab;

use crate::security::scram::Credential;
use crate::shard::Shard;

/// The tasks of a core's connections whose logins can end.
type Watchers = Rc<RefCell<Slab<Waker>>>;

thread_local! {
    static WATCHERS: OnceCell<Watchers> = const { OnceCell::new() };
}

/// A login by one of the cluster's users. Those of `sasl.users.file` change only with a restart.
pub struct ClusterLogin {
    user: String,
    /// All that the user had when the login was checked.
    credentials: Vec<Credential>,
    /// The last version of the metadata in which it still held.
    checked_version: Option<u64>,
    watching: Option<(Watchers, usize)>,
}

impl ClusterLogin {
    pub fn new(user: String, credentials: Vec<Credential>) -> Box<Self> {
        Box::new(Self { user, credentials, checked_version: None, watching: None })
    }

    /// The task that first asks is woken whenever the answer may have changed.
    pub fn is_revoked(&mut self, context: &Context<'_>, shard: &Rc<Shard>) -> bool {
        self.watching.get_or_insert_with(|| {
            let watchers = WATCHERS.with(|it| it.get_or_init(|| watch_users(shard)).clone());
            let key = watchers.borrow_mut().insert(context.waker().clone());
            (watchers, key)
        });
        let image = shard.image();
        let holds = self.checked_version == Some(image.version())
            || image.policy().users.credentials(&self.user) == Some(&self.credentials);
        self.checked_version = holds.then(|| image.version());
        !holds
    }
}

impl Drop for ClusterLogin {
    fn drop(&mut self) {
        if let Some((watchers, key)) = &self.watching {
            watchers.borrow_mut().remove(*key);
        }
    }
}

fn watch_users(shard: &Rc<Shard>) -> Watchers {
    let (watchers, owner, mut seen) = (Watchers::default(), shard.clone(), shard.image());
    let woken = watchers.clone();
    shard.spawn(async move {
        loop {
            let image = owner.image_after(seen.version()).await;
            if !image.policy().users.is_copy_of(&seen.policy().users) {
                woken.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
            }
            seen = image;
        }
    });
    watchers
}
