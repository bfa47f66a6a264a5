//! Clients that append: plain ones, idempotent ones that retry across crashes, and a follower.

use std::rc::Rc;
use std::sync::LazyLock;

use bytes::Bytes;
use corelog::config::Durability;
use corelog::protocol::{ApiError, ErrorCode};
use corelog::record::{BatchBuilder, Compression};
use corelog::shard::{Acks, Append, LeaderLog, Shard};
use corelog::storage::{self, LogId};
use fastrand::Rng;

use crate::harness::pick;
use crate::single::machine::{Machine, bounds};
use crate::single::marks::{Mark, reach};
use crate::single::model::{Content, Sent};

/// Values are slices of this, which makes them cheap and all but unique.
static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
    let mut noise = vec![0; 1 << 20];
    Rng::with_seed(0).fill(&mut noise);
    noise.into()
});

#[derive(Clone)]
pub struct Producer {
    id: i64,
    log: LogId,
    next_sequence: i32,
    unacknowledged: Vec<Rc<Sent>>,
}

fn make_batch(machine: &Machine, led: &LeaderLog, producer: (i64, i32), rng: &mut Rng) -> Rc<Sent> {
    let topic = machine.plan.topics.iter().find(|topic| *topic.name == **led.log.topic()).unwrap();
    let compression = if rng.u8(..16) == 0 { Compression::Snappy } else { Compression::None };
    let mut builder = BatchBuilder::new(compression);
    if let (id @ 0.., sequence) = producer {
        builder = builder.producer(id, 0, sequence);
    }
    let mut records = Vec::new();
    // A few such batches have more keys than compaction's smallest map holds.
    let crowded = topic.policy.compact && topic.keys > 100 && rng.u8(..12) == 0;
    for _ in 0..if crowded { 40 } else { pick(rng, &[1, 1, 2, 6]) } {
        // A few are larger than a journal file.
        let len = match rng.u32(..3000) {
            _ if crowded => 8,
            0 => 300_000,
            _ => rng.usize(8..machine.plan.value_bytes_max),
        };
        let at = rng.usize(..NOISE.len() - len);
        let value = (rng.u8(..6) > 0).then(|| NOISE.slice(at..at + len));
        let (key, timestamp) = (rng.u16(..topic.keys), machine.now_ms() - rng.i64(0..10));
        builder.push(timestamp, Some(&key.to_be_bytes()), value.as_deref(), &[]);
        records.push(Content { key, value, timestamp });
    }
    Rc::new(Sent { batch: builder.finish(), records })
}

fn is_relaxed(led: &LeaderLog) -> bool {
    led.log.config().durability == Durability::Relaxed
}

/// Appends the batch now. The future checks the answer against where the batch went.
fn send<'a>(
    machine: &'a Machine,
    (shard, led): (&Rc<Shard>, &LeaderLog),
    sent: Rc<Sent>,
) -> impl Future<Output = Result<(), ApiError>> + use<'a> {
    let (id, relaxed, (_, end)) = (led.log.id(), is_relaxed(led), bounds(led));
    let answer = shard
        .partitions()
        .append(vec![Append { tag: (), log: id, batch: sent.batch.clone() }], Acks::Leader);
    let mut partition = machine.partition(id);
    let is_idempotent = sent.batch.header.producer_id >= 0;
    let mut offset = is_idempotent.then(|| partition.offset_of(&sent)).flatten();
    if bounds(led).1 > end {
        let name = &partition.name;
        assert_eq!(offset, None, "{name}: a retry was appended again at {end}");
        assert_eq!(end, partition.end, "{name}: the end has moved by itself");
        partition.append(&sent, end, relaxed, machine.now_ms());
        offset = Some(end);
    } else if offset.is_some() {
        reach(Mark::RetriesRecognised);
    }
    let reshapes = partition.reshapes;
    async move {
        let acknowledged = answer.await.remove(0).1?;
        let mut partition = machine.partition(id);
        let given = acknowledged.base_offset.0;
        assert_eq!(Some(given), offset, "{}: a wrong offset was acknowledged", partition.name);
        if !relaxed && partition.reshapes == reshapes {
            partition.promise(given + sent.records.len() as i64);
        }
        reach(Mark::BatchesAcknowledged);
        Ok(())
    }
}

fn excuse(machine: &Machine, id: LogId, error: &ApiError) {
    if error.message == storage::Error::Full.to_string() {
        reach(Mark::RefusedAsFull);
    }
    machine.excuse(id, error.code, &error.message);
}

/// Whether one batch was acknowledged.
pub async fn produce_to(machine: &Machine, id: LogId, rng: &mut Rng) -> bool {
    let Some((shard, led)) = machine.lead(id) else { return false };
    let sent = make_batch(machine, &led, (-1, -1), rng);
    send(machine, (shard, &led), sent).await.inspect_err(|error| excuse(machine, id, error)).is_ok()
}

pub async fn produce(machine: &Machine, rng: &mut Rng) {
    if let Some(id) = rng.choice(machine.logs()) {
        produce_to(machine, id, rng).await;
    }
}

async fn new_producer(machine: &Machine, rng: &mut Rng) -> Option<Producer> {
    let id = machine.any_shard(rng).producer_ids().generate().await;
    let id = id.inspect_err(|error| assert!(machine.is_troubled(), "{error}")).ok()?;
    assert!(machine.model.borrow_mut().producer_ids.insert(id), "producer id {id} came twice");
    let log = rng.choice(machine.logs())?;
    Some(Producer { id, log, next_sequence: 0, unacknowledged: Vec::new() })
}

/// Sends again all that this producer has not heard about, with a new batch behind it.
pub async fn produce_idempotently(machine: &Machine, slot: usize, rng: &mut Rng) {
    let save = |producer| machine.model.borrow_mut().producers[slot] = producer;
    let known = machine.model.borrow().producers[slot].clone();
    let Some(mut producer) = known.filter(|known| machine.logs().contains(&known.log)) else {
        return save(new_producer(machine, rng).await);
    };
    // The model must know the moment of each append, so none may wait for the disk.
    let Some((_, led)) = machine.lead(producer.log) else { return };
    if let Err(error) = led.store.producers().load(&led.log, producer.id).await {
        return excuse(machine, producer.log, &error.into());
    }
    let Some((shard, led)) = machine.lead(producer.log) else { return };
    while producer.unacknowledged.len() < rng.usize(1..=3) {
        let sent = make_batch(machine, &led, (producer.id, producer.next_sequence), rng);
        producer.next_sequence += sent.records.len() as i32;
        producer.unacknowledged.push(sent);
    }
    save(Some(producer.clone()));
    let in_order = is_in_order(machine, &producer);
    let sends =
        producer.unacknowledged.iter().map(|sent| send(machine, (shard, &led), sent.clone()));
    let answers = futures_util::future::join_all(sends.collect::<Vec<_>>()).await;
    match &answers[0] {
        Err(error) if error.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER && !in_order => {
            return save(None);
        }
        Err(error) if error.code == ErrorCode::REQUEST_TIMED_OUT && !in_order => {}
        Err(error) => excuse(machine, producer.log, error),
        Ok(()) => {}
    }
    // Now and then the answers are lost on their way, and the retry may be a long time coming.
    if rng.u8(..3) == 0 {
        let returning = {
            let silent = &mut machine.model.borrow_mut().silent_producers;
            silent.push(producer);
            rng.bool().then(|| silent.swap_remove(rng.usize(..silent.len())))
        };
        save(returning);
    } else if rng.u8(..10) > 0 {
        producer.unacknowledged.drain(..answers.iter().take_while(|answer| answer.is_ok()).count());
        save(Some(producer));
    }
}

/// Whether the oldest unacknowledged batch is in the log or follows the producer's last one there.
fn is_in_order(machine: &Machine, producer: &Producer) -> bool {
    let (partition, first) = (machine.partition(producer.log), &producer.unacknowledged[0]);
    let mut headers = partition.entries.iter().map(|entry| &entry.sent.batch.header);
    let follows = headers
        .rfind(|header| header.producer_id == producer.id)
        .is_some_and(|last| last.last_sequence() + 1 == first.batch.header.base_sequence);
    partition.reshapes == 0 && (follows || partition.offset_of(first).is_some())
}

/// Appends a batch that has its offsets already, sometimes after a gap.
pub async fn replicate(machine: &Machine, rng: &mut Rng) {
    let Some((_, led)) = machine.lead_any(rng) else { return };
    let (id, sent) = (led.log.id(), make_batch(machine, &led, (-1, -1), rng));
    let mut batch = sent.batch.clone();
    batch.header.base_offset = led.log.state().end + pick(rng, &[0, 0, 3]);
    batch.header.leader_epoch = led.epoch;
    let (header, now_ms) = (batch.header, machine.now_ms());
    let commit = match led.store.appender().append_as_follower(
        &led.log,
        batch,
        led.append_context(now_ms),
    ) {
        Ok(commit) => commit,
        Err(storage::Error::Refused(error)) if error.code == ErrorCode::REQUEST_TIMED_OUT => return,
        Err(error) => return excuse(machine, id, &error.into()),
    };
    machine.partition(id).append(&sent, header.base_offset.0, is_relaxed(&led), now_ms);
    let reshapes = machine.partition(id).reshapes;
    match commit.durable().await {
        Ok(()) if machine.partition(id).reshapes != reshapes => {}
        Ok(()) => machine.partition(id).promise(header.next_offset().0),
        Err(error) => return excuse(machine, id, &error.into()),
    }
    reach(Mark::FollowerAppends);
    led.store.appender().room().await;
}
