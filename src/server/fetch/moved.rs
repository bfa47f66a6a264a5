//! Follows partitions that have gone to other cores, so that their consumers see no error.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Terms;
use super::gather::Gather;
use super::session::Session;
use crate::server::api::Client;
use crate::shard::Fetched;
use crate::storage::LogId;

/// Asks again without waiting, once `moved` have arrived. A later answer replaces an earlier one.
pub async fn follow(
    client: &Client,
    session: &mut Session,
    (moved, answers): (Vec<(usize, LogId)>, Vec<Fetched>),
    terms: Terms,
) -> Vec<Fetched> {
    client.shard.owners.until_released(|| moved.iter().map(|(_, id)| *id)).await;
    let mut by_slot: BTreeMap<_, _> = answers.into_iter().map(|it| (it.slot, it)).collect();
    let (changes, failed) = session.route_again(moved.iter().map(|(slot, _)| *slot), client);
    let terms = Terms { max_wait: Duration::ZERO, full: true, ..terms };
    let later = Gather::new(&client.shard, session, changes, terms).run(failed).await;
    by_slot.extend(later.into_iter().map(|it| (it.slot, it)));
    by_slot.into_values().collect()
}
