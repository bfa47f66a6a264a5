//! A coordinator under a virtual clock, with its records kept so that it can be loaded again.

use super::coordinator::Settings;
use super::*;
use crate::config;
use crate::group::{Budget, Record, Time};
use crate::protocol::{ErrorCode as Code, Str};

const ID: Str = Str::from_static("copier");
const TIMEOUT_MS: i32 = 10_000;
const LAST_EPOCH: i16 = i16::MAX - 1;
const OLD: bool = false;
const NEW: bool = true;

struct Host {
    coordinator: Coordinator,
    budget: Budget,
    log: Vec<Record>,
    delivered: Vec<Delivery>,
    now: Time,
    next_producer_id: i64,
}

fn settings() -> Settings {
    (&config::Settings::default()).into()
}

fn orders(indexes: &[i32]) -> Vec<(Str, i32)> {
    indexes.iter().map(|index| ("orders".into(), *index)).collect()
}

impl Host {
    fn with_memory(bytes: usize) -> Self {
        let (budget, (log, delivered)) = (Budget::new(bytes, 0), Default::default());
        let now = Time { monotonic_ms: 0, unix_ms: 1_700_000_000_000 };
        let coordinator = Coordinator::new(settings(), budget.clone());
        Self { coordinator, budget, log, delivered, now, next_producer_id: 100 }
    }

    /// With a transaction open in partitions 0 and 1.
    fn open_at(epoch: i16) -> (Self, Identity) {
        let mut host = Self::with_memory(1 << 20);
        let producer = Identity { epoch, ..host.init(None).unwrap() };
        host.coordinator.update(&ID, host.now, |state| state.epoch = epoch);
        host.add(producer, &[1, 0]).unwrap();
        (host, producer)
    }

    /// Does as a shard does: it supplies ids, writes markers, and asks again.
    fn ask<T>(
        &mut self,
        request: impl Fn(&mut Coordinator, Time) -> Result<T, Code>,
    ) -> Result<T, Code> {
        loop {
            let outcome = request(&mut self.coordinator, self.now);
            self.deliver();
            match outcome {
                Err(NEEDS_PRODUCER_ID) => {
                    self.coordinator.supply_producer_id(self.next_producer_id)
                }
                Err(Code::CONCURRENT_TRANSACTIONS) => continue,
                outcome => return outcome,
            }
            self.next_producer_id += 1;
        }
    }

    fn deliver(&mut self) {
        for delivery in self.coordinator.take_deliveries() {
            self.coordinator.complete(&delivery.transactional_id, self.now);
            self.delivered.push(delivery);
        }
    }

    fn init(&mut self, sender: Option<Identity>) -> Result<Identity, Code> {
        self.ask(|it, now| it.init(&ID, TIMEOUT_MS, sender, now))
    }

    fn add(&mut self, sender: Identity, indexes: &[i32]) -> Result<(), Code> {
        self.ask(|it, now| it.add(&ID, sender, &orders(indexes), now))
    }

    fn end(
        &mut self,
        sender: Identity,
        committed: bool,
        raises_epoch: bool,
    ) -> Result<Identity, Code> {
        self.ask(|it, now| it.end(&ID, sender, End { committed, raises_epoch }, now))
    }

    fn advance(&mut self, ms: i64) {
        self.now = Time {
            monotonic_ms: self.now.monotonic_ms + ms as u64,
            unix_ms: self.now.unix_ms + ms,
        };
        self.coordinator.expire(self.now);
        self.deliver();
    }

    fn restart(&mut self) {
        self.log.extend(self.coordinator.take_records());
        self.coordinator = Coordinator::new(settings(), self.budget.clone());
        assert_eq!(self.budget.used_bytes(), 0);
        self.log.iter().for_each(|it| self.coordinator.replay(&it.key, it.value.as_ref()).unwrap());
        self.coordinator.loaded(self.now);
    }

    fn state(&self) -> Result<String, Code> {
        Ok(self.coordinator.describe(&ID)?.transaction_state.to_string())
    }

    /// The outcome and epoch of each marker so far.
    fn markers(&self) -> Vec<(bool, i16)> {
        self.delivered.iter().map(|it| (it.committed, it.epoch)).collect()
    }
}

#[test]
fn only_partitions_that_were_added_are_in_the_transaction() {
    let (mut host, producer) = Host::open_at(0);
    let verify = |host: &Host| host.coordinator.verify(&ID, producer, &orders(&[0, 2]));
    assert_eq!(verify(&host), Ok(vec![true, false]));
    assert_eq!(host.end(producer, true, OLD), Ok(producer));
    assert_eq!(host.delivered[0].partitions, orders(&[0, 1]));
    assert_eq!(verify(&host), Ok(vec![false, false]));
}

#[test]
fn a_delayed_end_cannot_end_the_next_transaction() {
    let (mut host, first) = Host::open_at(0);
    let second = host.end(first, true, NEW).unwrap();
    assert_eq!(host.end(first, true, NEW), Ok(second), "a repeat gets the same answer");
    assert_eq!(host.end(first, false, NEW), Err(Code::INVALID_TXN_STATE));
    host.add(second, &[0]).unwrap();
    assert_eq!(host.end(first, true, NEW), Err(Code::PRODUCER_FENCED));
    assert_eq!((host.state(), host.markers()), (Ok("Ongoing".into()), vec![(true, 1)]));
}

#[test]
fn a_decision_is_carried_out_by_the_next_coordinator() {
    let (mut host, producer) = Host::open_at(0);
    let end = End { committed: true, raises_epoch: NEW };
    let next = host.coordinator.end(&ID, producer, end, host.now).unwrap();
    host.restart();
    assert_eq!(host.coordinator.add(&ID, next, &[], host.now), Err(Code::CONCURRENT_TRANSACTIONS));
    host.advance(2 * i64::from(TIMEOUT_MS));
    assert_eq!(host.markers(), [(true, 1)]);
    assert_eq!(host.end(producer, true, NEW), Ok(next));
}

#[test]
fn a_new_producer_aborts_what_the_old_one_has_open_and_fences_it() {
    let (mut host, old) = Host::open_at(0);
    let new = host.init(None).unwrap();
    assert_eq!((new, host.markers()), (Identity { epoch: 2, ..old }, vec![(false, 1)]));
    host.add(new, &[0]).unwrap();
    let refusals = [host.end(old, true, OLD), host.end(old, false, NEW), host.init(Some(old))];
    assert_eq!(refusals, [Err(Code::PRODUCER_FENCED); 3]);
    assert_eq!(host.state().unwrap(), "Ongoing");
}

#[test]
fn a_transaction_times_out_from_its_start_whatever_happens_meanwhile() {
    let (mut host, producer) = Host::open_at(0);
    host.advance(4000);
    host.add(producer, &[2]).unwrap();
    host.advance(4000);
    host.restart();
    host.advance(1999);
    assert_eq!(host.markers(), []);
    host.advance(1);
    assert_eq!(host.markers(), [(false, 1)]);
    assert_eq!(host.end(producer, true, NEW), Err(Code::INVALID_TXN_STATE));
    host.restart();
    assert_eq!(host.init(Some(producer)), Ok(Identity { epoch: 1, ..producer }), "it may go on");
}

#[test]
fn a_producer_whose_epochs_run_out_gets_a_new_id_however_that_happens() {
    type Way = fn(&mut Host, Identity) -> Result<Identity, Code>;
    let ways: [(i64, Way); 4] = [
        (0, |host, old| host.end(old, true, NEW)),
        (0, |host, old| host.init(Some(old))),
        (TIMEOUT_MS.into(), |host, old| host.end(old, false, NEW)),
        (TIMEOUT_MS.into(), |host, old| host.init(Some(old))),
    ];
    for (wait_ms, way) in ways {
        let (mut host, old) = Host::open_at(LAST_EPOCH);
        host.advance(wait_ms);
        let new = Identity { id: old.id + 1, epoch: 0 };
        assert_eq!(way(&mut host, old), Ok(new));
        host.restart();
        assert_eq!(way(&mut host, old), Ok(new), "a repeat gets the same answer");
        assert_eq!((host.delivered[0].producer_id, host.delivered[0].epoch), (old.id, i16::MAX));
        assert_eq!(host.add(old, &[0]), Err(Code::INVALID_PRODUCER_ID_MAPPING));
        assert_eq!(host.add(new, &[0]), Ok(()));
    }
}

#[test]
fn an_unused_id_expires_and_frees_its_memory() {
    let (mut host, producer) = Host::open_at(0);
    host.end(producer, true, OLD).unwrap();
    host.advance(settings().id_expiration_ms - 1);
    assert_eq!(host.state().unwrap(), "CompleteCommit");
    host.advance(1);
    assert_eq!((host.budget.used_bytes(), host.coordinator.next_deadline()), (0, None));
    host.restart();
    assert_eq!(host.state(), Err(Code::TRANSACTIONAL_ID_NOT_FOUND));
}

#[test]
fn a_changed_expiration_holds_for_an_id_that_is_unused_already() {
    let (mut host, producer) = Host::open_at(0);
    host.end(producer, true, OLD).unwrap();
    host.coordinator.configure(Settings { id_expiration_ms: 1000, ..settings() }, host.now);
    host.advance(1000);
    assert_eq!(host.state(), Err(Code::TRANSACTIONAL_ID_NOT_FOUND));
}

#[test]
fn a_flood_of_ids_is_refused_and_leaves_room_for_those_at_work() {
    let mut host = Host::with_memory(20_000);
    let producer = host.init(None).unwrap();
    let mut flood =
        (0..1000).map(|n| host.ask(|it, now| it.init(&n.to_string().into(), 1, None, now)));
    assert_eq!(flood.find_map(Result::err), Some(Code::POLICY_VIOLATION));
    assert_eq!(host.add(producer, &Vec::from_iter(0..1000)), Err(Code::POLICY_VIOLATION));
    assert_eq!(host.add(producer, &[0]), Ok(()));
    assert!(host.budget.used_bytes() <= 20_000);
}

#[test]
fn a_malformed_record_is_an_error() {
    let (mut host, _) = Host::open_at(0);
    let Record { key, value } = host.coordinator.take_records().pop().unwrap();
    let value = value.unwrap();
    let mut replay = |value: Vec<u8>| host.coordinator.replay(&key, Some(&value.into()));
    assert!((0..value.len()).all(|end| replay(value[..end].to_vec()).is_err()));
    // The low byte of the version, and the status.
    for position in [1, 16] {
        let mut changed = value.to_vec();
        changed[position] = 9;
        assert!(replay(changed).unwrap_err().to_string().contains("unknown"));
    }
}
