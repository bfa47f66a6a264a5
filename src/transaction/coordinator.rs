//! The transactional ids of one partition: loading, timers and changes of state.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use bytes::Bytes;

use super::records::{self, ONGOING, PREPARE_COMMIT, ReplayError, State};
use crate::config;
use crate::group::{Budget, Charge, Claimant, Record, Time};
use crate::protocol::{ErrorCode, Str};

/// One call of `expire` stops after this many ids, to let other work run.
const EXPIRE_STEPS: usize = 256;
const WARNING_INTERVAL_MS: u64 = 10_000;
/// What an id, a topic and a partition cost beside their names, in collections that have slack.
pub(super) const ID_BYTES: usize = 2 * size_of::<(Str, Entry, (u64, Str))>();
pub(super) const TOPIC_BYTES: usize = 2 * size_of::<records::Topic>();
pub(super) const PARTITION_BYTES: usize = 8;

/// A transaction coordinator's timeouts.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
}

impl From<&config::Settings> for Settings {
    fn from(broker: &config::Settings) -> Self {
        // The settings table keeps each duration within the type that it is cast to.
        Self {
            max_timeout_ms: broker.transaction_max_timeout.as_millis() as i32,
            id_expiration_ms: broker.transactional_id_expiration.as_millis() as i64,
        }
    }
}

/// The markers of a transaction that has been decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub transactional_id: Str,
    pub producer_id: i64,
    pub epoch: i16,
    pub committed: bool,
    pub raises_epoch: bool,
    pub partitions: Vec<(Str, i32)>,
}

/// One transactional id in memory: its stored state and its deadline.
pub(super) struct Entry {
    pub state: State,
    /// When an open transaction times out, or an unused id expires.
    deadline_ms: Option<u64>,
    charge: Charge,
}

/// The state machine of one partition of `__transaction_state`. Its host must:
///
/// 1. Feed the partition's records to [`replay`](Self::replay), then call [`loaded`](Self::loaded).
/// 2. Pass on each request, and call [`expire`](Self::expire) at
///    [`next_deadline`](Self::next_deadline).
/// 3. After each call, append the [records](Self::take_records). State changes before they are
///    committed, so every reply waits for all records so far.
/// 4. Once they are committed, write the markers of each [delivery](Self::take_deliveries), and when
///    those are committed too, call [`complete`](Self::complete).
/// 5. If an append fails, drop the coordinator and load a new one.
pub struct Coordinator {
    pub(super) settings: Settings,
    pub(super) entries: BTreeMap<Str, Entry>,
    pub(super) spare_producer_id: Option<i64>,
    budget: Budget,
    deadlines: BTreeSet<(u64, Str)>,
    records: Vec<Record>,
    deliveries: Vec<Delivery>,
    next_warning_ms: u64,
}

impl Coordinator {
    pub fn new(settings: Settings, budget: Budget) -> Self {
        let (entries, spare_producer_id, deadlines, records, deliveries) = Default::default();
        Self {
            settings,
            entries,
            spare_producer_id,
            budget,
            deadlines,
            records,
            deliveries,
            next_warning_ms: 0,
        }
    }

    /// Loads one record. One of an unknown type is skipped.
    pub fn replay(&mut self, key: &Bytes, value: Option<&Bytes>) -> Result<(), ReplayError> {
        match records::decode(key, value)? {
            Some((id, Some(state))) => self.insert(&id, state),
            Some((id, None)) => drop(self.entries.remove(&id)),
            None => {}
        }
        Ok(())
    }

    /// Ends loading, and takes up the transactions that the last coordinator had decided.
    pub fn loaded(&mut self, now: Time) {
        for id in Vec::from_iter(self.entries.keys().cloned()) {
            self.follow_up(id, now);
        }
    }

    /// Takes up changed settings. Ids that are unused already expire by the new ones too.
    pub fn configure(&mut self, settings: Settings, now: Time) {
        let old = mem::replace(&mut self.settings, settings);
        if old.id_expiration_ms != settings.id_expiration_ms {
            let is_unused = |state: &State| state.status != ONGOING && !state.is_ending();
            let unused = self.entries.iter().filter(|(_, entry)| is_unused(&entry.state));
            for id in Vec::from_iter(unused.map(|(id, _)| id.clone())) {
                self.follow_up(id, now);
            }
        }
    }

    /// Gives the coordinator an id that no producer has had, for the next request that needs one.
    pub fn supply_producer_id(&mut self, id: i64) {
        self.spare_producer_id = Some(id);
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        mem::take(&mut self.records)
    }

    pub fn take_deliveries(&mut self) -> Vec<Delivery> {
        mem::take(&mut self.deliveries)
    }

    /// Whether the id's markers are being written, so that its requests are refused for now.
    pub fn is_ending(&self, id: &str) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.state.is_ending())
    }

    /// When to call `expire`, in the milliseconds of [`Time::monotonic_ms`].
    pub fn next_deadline(&self) -> Option<u64> {
        self.deadlines.first().map(|(deadline_ms, _)| *deadline_ms)
    }

    /// Acts on a bounded number of the deadlines up to and including `now`.
    pub fn expire(&mut self, now: Time) {
        for _ in 0..EXPIRE_STEPS {
            let due = self.deadlines.first().filter(|(at_ms, _)| *at_ms <= now.monotonic_ms);
            let Some((_, id)) = due.cloned() else { return };
            if self.entries[&id].state.status == ONGOING {
                tracing::info!(transactional_id = ?id, "aborting a transaction that has timed out");
                self.fence(&id, now);
            } else {
                self.deadlines.pop_first();
                self.entries.remove(&id);
                self.records.push(records::encode(&id, None));
            }
        }
    }

    pub(super) fn insert(&mut self, id: &Str, state: State) {
        let mut charge = self.budget.charge();
        charge.set(bytes_of(id, &state));
        self.entries.insert(id.detached(), Entry { state, deadline_ms: None, charge });
    }

    /// Changes the state of an id that exists, and queues its record.
    pub(super) fn update(&mut self, id: &str, now: Time, change: impl FnOnce(&mut State)) {
        let id = self.entries.get_key_value(id).expect("its state has been checked").0.clone();
        let entry = self.entries.get_mut(&id).expect("it was just found");
        let from = entry.state.status;
        change(&mut entry.state);
        let to = entry.state.status;
        assert!(records::is_valid_transition(from, to), "{id:?} went from status {from} to {to}");
        entry.state.updated_unix_ms = now.unix_ms;
        entry.charge.set(bytes_of(&id, &entry.state));
        self.records.push(records::encode(&id, Some(&entry.state)));
        // An open transaction keeps its deadline, so that setting the date does not move it.
        if !(from == ONGOING && to == ONGOING) {
            self.follow_up(id, now);
        }
    }

    /// Sets the id's deadline, or has its markers delivered.
    fn follow_up(&mut self, id: Str, now: Time) {
        let Some(Entry { state, deadline_ms, .. }) = self.entries.get_mut(&id) else { return };
        if let Some(old_ms) = deadline_ms.take() {
            self.deadlines.remove(&(old_ms, id.clone()));
        }
        if state.is_ending() {
            let topics = state.topics().iter();
            let partitions = topics.flat_map(|topic| {
                topic.partitions.iter().map(|index| (topic.name.clone(), *index))
            });
            return self.deliveries.push(Delivery {
                transactional_id: id,
                producer_id: state.producer_id,
                epoch: state.epoch,
                committed: state.status == PREPARE_COMMIT,
                raises_epoch: state.transaction_version >= super::records::RAISES_EPOCH_VERSION,
                partitions: partitions.collect(),
            });
        }
        let (since_ms, allowed_ms) = match state.status {
            ONGOING => (state.started_unix_ms, i64::from(state.timeout_ms).max(0)),
            _ => (state.updated_unix_ms, self.settings.id_expiration_ms),
        };
        let left_ms = allowed_ms - now.unix_ms.saturating_sub(since_ms).clamp(0, allowed_ms);
        self.deadlines.insert((*deadline_ms.insert(now.monotonic_ms + left_ms as u64), id));
    }

    /// Logs the cause of a refusal, since these replies have no room for a message.
    pub(super) fn admit(
        &mut self,
        id: &Str,
        bytes: usize,
        claimant: Claimant,
        now: Time,
    ) -> Result<(), ErrorCode> {
        if self.budget.has_room(bytes, claimant) {
            return Ok(());
        }
        if now.monotonic_ms >= self.next_warning_ms {
            self.next_warning_ms = now.monotonic_ms + WARNING_INTERVAL_MS;
            tracing::warn!(
                transactional_id = ?id,
                "refused a request: the memory for groups and transactions is full; lower \
                 transactional.id.expiration.ms or raise `memory`"
            );
        }
        Err(ErrorCode::POLICY_VIOLATION)
    }
}

fn bytes_of(id: &str, state: &State) -> usize {
    let topics = state.topics().iter();
    let topics =
        topics.map(|it| TOPIC_BYTES + it.name.len() + PARTITION_BYTES * it.partitions.len());
    ID_BYTES + id.len() + topics.sum::<usize>()
}
