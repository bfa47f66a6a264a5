//! The host of the Raft engine that replicates the metadata log. It lives on the first core.
//!
//! A lone node is a group of one on the same code. It has nobody to hear from, so it has no clock.

mod contact;
mod engine;
pub mod log;
mod transport;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;

use self::contact::Contacts;
use self::engine::{Engine, Write};
use self::transport::Transport;
use crate::client::peer::Dialer;
use crate::config::Voter;
use crate::io::sync::Notify;
use crate::io::{Priority, Runtime};
use crate::metadata::{Image, Record, record};
use crate::protocol::peer::{Entry, RaftMessage};
use crate::protocol::{ApiError, ErrorCode};
use crate::quorum::log::{Ballot, MetadataLog};

/// A decision's records are cut into entries of about this size.
const ENTRY_BYTES: usize = 1 << 20;

/// This node's member of the Raft group, with the metadata that the group has committed.
pub struct Quorum {
    runtime: Rc<dyn Runtime>,
    engine: RefCell<Engine>,
    /// `None` on a lone node.
    transport: Option<Transport>,
    voters: Vec<Voter>,
    incarnation: u64,
    contacts: RefCell<Contacts>,
    writes: RefCell<VecDeque<Write>>,
    /// When the write in progress began.
    writing_since: Cell<Option<Duration>>,
    /// Set while the engine is ahead of a log that could not be written, and so must do nothing.
    halt: RefCell<Option<writer::Halt>>,
    /// How many writes have failed, and why the last did.
    failures: RefCell<(u64, Option<ApiError>)>,
    wake_writer: Notify,
    /// Signalled when the image, the leader or the term may have changed.
    pub changed: Notify,
}

impl Quorum {
    pub fn start(
        runtime: Rc<dyn Runtime>,
        log: MetadataLog,
        incarnation: u64,
        peers: Option<(Rc<Dialer>, Vec<Voter>)>,
    ) -> Rc<Self> {
        let (dialer, voters) = peers.unzip();
        let quorum = Rc::new(Self {
            engine: RefCell::new(Engine::new(log.state().clone())),
            transport: dialer.map(|dialer| Transport::new(runtime.clone(), dialer)),
            voters: voters.unwrap_or_default(),
            incarnation,
            contacts: RefCell::default(),
            writes: RefCell::default(),
            writing_since: Cell::new(None),
            halt: RefCell::new(None),
            failures: RefCell::default(),
            wake_writer: Notify::default(),
            changed: Notify::default(),
            runtime: runtime.clone(),
        });
        runtime.spawn(Priority::Foreground, Box::pin(quorum.clone().write_all(log)));
        if quorum.transport.is_some() {
            runtime.spawn(Priority::Foreground, Box::pin(quorum.clone().keep_time()));
        }
        quorum.lead_if_alone();
        quorum
    }

    /// The metadata as of the last entry that is known here to be committed.
    pub fn image(&self) -> Image {
        self.engine.borrow().durable().image.clone()
    }

    pub fn image_version(&self) -> u64 {
        self.engine.borrow().durable().image.version()
    }

    pub fn ballot(&self) -> Ballot {
        self.engine.borrow().durable().ballot.clone()
    }

    /// The term in which this node leads, if it does.
    pub fn leading_term(&self) -> Option<u64> {
        let engine = self.engine.borrow();
        (engine.is_leader() && self.halt.borrow().is_none()).then(|| engine.term())
    }

    /// Waits until the image is the one that the next entry will apply to. NOT_CONTROLLER means
    /// that another node must decide.
    pub async fn until_current(&self) -> Result<(), ApiError> {
        let failures = self.failures.borrow().0;
        self.lead_if_alone();
        let is_current = || self.engine.borrow().has_applied_all();
        self.changed.until(|| self.leading_term().is_none() || is_current()).await;
        match self.leading_term() {
            Some(_) => Ok(()),
            None => Err(self
                .failure_since(failures)
                .filter(|_| self.transport.is_none())
                .unwrap_or_else(not_controller)),
        }
    }

    /// Commits records that were decided on the image just after [`Quorum::until_current`]. After any
    /// error but NOT_CONTROLLER, some of them from the first on may yet be committed.
    pub async fn commit(&self, records: &[Record]) -> Result<(), ApiError> {
        let (term, failures) = (self.leading_term(), self.failures.borrow().0);
        // Every other member would stop at an entry that does not fit.
        let mut image = self.image();
        if image.members().len() > 1 {
            (records.iter().try_for_each(|record| image.apply(record))).map_err(|error| {
                ApiError::new(ErrorCode::UNKNOWN_SERVER_ERROR, error.to_string())
            })?;
        }
        if self.drive(|engine| engine.propose(&entries(records))) != Some(true) {
            return Err(not_controller());
        }
        let last = self.engine.borrow().last_index();
        self.changed.until(|| self.leading_term() != term || self.ballot().commit >= last).await;
        let durable = self.engine.borrow();
        if durable.durable().ballot.commit >= last && Some(durable.durable().commit_term) == term {
            return Ok(());
        }
        let message = "The controller changed meanwhile, so the change may or may not be made.";
        Err(self
            .failure_since(failures)
            .unwrap_or_else(|| ApiError::new(ErrorCode::REQUEST_TIMED_OUT, message)))
    }

    /// Has the voter that is furthest along take over, if this node leads and there is one.
    pub async fn hand_over(&self, patience: Duration) {
        let (image, standing, own) = (self.image(), self.standing(), self.ballot().member_id);
        let others = image.members().iter().filter(|it| it.is_voter && it.id != own);
        let heard = others.filter_map(|it| Some((it.id, *standing.members.get(&it.id)?)));
        let heir =
            heard.min_by_key(|(_, contact)| (std::cmp::Reverse(contact.matched), contact.silence));
        if let Some((heir, _)) = heir.filter(|_| self.leading_term().is_some()) {
            self.drive(|engine| engine.hand_over(heir));
            let replaced = || self.engine.borrow().leader().is_some_and(|leader| leader != own);
            self.runtime.timeout(patience, self.changed.until(replaced)).await;
        }
    }

    fn failure_since(&self, count: u64) -> Option<ApiError> {
        let (failures, last) = &*self.failures.borrow();
        last.clone().filter(|_| *failures > count)
    }

    fn lead_if_alone(&self) {
        let idle = self.is_idle();
        self.drive(|engine| {
            (idle && engine.is_sole_voter() && !engine.is_leader()).then(|| engine.campaign())
        });
    }

    fn is_idle(&self) -> bool {
        self.writing_since.get().is_none() && self.writes.borrow().is_empty()
    }

    /// Gives the engine an input, unless it is halted, and carries out what follows.
    fn drive<T>(&self, input: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        if self.halt.borrow().is_some() {
            return None;
        }
        let (engine, mut outgoing) = (&mut *self.engine.borrow_mut(), Vec::new());
        let before = (engine.term(), engine.leader(), engine.has_applied_all());
        let output = input(engine);
        while let Some((messages, write)) = engine.poll() {
            outgoing.extend(messages);
            if write.update.is_none() && self.is_idle() {
                outgoing.extend(engine.written(write, None));
            } else {
                self.writes.borrow_mut().push_back(write);
                self.wake_writer.notify();
            }
        }
        if before != (engine.term(), engine.leader(), engine.has_applied_all()) {
            if engine.is_leader() && (before.0, before.1) != (engine.term(), engine.leader()) {
                self.contacts.borrow_mut().begin_term(self.runtime.now());
            }
            self.changed.notify();
        }
        self.send(engine, outgoing);
        Some(output)
    }

    fn send(&self, engine: &Engine, messages: Vec<RaftMessage>) {
        for message in messages {
            if let Some((transport, address)) =
                self.transport.as_ref().zip(self.address_of(engine, message.to))
            {
                transport.send(address, RaftMessage { incarnation: self.incarnation, ..message });
            }
        }
    }
}

fn not_controller() -> ApiError {
    ApiError::new(ErrorCode::NOT_CONTROLLER, "This broker is not the controller.")
}

/// A change of members gets an entry to itself.
fn entries(records: &[Record]) -> Vec<Entry> {
    let changes_members = |record: &Record| matches!(record, Record::MembersChanged(_));
    let (mut entries, mut packed) = (Vec::new(), BytesMut::new());
    for (index, record) in records.iter().enumerate() {
        record::pack_into(&mut packed, record);
        let alone = changes_members(record);
        if alone
            || packed.len() >= ENTRY_BYTES
            || records.get(index + 1).is_none_or(changes_members)
        {
            let records = std::mem::take(&mut packed).freeze();
            entries.push(Entry { changes_members: alone, records, ..Entry::default() });
        }
    }
    entries
}
