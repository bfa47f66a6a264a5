//! Images are built by the controller's records, and then compared with each other.

use super::*;
use crate::metadata::controller::{self, Context};
use crate::metadata::record::{ProducerIdsTaken, TopicDeleted, TopicSettingsChanged};
use crate::metadata::testing::{Cluster, NODE, topic};
use crate::record::LeaderEpoch;

fn take_producer_ids(image: &Image, context: &Context<'_>) -> (Vec<Record>, std::ops::Range<i64>) {
    let (records, block) = controller::take_producer_ids(image, context, &Default::default());
    (records, block.first..block.end)
}

#[test]
fn an_image_is_not_touched_by_what_follows_it() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("b", 2, &[]));
    cluster.create(topic("a", 1, &[]));
    let (older, b) = (cluster.image.clone(), cluster.id("b"));
    cluster.delete("b");
    let older = std::thread::spawn(move || older).join().unwrap();
    assert_eq!(older.topics().map(|topic| &*topic.name).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!((older.version(), older.partition_count()), (5, 3));
    assert_eq!(older.topic_by_id(b), older.topic("b"));
    assert_eq!((cluster.image.version(), cluster.image.partition_count()), (6, 1));
    assert_eq!((cluster.image.topic_by_id(b), cluster.image.topic("b")), (None, None));
}

#[test]
fn each_start_raises_the_epochs_of_the_partitions_that_the_broker_leads() {
    let mut cluster = Cluster::new(&[]);
    cluster.start();
    let first_epoch = cluster.image.broker(NODE).unwrap().epoch;
    cluster.create(topic("t", 2, &[]));
    cluster.start();
    cluster.start();
    let other = Broker { node_id: NODE + 1, ..Broker::default() };
    cluster.image.apply(&Record::BrokerStarted(other)).unwrap();
    for partition in &cluster.image.topic("t").unwrap().partitions {
        assert_eq!((partition.leader_epoch, partition.partition_epoch), (LeaderEpoch(2), 2));
    }
    assert!(cluster.image.broker(NODE).unwrap().epoch > first_epoch);
}

#[test]
fn an_absent_directory_is_remembered_while_it_holds_partitions() {
    let mut cluster = Cluster::new(&[]);
    cluster.start();
    cluster.create(topic("t", 1, &[]));
    cluster.directories = vec![Uuid([2; 16])];
    let mut known = |change: fn(&mut Cluster)| -> Vec<u8> {
        change(&mut cluster);
        cluster.start();
        cluster.image.broker(NODE).unwrap().directories.iter().map(|each| each.id.0[0]).collect()
    };
    assert_eq!(known(|_| ()), [2, 1]);
    assert_eq!(known(|cluster| assert!(cluster.delete("t").is_ok())), [2]);
}

#[test]
fn a_snapshot_restores_topics_epochs_and_counters() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("z", 3, &[("retention.ms", "1h"), ("cleanup.policy", "")]));
    cluster.start();
    cluster.create(topic("a", 2, &[("min.cleanable.dirty.ratio", "0.00001")]));
    cluster.create(topic("gone", 4, &[]));
    cluster.delete("gone");
    assert_eq!(cluster.run(take_producer_ids), 0..1000);

    let mut restored = Image::new(Arc::default());
    cluster.image.snapshot().iter().for_each(|record| restored.apply(record).unwrap());
    assert!(restored.topics().eq(cluster.image.topics()));
    assert_eq!(restored.broker(NODE), cluster.image.broker(NODE));
    assert_eq!((restored.version(), restored.partition_count()), (9, 5));
    cluster.image = restored;
    assert_eq!(cluster.run(take_producer_ids), 1000..2000);
    cluster.create(topic("next", 1, &[]));
    assert_eq!(cluster.image.topic("next").unwrap().partitions[0].slot, 9);
}

#[test]
fn topics_follow_the_defaults_of_the_broker_that_loads_them() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("plain", 1, &[]));
    cluster.create(topic("own", 1, &[("retention.ms", "5")]));
    let mut image = Cluster::empty(&[("retention.ms", "9"), ("segment.ms", "8")]).image;
    cluster.log.iter().for_each(|record| image.apply(record).unwrap());
    let times = |name| image.topic(name).map(|t| (t.config.retention_ms, t.config.segment_ms));
    assert_eq!((times("plain"), times("own")), (Some((9, 8)), Some((5, 8))));
}

#[test]
fn a_record_that_does_not_fit_changes_nothing() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("t", 1, &[]));
    let settings = vec![Setting { name: "retention.ms".into(), value: "soon".into() }];
    let before = cluster.image.snapshot();
    for record in [
        cluster.log.last().unwrap().clone(),
        Record::TopicCreated(TopicCreated { name: "../t".into(), ..Default::default() }),
        Record::TopicDeleted(TopicDeleted { topic_id: Uuid([9; 16]) }),
        Record::TopicSettingsChanged(TopicSettingsChanged { topic_id: cluster.id("t"), settings }),
        Record::ProducerIdsTaken(ProducerIdsTaken::default()),
    ] {
        assert!(cluster.image.apply(&record).is_err(), "{record:?}");
        assert_eq!(cluster.image.snapshot(), before);
    }
}

/// Random changes to some thousand topics, with each difference also found the slow way.
#[test]
fn changes_are_exactly_the_topics_that_differ() {
    let seed = 7;
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::new(&[]);
    for round in 0..60 {
        let older = cluster.image.clone();
        for _ in 0..[1, 3, 150][round % 3] {
            let name = format!("t{}", rng.u32(..1500));
            match cluster.image.topic(&name).map(|topic| topic.id) {
                None => assert!(cluster.create(topic(&name, 1, &[])).is_ok()),
                Some(_) if rng.bool() => assert!(cluster.delete(&name).is_ok()),
                Some(topic_id) => {
                    let value = cluster.image.version().to_string().into();
                    let settings = vec![Setting { name: "retention.ms".into(), value }];
                    let changed = TopicSettingsChanged { topic_id, settings };
                    cluster.image.apply(&Record::TopicSettingsChanged(changed)).unwrap();
                }
            }
        }
        let newer = &cluster.image;
        let gone = older.topics().filter(|topic| newer.topic_by_id(topic.id).is_none());
        let new = newer.topics().filter(|topic| older.topic_by_id(topic.id) != Some(topic));
        let mut expected = Changes {
            deleted: gone.map(|topic| topic.id).collect(),
            changed: new.map(|topic| topic.id).collect(),
        };
        expected.deleted.sort();
        expected.changed.sort();
        assert_eq!(newer.changes_since(&older), expected, "seed {seed}, round {round}");
    }
}
