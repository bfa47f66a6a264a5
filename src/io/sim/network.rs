//! A simulated network. Frames are delayed, held up by partitions that may go one way only, and
//! lost or overtaken when their link breaks.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use crate::io::network::{DetachedLink, Link, Network, SILENCE_MAX};
use crate::io::sync::Notify;
use crate::io::{Chunk, Op, Runtime};

/// How often something that a partition holds up looks again.
const RETRY: Duration = Duration::from_millis(200);

/// The controls that a test holds. Clones share them.
#[derive(Clone)]
pub struct Net(Rc<State>);

struct State {
    runtime: Rc<dyn Runtime>,
    rng: RefCell<Rng>,
    hosts: RefCell<BTreeMap<String, Rc<Host>>>,
    /// When each direction was cut, by its source and its target.
    cuts: RefCell<BTreeMap<(String, String), Duration>>,
    /// The chance that a frame is late, and that it breaks its link.
    rates: Cell<(f64, f64)>,
    parcels: RefCell<slab::Slab<Rc<End>>>,
}

/// One life of a process.
struct Host {
    address: String,
    /// Once it has ended, whether its machine still answers.
    closed: Cell<Option<bool>>,
    arrivals: RefCell<VecDeque<Rc<End>>>,
    arrived: Notify,
    outgoing: RefCell<Vec<Weak<Pipe>>>,
}

/// One direction of a link.
struct Pipe {
    route: (String, String),
    /// Frames with their times of arrival. `None` ends the stream.
    frames: RefCell<VecDeque<(Duration, Option<Bytes>)>>,
    ended: Cell<bool>,
    changed: Notify,
}

struct End {
    net: Net,
    outgoing: Rc<Pipe>,
    incoming: Rc<Pipe>,
}

/// One machine's way into the simulated network.
#[derive(Clone)]
pub(super) struct Port(Net, Rc<Host>);

impl Net {
    pub(super) fn new(runtime: Rc<dyn Runtime>, rng: Rng) -> Self {
        let (hosts, cuts, rates, parcels) = Default::default();
        Self(Rc::new(State { runtime, rng: rng.into(), hosts, cuts, rates, parcels }))
    }

    /// Holds up everything from one address to another, but not what comes back.
    pub fn cut(&self, from: &str, to: &str) {
        let mut cuts = self.0.cuts.borrow_mut();
        cuts.entry((from.to_owned(), to.to_owned())).or_insert(self.0.runtime.now());
    }

    pub fn heal(&self) {
        self.0.cuts.take();
    }

    /// Sets the chance, from 0 to 1, that a frame is up to two seconds late, and that it breaks its
    /// link.
    pub fn set_fault_rates(&self, late: f64, breaks: f64) {
        self.0.rates.set((late, breaks));
    }

    pub(super) fn listen(&self, address: &str) -> Port {
        let (closed, arrivals, arrived, outgoing) = Default::default();
        let host = Rc::new(Host { address: address.into(), closed, arrivals, arrived, outgoing });
        self.0.hosts.borrow_mut().insert(address.into(), host.clone());
        Port(self.clone(), host)
    }

    fn delay(&self) -> Duration {
        let mut rng = self.0.rng.borrow_mut();
        let most = if rng.f64() < self.0.rates.get().0 { 2_000_000 } else { 400 };
        Duration::from_micros(rng.u64(50..most))
    }

    fn cut_for(&self, route: &(String, String)) -> Option<Duration> {
        Some(self.0.runtime.now() - *self.0.cuts.borrow().get(route)?)
    }

    fn push(&self, pipe: &Pipe, frame: Option<Bytes>, delay: Duration) {
        if !pipe.ended.get() {
            pipe.ended.set(frame.is_none());
            pipe.frames.borrow_mut().push_back((self.0.runtime.now() + delay, frame));
            pipe.changed.notify();
        }
    }

    /// Ends a stream, and loses any number of the frames at its end.
    fn sever(&self, pipe: &Pipe, noticed_after: Duration) {
        let kept = self.0.rng.borrow_mut().usize(..=pipe.frames.borrow().len());
        if !pipe.ended.get() {
            pipe.frames.borrow_mut().truncate(kept);
        }
        self.push(pipe, None, noticed_after);
    }
}

impl Port {
    pub fn close(&self, powered: bool) {
        self.1.closed.set(Some(powered));
        for pipe in self.1.outgoing.take().iter().filter_map(Weak::upgrade) {
            self.0.sever(&pipe, if powered { self.0.delay() } else { SILENCE_MAX });
        }
        self.1.arrivals.take();
    }

    fn pipe(from: &Host, to: &Host) -> Rc<Pipe> {
        let (route, (frames, ended, changed)) =
            ((from.address.clone(), to.address.clone()), Default::default());
        let pipe = Rc::new(Pipe { route, frames, ended, changed });
        from.outgoing.borrow_mut().retain(|pipe| pipe.strong_count() > 0);
        from.outgoing.borrow_mut().push(Rc::downgrade(&pipe));
        pipe
    }

    async fn reach(self, address: String) -> io::Result<Rc<dyn Link>> {
        let (Self(net, own), route) = (&self, (self.1.address.clone(), address.clone()));
        let back = (address.clone(), own.address.clone());
        net.0.runtime.sleep(net.delay()).await;
        loop {
            let host = net.0.hosts.borrow().get(&address).cloned();
            let clear = net.cut_for(&route).or(net.cut_for(&back)).is_none();
            match host.map(|host| (host.closed.get(), host)) {
                Some((None, host)) if clear => {
                    let (there, here) = (Self::pipe(own, &host), Self::pipe(&host, own));
                    let end =
                        |outgoing, incoming| Rc::new(End { net: net.clone(), outgoing, incoming });
                    host.arrivals.borrow_mut().push_back(end(here.clone(), there.clone()));
                    host.arrived.notify();
                    return Ok(end(there, here));
                }
                None | Some((Some(true), _)) if clear => Err(ErrorKind::ConnectionRefused)?,
                _ => net.0.runtime.sleep(RETRY).await,
            }
        }
    }
}

impl Network for Port {
    fn connect(&self, address: &str) -> Op<Rc<dyn Link>> {
        Box::pin(self.clone().reach(address.to_owned()))
    }

    fn accept(&self) -> Op<Rc<dyn Link>> {
        let host = self.1.clone();
        Box::pin(async move {
            host.arrived.until(|| !host.arrivals.borrow().is_empty()).await;
            Ok(host.arrivals.borrow_mut().pop_front().expect("one has arrived") as Rc<dyn Link>)
        })
    }

    fn adopt(&self, detached: DetachedLink) -> io::Result<Rc<dyn Link>> {
        Ok(self.0.0.parcels.borrow_mut().remove(*detached.downcast().expect("it is a key")))
    }
}

impl Link for End {
    fn send(&self, frame: VecDeque<Chunk>) -> Op<()> {
        let Self { net, outgoing, incoming } = self;
        let unlucky = net.0.rng.borrow_mut().f64() < net.0.rates.get().1;
        if unlucky || net.cut_for(&outgoing.route) > Some(SILENCE_MAX) {
            [outgoing, incoming].iter().for_each(|pipe| net.sever(pipe, net.delay()));
        }
        let ends = |(due, frame): &(Duration, Option<Bytes>)| {
            frame.is_none() && *due <= net.0.runtime.now()
        };
        if outgoing.ended.get() || incoming.frames.borrow().back().is_some_and(ends) {
            return Box::pin(ready(Err(ErrorKind::BrokenPipe.into())));
        }
        let mut bytes = Vec::new();
        for chunk in frame {
            let Chunk::Memory(piece) = chunk else { unreachable!("simulated files lend memory") };
            bytes.extend_from_slice(&piece);
        }
        net.push(outgoing, Some(bytes.into()), net.delay());
        Box::pin(ready(Ok(())))
    }

    fn receive(&self, max_bytes: usize) -> Op<Bytes> {
        let (net, pipe) = (self.net.clone(), self.incoming.clone());
        Box::pin(async move {
            loop {
                pipe.changed.until(|| !pipe.frames.borrow().is_empty()).await;
                let (due, frame) = pipe.frames.borrow()[0].clone();
                match (due.saturating_sub(net.0.runtime.now()), net.cut_for(&pipe.route)) {
                    (Duration::ZERO, None) => {
                        let frame = frame.ok_or(ErrorKind::UnexpectedEof)?;
                        assert!(frame.len() <= max_bytes, "a frame has {} bytes", frame.len());
                        pipe.frames.borrow_mut().pop_front();
                        return Ok(frame);
                    }
                    // The sender's end says so too, though it cannot get the word through.
                    (_, Some(cut)) if cut > SILENCE_MAX && frame.is_none() => {
                        return Err(ErrorKind::TimedOut.into());
                    }
                    (Duration::ZERO, Some(_)) => net.0.runtime.sleep(RETRY).await,
                    (wait, _) => net.0.runtime.sleep(wait).await,
                }
            }
        })
    }

    fn detach(self: Rc<Self>) -> io::Result<DetachedLink> {
        Ok(Box::new(self.net.clone().0.parcels.borrow_mut().insert(self)))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.net.push(&self.outgoing, None, self.net.delay());
    }
}
