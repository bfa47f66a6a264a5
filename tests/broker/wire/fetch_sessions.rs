//! Incremental fetch sessions, in which both sides mention only what has changed.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::scenario;
use crate::support::{Client, Topic, assert_error, batch};

/// The client's side of a session.
struct Session {
    id: i32,
    epoch: i32,
}

impl Session {
    /// Opens a session on the first partitions of a topic, from offset 0.
    fn open(client: &mut Client, topic: &Topic, partitions: i32) -> Self {
        let request = topic.fetch((0..partitions).map(|partition| (partition, 0)));
        let response = client.call(&request.with_session_epoch(0));
        assert_eq!(listed(&response).len(), partitions as usize, "a new session lists everything");
        assert_ne!(response.session_id, 0);
        Self { id: response.session_id, epoch: 0 }
    }

    fn next(&mut self, mut changes: FetchRequest) -> FetchRequest {
        self.epoch += 1;
        changes.topics.retain(|topic| !topic.partitions.is_empty());
        changes.with_session_id(self.id).with_session_epoch(self.epoch)
    }
}

/// Each partition that a response mentions, with the offsets of its records.
#[track_caller]
fn listed(response: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    assert_eq!(response.error_code, 0);
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|each| (each.partition_index, batch::offsets(&each.records))).collect()
}

#[test]
fn a_fetch_without_a_session_lists_every_partition_every_time() {
    let (_server, mut client, topic) = scenario(3);
    for _ in 0..2 {
        let response = client.call(&topic.fetch([(0, 0), (1, 0), (2, 0)]));
        assert_eq!((response.session_id, listed(&response).len()), (0, 3));
    }
}

#[test]
fn a_session_mentions_only_partitions_with_news() {
    let (_server, mut client, topic) = scenario(4);
    let mut session = Session::open(&mut client, &topic, 4);
    let quiet = client.call(&session.next(topic.fetch([])));
    assert_eq!((quiet.session_id, listed(&quiet)), (session.id, vec![]));

    client.append(&topic, 2, batch::of(["a"]));
    // The records come again and again until the client moves its offset.
    for _ in 0..2 {
        assert_eq!(listed(&client.call(&session.next(topic.fetch([])))), [(2, vec![0])]);
    }
    assert_eq!(listed(&client.call(&session.next(topic.fetch([(2, 1)])))), []);
    assert_eq!(listed(&client.call(&session.next(topic.fetch([(2, 0)])))), [(2, vec![0])]);
}

#[test]
fn partitions_can_be_added_and_forgotten() {
    let (_server, mut client, topic) = scenario(3);
    let mut session = Session::open(&mut client, &topic, 2);
    assert_eq!(listed(&client.call(&session.next(topic.fetch([(2, 0)])))), [(2, vec![])]);

    for partition in [0, 2] {
        client.append(&topic, partition, batch::of(["a"]));
    }
    let forget = ForgottenTopic::default().with_topic(topic.name.clone()).with_partitions(vec![0]);
    let request = session.next(topic.fetch([]).with_forgotten_topics_data(vec![forget]));
    assert_eq!(listed(&client.call(&request)), [(2, vec![0])]);
}

#[test]
fn an_incremental_fetch_parks_on_the_whole_session() {
    let (server, mut client, topic) = scenario(4);
    let mut session = Session::open(&mut client, &topic, 4);
    let parked = client.send(&session.next(topic.long_poll([]))).unwrap();
    assert!(client.stays_silent());
    server.client().append(&topic, 3, batch::of(["a"]));
    assert_eq!(listed(&client.receive(parked).unwrap()), [(3, vec![0])]);
}

#[test]
fn a_tight_limit_starves_no_partition() {
    let (_server, mut client, topic) = scenario(3);
    let mut session = Session::open(&mut client, &topic, 3);
    for partition in [0, 1, 2].repeat(5) {
        client.append(&topic, partition, batch::of(["a"]));
    }
    let mut served = Vec::new();
    let mut moved = None;
    for _ in 0..6 {
        let response = client.call(&session.next(topic.fetch(moved).with_max_bytes(1)));
        let with_records = listed(&response).into_iter().find(|(_, offsets)| !offsets.is_empty());
        let (partition, offsets) = with_records.expect("the first batch ignores the limit");
        moved = Some((partition, offsets[0] + 1));
        served.push(partition);
    }
    assert!((0..3).all(|partition| served.contains(&partition)), "served only {served:?}");
}

#[test]
fn an_error_is_reported_for_as_long_as_it_lasts() {
    let (_server, mut client, topic) = scenario(2);
    let mut session = Session::open(&mut client, &topic, 2);
    for changes in [topic.fetch([(1, 50)]), topic.long_poll([])] {
        let response = client.call(&session.next(changes));
        assert_eq!(listed(&response), [(1, vec![])]);
        assert_error!(response.responses[0].partitions[0].error_code, OffsetOutOfRange);
    }
}

#[test]
fn a_wrong_epoch_or_id_is_refused() {
    let (_server, mut client, topic) = scenario(1);
    let mut session = Session::open(&mut client, &topic, 1);
    let first = session.next(topic.fetch([]));
    assert_eq!(client.call(&first).error_code, 0);
    assert_error!(client.call(&first).error_code, InvalidFetchSessionEpoch);
    let stranger = client.call(&first.with_session_id(session.id ^ 0x5555));
    assert_error!(stranger.error_code, FetchSessionIdNotFound);
    assert_eq!((stranger.session_id, stranger.responses), (0, vec![]));
}

#[test]
fn epoch_minus_one_closes_a_session() {
    let (_server, mut client, topic) = scenario(1);
    let mut session = Session::open(&mut client, &topic, 1);
    let last = client.call(&topic.fetch([(0, 0)]).with_session_id(session.id));
    assert_eq!((last.session_id, listed(&last)), (0, vec![(0, vec![])]));
    assert_error!(client.call(&session.next(topic.fetch([]))).error_code, FetchSessionIdNotFound);
}

#[test]
fn a_session_can_name_topics_by_id_but_cannot_change_its_mind() {
    let (_server, mut client, topic) = scenario(2);
    let opened = client.call_version(13, &topic.fetch([(0, 0), (1, 0)]).with_session_epoch(0));
    let mut session = Session { id: opened.session_id, epoch: 0 };
    client.append(&topic, 1, batch::of(["a"]));

    let response = client.call_version(13, &session.next(topic.fetch([])));
    assert_eq!((response.responses[0].topic_id, listed(&response)), (topic.id, vec![(1, vec![0])]));
    let by_name = client.call_version(12, &session.next(topic.fetch([])));
    assert_error!(by_name.error_code, FetchSessionTopicIdError);
}
