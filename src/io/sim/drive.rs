//! A simulated drive: the controls that a test holds, and the life of an operation in flight.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::content::{Content, Stamp};
use super::executor::Executor;
use super::faults::{Fate, Faults, Health, OpKind};
use super::loss::Loss;
use super::volume::{Volume, os_error};
use crate::io::{Disk, Op};

/// A handle on one drive. Clones share it, and it outlives crashes; open files do not.
///
/// A predicate sees each operation once, as it starts. The path is the one that a file was opened
/// by, a rename's target, or the drive's root for `SyncAll` and `Space`.
#[derive(Clone)]
pub struct Drive(pub(super) Rc<State>);

/// Carries out an operation, given its fate and the stamp of its start.
pub(super) trait Effect<T>:
    FnOnce(&mut Volume, Fate, Stamp) -> io::Result<T> + 'static
{
}
impl<T, F: FnOnce(&mut Volume, Fate, Stamp) -> io::Result<T> + 'static> Effect<T> for F {}

type Finish = Box<dyn FnOnce(&mut Volume, Fate)>;

struct InFlight {
    kind: OpKind,
    fate: Fate,
    finish: Finish,
}

/// All of one simulated drive, which its handles share.
pub(super) struct State {
    pub root: PathBuf,
    /// Counts crashes, so that files opened before one are closed after it.
    pub generation: Cell<u64>,
    executor: Rc<Executor>,
    rng: RefCell<Rng>,
    latency: Cell<Duration>,
    volume: RefCell<Volume>,
    faults: RefCell<Faults>,
    in_flight: RefCell<BTreeMap<Stamp, InFlight>>,
}

impl Drive {
    pub(super) fn new(executor: Rc<Executor>, root: &Path) -> Self {
        Self(Rc::new(State {
            root: root.into(),
            generation: Cell::default(),
            rng: executor.fork_rng().into(),
            latency: Duration::from_micros(200).into(),
            volume: Volume::new(executor.fork_rng(), root).into(),
            faults: RefCell::default(),
            in_flight: RefCell::default(),
            executor,
        }))
    }

    pub fn disk(&self) -> Rc<dyn Disk> {
        Rc::new(self.clone())
    }

    /// Sets the usual time of an operation (200 µs at first). One in 16 takes ten times as long.
    pub fn set_latency(&self, latency: Duration) {
        self.0.latency.set(latency);
    }

    /// Makes growth past `bytes` give ENOSPC. A file takes its length in whole blocks until it is
    /// removed.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.volume.borrow_mut().capacity_bytes = Some(bytes);
    }

    /// Sets the capacity so that only `bytes` are free, as if something else had taken the rest.
    pub fn fill_leaving(&self, bytes: u64) {
        let space = self.0.volume.borrow().space();
        self.set_capacity(space.total - space.available + bytes);
    }

    pub fn clear_capacity(&self) {
        self.0.volume.borrow_mut().capacity_bytes = None;
    }

    pub fn set_health(&self, health: Health) {
        self.0.faults.borrow_mut().health = health;
    }

    /// Gives EIO to this share of operations, from 0 to 1; see [`Drive::fail_when`].
    pub fn fail_at_rate(&self, rate: f64) {
        self.0.faults.borrow_mut().failure_rate = rate;
    }

    /// Gives EIO to the chosen operations. A failed write may be partly applied. The sectors of a
    /// failed sync stay readable, but no later sync makes them durable unless they are rewritten.
    pub fn fail_when(&self, predicate: impl FnMut(OpKind, &Path) -> bool + 'static) {
        self.0.faults.borrow_mut().fail = Some(Box::new(predicate));
    }

    /// Makes the chosen syncs succeed without doing anything.
    pub fn skip_syncs_when(&self, predicate: impl FnMut(OpKind, &Path) -> bool + 'static) {
        self.0.faults.borrow_mut().skip_sync = Some(Box::new(predicate));
    }

    /// Makes the chosen operations take a thousand times as long.
    pub fn slow_when(&self, predicate: impl FnMut(OpKind, &Path) -> bool + 'static) {
        self.0.faults.borrow_mut().slow = Some(Box::new(predicate));
    }

    /// Restores the drive's health and forgets the failure rate and the predicates.
    pub fn heal(&self) {
        self.0.faults.take();
    }

    /// Every file under the root with its size, in order of path.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        self.0.volume.borrow().files()
    }

    pub(super) fn is_file(&self, path: &Path) -> bool {
        self.0.volume.borrow().file(path).is_ok()
    }

    /// What a read of the whole file would give, if there is such a file.
    pub fn contents(&self, path: impl AsRef<Path>) -> Option<Bytes> {
        let content = self.0.volume.borrow().file(path.as_ref()).ok()?;
        Some(content.borrow().read(0, usize::MAX))
    }

    /// Flips bit 0 to 7 of the byte at `position`, and makes the file's bytes durable. The page
    /// cache loses the file, so the next read sees the flip.
    pub fn flip_bit(&self, path: impl AsRef<Path>, position: u64, bit: u8) {
        self.damage(path.as_ref(), |content, stamp| {
            let byte = *content.read(position, 1).first().expect("the byte is within the file");
            content.write(stamp, position, &[byte ^ (1 << bit)]);
        });
    }

    /// Sets the file's size, and makes its bytes durable.
    pub fn truncate(&self, path: impl AsRef<Path>, size: u64) {
        self.damage(path.as_ref(), |content, stamp| content.set_size(stamp, size));
    }

    fn damage(&self, path: &Path, change: impl FnOnce(&mut Content, Stamp)) {
        let mut volume = self.0.volume.borrow_mut();
        let content =
            volume.file(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        change(&mut content.borrow_mut(), volume.stamp());
        content.borrow_mut().sync(Stamp::MAX);
        content.borrow_mut().evict();
    }

    /// Makes the page cache show zeros from `position` on until the file is evicted, as a page does
    /// that was read beside a direct write to it.
    pub fn make_cache_stale(&self, path: impl AsRef<Path>, position: u64) {
        let content = self.0.volume.borrow().file(path.as_ref()).expect("the file exists");
        content.borrow_mut().make_stale(position);
    }

    /// Makes every sync of the whole drive do its work and then give EIO, as it does while another
    /// program's write-back is failing.
    pub fn report_foreign_errors(&self) {
        self.0.volume.borrow_mut().has_foreign_errors = true;
    }

    /// Ends the operations in flight, in any order, each getting as far as `loss` lets it.
    pub(super) fn abandon_operations(&self, loss: Loss) {
        let mut abandoned: Vec<_> = self.0.in_flight.take().into_values().collect();
        let (mut rng, mut volume) = (self.0.rng.borrow_mut(), self.0.volume.borrow_mut());
        rng.shuffle(&mut abandoned);
        for InFlight { kind, fate, finish } in abandoned {
            match fate {
                Fate::Succeed if kind == OpKind::Write => {
                    finish(&mut volume, Fate::Interrupt(loss))
                }
                Fate::Succeed if !kind.is_sync() && loss.keeps(&mut rng) => {
                    finish(&mut volume, fate);
                }
                _ => {}
            }
        }
        volume.forget_errors();
        self.0.generation.update(|generation| generation + 1);
    }

    pub(super) fn lose_power(&self, loss: Loss) {
        self.0.volume.borrow_mut().lose_power(loss);
    }

    /// An operation that starts now or at its first poll, since the traits allow either.
    pub(super) fn submit<T: 'static>(
        &self,
        kind: OpKind,
        path: &Path,
        effect: impl Effect<T>,
    ) -> Op<T> {
        if self.0.rng.borrow_mut().bool() {
            return self.start(kind, path, effect);
        }
        let (drive, path) = (self.clone(), path.to_owned());
        Box::pin(async move { drive.start(kind, &path, effect).await })
    }

    fn start<T: 'static>(&self, kind: OpKind, path: &Path, effect: impl Effect<T>) -> Op<T> {
        let state = &self.0;
        if !state.executor.admit_operation() {
            return Box::pin(pending());
        }
        let mut rng = state.rng.borrow_mut().fork();
        let fate = state.faults.borrow_mut().decide(kind, path, &mut rng);
        let started = state.volume.borrow_mut().stamp();

        let reply = Rc::new(Reply { result: None.into(), due: false.into(), waker: None.into() });
        let sender = reply.clone();
        let finish: Finish = Box::new(move |volume: &mut Volume, fate| {
            sender.result.set(Some(match fate {
                Fate::Refuse(code) => os_error(code),
                _ => effect(volume, fate, started),
            }));
        });
        // A change shows as it completes, but a read may be stale by then.
        if kind.is_read_only() && rng.bool() {
            finish(&mut state.volume.borrow_mut(), fate);
        } else {
            state.in_flight.borrow_mut().insert(started, InFlight { kind, fate, finish });
        }

        // Few distinct delays, so that completions often coincide and their tasks race.
        let quarters = rng.u32(1..8) * if rng.u8(..16) == 0 { 10 } else { 1 };
        let (drive, notice) = (self.clone(), reply.clone());
        let latency = state.latency.get() * state.faults.borrow_mut().slowdown(kind, path);
        state.executor.complete_after(latency * quarters / 4, move || {
            if let Some(operation) = drive.0.in_flight.borrow_mut().remove(&started) {
                (operation.finish)(&mut drive.0.volume.borrow_mut(), operation.fate);
            }
            notice.due.set(true);
            notice.waker.take().into_iter().for_each(Waker::wake);
        });
        Box::pin(poll_fn(move |context| reply.poll(context)))
    }
}

/// An operation's result, withheld until its delay has passed.
struct Reply<T> {
    result: Cell<Option<io::Result<T>>>,
    due: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl<T> Reply<T> {
    fn poll(&self, context: &Context<'_>) -> Poll<io::Result<T>> {
        if self.due.get() {
            return Poll::Ready(self.result.take().expect("it is not polled after its end"));
        }
        self.waker.set(Some(context.waker().clone()));
        Poll::Pending
    }
}
