//! Fetch: asks each owning core for what is ready, parks until there is enough, and fits the
//! answers to the request's limits.

mod doubt;
mod gather;
mod moved;
mod session;

use std::time::Duration;

use super::api::{Answer, Call, new_leaders};
use crate::io::Chunk;
use crate::partition::Aborted;
use crate::protocol::fetch::{
    AbortedTransaction, FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use crate::protocol::{ErrorCode, Records};
use crate::security::quota::Direction;
use crate::shard::{Fetched, Isolation};
use crate::storage::Read;

use gather::Gather;
use session::PARTITION_BYTES;
pub use session::Session;

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;

#[derive(Clone, Copy)]
struct Terms {
    min_bytes: usize,
    max_bytes: usize,
    max_wait: Duration,
    /// Whether the reply lists every partition, or only those with news.
    full: bool,
    isolation: Isolation,
}

pub async fn fetch(call: Call, request: FetchRequest) -> Answer<FetchRequest> {
    let shard = call.shard().clone();
    let limit = shard.settings().fetch_max_bytes.min(shard.memory.reply_max_bytes());
    let allowance = call.allowance(Direction::Fetch);
    if let Some(throttle_time_ms) = call.client.arrears(&allowance) {
        return Ok(FetchResponse { throttle_time_ms, ..Default::default() });
    }
    // At most a second's worth, so that the pause after it is short.
    let limit = allowance.as_ref().map_or(limit, |it| limit.min(it.rate as usize));
    let terms = Terms {
        min_bytes: (request.min_bytes.max(0) as usize).min(limit),
        max_bytes: (request.max_bytes.max(0) as usize).min(limit),
        // Or else it could bring records from after its login has ended.
        max_wait: Duration::from_millis(request.max_wait_ms.max(0) as u64)
            .min(call.client.session.time_left(&*shard.runtime).unwrap_or(Duration::MAX)),
        full: matches!(request.session_epoch, NEW_SESSION | NO_SESSION),
        isolation: Isolation::from_level(request.isolation_level),
    };
    let mut session = match open_session(&call, &request, terms).await {
        Ok(session) => session,
        Err(error_code) => return Ok(FetchResponse { error_code, ..Default::default() }),
    };
    let wants_session = request.session_epoch == NEW_SESSION;
    let (changes, failed) = session.update(request, &call.client);
    if wants_session {
        session.persist(&call.client.endpoint);
    } else if !terms.full && !session.fits() && !session.entries.is_empty() {
        return Ok(FetchResponse {
            error_code: ErrorCode::FETCH_SESSION_ID_NOT_FOUND,
            ..Default::default()
        });
    }
    // From here on it waits, and must not keep the request's frame.
    let (client, names_leaders) = (call.client.clone(), call.version() >= 16);
    drop(call);
    let mut answers = Gather::new(&shard, &session, changes, terms).run(failed).await;
    let moved = session.find_moved(&answers);
    if !moved.is_empty() {
        answers = Box::pin(moved::follow(&client, &mut session, (moved, answers), terms)).await;
    }
    if answers.iter().any(|it| it.doubted_epoch.is_some()) {
        Box::pin(doubt::settle(&shard, &session, &mut answers)).await;
    }
    session.withhold_revoked(&client, answers.iter_mut());
    let responses = respond(&mut session, answers, terms);
    let session_id = if session.entries.is_empty() { 0 } else { session.id };
    if session_id != 0 {
        client.fetch_session.set(Some(session));
    }
    let chunks = responses.iter().flat_map(|it| &it.partitions).flat_map(|it| &it.records.0);
    let throttle_time_ms = client.charge(allowance, || chunks.map(Chunk::len).sum());
    let mut response =
        FetchResponse { throttle_time_ms, session_id, responses, ..Default::default() };
    if names_leaders {
        new_leaders::name_in_fetch(&client, &mut response);
    }
    Ok(response)
}

async fn open_session(
    call: &Call,
    request: &FetchRequest,
    terms: Terms,
) -> Result<Box<Session>, ErrorCode> {
    let (kept, by_id) = (&call.client.fetch_session, call.version() >= 13);
    let mut session = kept.take();
    let named = session.take_if(|session| session.id == request.session_id);
    kept.set(session);
    if terms.full {
        drop(named);
        let partitions: usize = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        let budget = &call.shard().memory.fetches;
        // Sessions hold at most half, so a fetch of any size gets its turn.
        let memory = budget.reserve((partitions * PARTITION_BYTES).min(budget.limit() / 4)).await;
        return Ok(Session::new(call.shard(), by_id, memory));
    }
    let mut session = named.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
    let refusal = match () {
        () if session.next_epoch != request.session_epoch => ErrorCode::INVALID_FETCH_SESSION_EPOCH,
        () if session.by_id != by_id => ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR,
        () => {
            session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
            return Ok(session);
        }
    };
    kept.set(Some(session));
    Err(refusal)
}

fn respond(
    session: &mut Session,
    mut answers: Vec<Fetched>,
    terms: Terms,
) -> Vec<FetchableTopicResponse> {
    if terms.full {
        answers.sort_unstable_by_key(|fetched| fetched.slot);
    }
    let (mut topics, mut bytes) = (Vec::<FetchableTopicResponse>::new(), 0);
    for answer in answers {
        let Fetched {
            slot,
            mut read,
            high_watermark,
            last_stable,
            log_start,
            preferred_replica,
            ..
        } = answer;
        let entry = &mut session.entries[slot];
        let room = entry.max_bytes().min(terms.max_bytes.saturating_sub(bytes));
        let aborted =
            read.as_mut().map(|read| std::mem::take(&mut read.aborted)).unwrap_or_default();
        let (error_code, records) = match read {
            Ok(read) => (ErrorCode::NONE, fit(read, room, bytes == 0)),
            Err(code) => {
                session.unsent.push(slot);
                (code, Vec::new())
            }
        };
        bytes += records.iter().map(Chunk::len).sum::<usize>();
        let news = entry.told.replace((high_watermark, log_start)) != entry.told;
        if !news && error_code.is_ok() && records.is_empty() && preferred_replica.is_none() {
            continue;
        }
        if topics
            .last()
            .is_none_or(|last| (&last.topic, last.topic_id) != (&entry.topic.0, entry.topic.1))
        {
            topics.push(FetchableTopicResponse {
                topic: entry.topic.0.clone(),
                topic_id: entry.topic.1,
                partitions: Vec::new(),
            });
        }
        topics.last_mut().expect("one was just added").partitions.push(PartitionData {
            partition_index: entry.asked.partition,
            error_code,
            high_watermark: high_watermark.0,
            last_stable_offset: last_stable.0,
            log_start_offset: log_start.0,
            aborted_transactions: match error_code {
                ErrorCode::NONE if terms.isolation == Isolation::Committed => {
                    let aborted = aborted.iter().filter(|_| !records.is_empty());
                    let name = |it: &Aborted| AbortedTransaction {
                        producer_id: it.producer_id,
                        first_offset: it.first.0,
                    };
                    Some(aborted.map(name).collect())
                }
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => {
                    Some(Vec::new())
                }
                _ => None,
            },
            preferred_read_replica: preferred_replica.unwrap_or(-1),
            records: Records(records),
            ..Default::default()
        });
    }
    topics
}

/// Cuts a partition's records to `room`. The first batch of a reply goes whole whatever its size,
/// or its reader could never get past it.
fn fit(read: Read, room: usize, first_of_reply: bool) -> Vec<Chunk> {
    let mut room = match room >= read.first_batch_bytes {
        true => room,
        false if first_of_reply => read.first_batch_bytes,
        false => 0,
    };
    let mut chunks = read.chunks;
    chunks.retain_mut(|chunk| {
        let len = chunk.len().min(room);
        match chunk {
            Chunk::Memory(bytes) => bytes.truncate(len),
            Chunk::File(range) => range.len = len,
        }
        room -= len;
        len > 0
    });
    chunks
}
