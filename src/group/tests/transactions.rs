//! Offsets that are committed in transactions.

use super::host::*;
use crate::protocol::ErrorCode;
use crate::protocol::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use crate::protocol::txn_offset_commit::*;

fn request(producer_id: i64, offset: i64) -> TxnOffsetCommitRequest {
    let partitions =
        vec![TxnOffsetCommitRequestPartition { committed_offset: offset, ..Default::default() }];
    let topics = vec![TxnOffsetCommitRequestTopic {
        name: "orders".into(),
        partitions,
        ..Default::default()
    }];
    TxnOffsetCommitRequest { group_id: GROUP, producer_id, topics, ..Default::default() }
}

impl Host {
    fn send_pending(&mut self, request: &TxnOffsetCommitRequest) -> ErrorCode {
        let context = self.topics.context(5);
        let response =
            self.coordinator.handle_txn_offset_commit(request, context, Ok(()), self.now);
        let (output, code) =
            (self.coordinator.drain(), response.topics[0].partitions[0].error_code);
        assert_eq!(output.producer, code.is_ok().then_some((request.producer_id, 0)));
        code
    }

    fn pend(&mut self, producer_id: i64, offset: i64) {
        self.drain();
        assert_eq!(self.send_pending(&request(producer_id, offset)), ErrorCode::NONE);
    }

    fn stable_offset(&self) -> Result<i64, ErrorCode> {
        let topic = OffsetFetchRequestTopic { name: "orders".into(), partition_indexes: vec![0] };
        let request = OffsetFetchRequest {
            group_id: GROUP,
            topics: Some(vec![topic]),
            require_stable: true,
            ..Default::default()
        };
        let reply = self.coordinator.handle_offset_fetch(&request, self.topics.context(7));
        let found = &reply.topics[0].partitions[0];
        if found.error_code.is_ok() { Ok(found.committed_offset) } else { Err(found.error_code) }
    }
}

#[test]
fn an_offset_counts_only_once_its_transaction_commits() {
    let mut host = Host::new();
    host.commit("", -1, "orders", 1);
    let at_rest = host.budget.used_bytes();
    for (committed, offset) in [(false, 1), (true, 2)] {
        host.pend(7, 2);
        assert_eq!(
            (host.offset("orders"), host.stable_offset()),
            (1, Err(ErrorCode::UNSTABLE_OFFSET_COMMIT))
        );
        host.coordinator.end_transaction(7, committed);
        assert_eq!((host.stable_offset(), host.budget.used_bytes()), (Ok(offset), at_rest));
    }
}

#[test]
fn the_later_record_wins_whichever_transaction_commits_last() {
    for order in [[7, 8], [8, 7]] {
        let mut host = Host::new();
        host.pend(7, 70);
        host.pend(8, 80);
        order.into_iter().for_each(|id| host.coordinator.end_transaction(id, true));
        assert_eq!(host.stable_offset(), Ok(80));
        host.pend(7, 71);
        host.commit("", -1, "orders", 90);
        host.coordinator.end_transaction(7, true);
        assert_eq!(host.stable_offset(), Ok(90));
    }
}

#[test]
fn a_deletion_takes_pending_offsets_along_and_retention_waits_for_them() {
    let mut host = Host::new();
    host.pend(7, 1);
    host.advance(30 * DAY_MS);
    assert_eq!(host.stable_offset(), Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
    assert_eq!(host.coordinator.handle_delete_group(&GROUP).error_code, ErrorCode::NONE);
    host.coordinator.end_transaction(7, true);
    assert_eq!((host.stable_offset(), host.budget.used_bytes()), (Ok(-1), 0));

    host.pend(7, 2);
    host.topics.create("orders", 9);
    host.coordinator.forget_deleted_topics(&host.topics);
    assert_eq!(host.stable_offset(), Ok(-1));
}

#[test]
fn a_producer_that_names_its_consumer_is_fenced_with_it() {
    let (mut host, members) = Host::stable(1);
    host.drain();
    let mut as_member = |member_id: &str, generation_id| {
        host.send_pending(&TxnOffsetCommitRequest {
            member_id: member_id.into(),
            generation_id,
            ..request(7, 1)
        })
    };
    assert_eq!(as_member(&members[0], 1), ErrorCode::NONE);
    assert_eq!(as_member(&members[0], 0), ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(as_member("stranger", 1), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(as_member("", -1), ErrorCode::NONE);
}
