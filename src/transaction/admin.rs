//! DescribeTransactions and ListTransactions.

use std::collections::BTreeSet;

use super::coordinator::Coordinator;
use super::records::STATUS_NAMES;
use crate::group::{Pattern, Time};
use crate::protocol::describe_transactions::{TopicData, TransactionState};
use crate::protocol::list_transactions::{self, ListTransactionsRequest};
use crate::protocol::{ErrorCode, Str};

/// Which ids a request lists.
pub struct Filter {
    statuses: [bool; STATUS_NAMES.len()],
    producer_ids: BTreeSet<i64>,
    older_than_ms: i64,
    pattern: Option<Pattern>,
    /// The states that the request names and that do not exist.
    pub unknown_states: Vec<Str>,
}

impl Filter {
    pub fn new(request: ListTransactionsRequest) -> Result<Self, ErrorCode> {
        let states = BTreeSet::from_iter(request.state_filters);
        let pattern = request.transactional_id_pattern.filter(|source| !source.is_empty());
        let pattern = pattern.map(|source| Pattern::compile(&source)).transpose();
        Ok(Self {
            statuses: STATUS_NAMES.map(|name| states.is_empty() || states.contains(name)),
            producer_ids: BTreeSet::from_iter(request.producer_id_filters),
            older_than_ms: request.duration_filter,
            pattern: pattern.map_err(|_| ErrorCode::INVALID_REGULAR_EXPRESSION)?,
            unknown_states: states
                .into_iter()
                .filter(|it| !STATUS_NAMES.contains(&&**it))
                .collect(),
        })
    }
}

impl Coordinator {
    /// This coordinator's part of the reply.
    pub fn list(&self, filter: &Filter, now: Time) -> Vec<list_transactions::TransactionState> {
        let Filter { statuses, producer_ids, older_than_ms, pattern, .. } = filter;
        let states = self.entries.iter().map(|(id, entry)| (id, &entry.state));
        let wanted = states.filter(|(id, state)| {
            statuses[state.status as usize]
                && (producer_ids.is_empty() || producer_ids.contains(&state.producer_id))
                && (*older_than_ms < 0
                    || now.unix_ms.saturating_sub(state.started_unix_ms) > *older_than_ms)
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
        });
        let listed = wanted.map(|(id, state)| list_transactions::TransactionState {
            transactional_id: id.clone(),
            producer_id: state.producer_id,
            transaction_state: state.status_name(),
        });
        listed.collect()
    }

    pub fn describe(&self, id: &Str) -> Result<TransactionState, ErrorCode> {
        let state = &self.entries.get(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)?.state;
        let topics = state.topics().iter().cloned();
        Ok(TransactionState {
            error_code: ErrorCode::NONE,
            transactional_id: id.clone(),
            transaction_state: state.status_name(),
            transaction_timeout_ms: state.timeout_ms,
            transaction_start_time_ms: state.started_unix_ms,
            producer_id: state.producer_id,
            producer_epoch: state.epoch,
            topics: topics
                .map(|it| TopicData { topic: it.name, partitions: it.partitions })
                .collect(),
        })
    }
}
