//! Checks of tiered partitions, by what a consumer gets from both tiers and by what the store holds.

use std::collections::BTreeSet;
use std::rc::Rc;

use corelog::record::Offset;
use corelog::remote::layout::{self, Kind};
use corelog::remote::manifest::reaching;
use corelog::remote::objects::{Manifest, Page, decode};
use corelog::shard::Want;
use corelog::storage::LogId;

use crate::cluster::clients;
use crate::cluster::marks::{Mark, count};
use crate::cluster::world::World;

/// So that nearly everything is only remote.
pub fn settings() -> [(&'static str, String); 3] {
    [("remote.storage.enable", "true"), ("local.retention.bytes", "1"), ("segment.bytes", "1KiB")]
        .map(|(key, value)| (key, value.into()))
}

/// The offsets of every record that the leader serves. The history checks each as it comes.
pub async fn read_all(world: &Rc<World>, log: LogId) -> BTreeSet<i64> {
    let mut offsets = BTreeSet::new();
    loop {
        let next = offsets.last().map_or(0, |last| last + 1);
        let fetch = async || {
            let fetched =
                world.call(world.partition(log).leader.max(1), async move |world, process| {
                    let led = process.lead(log).ok().filter(|it| it.knows_high_watermark())?;
                    let offset = led.remote.log_start(&led.log).max(Offset(next));
                    let want = Want { log, offset, max_bytes: 3000, leader_epoch: -1 };
                    let (records, end) = clients::fetch((world, process), want).await.ok()?;
                    (!records.is_empty() || offset.0 >= end).then_some(records)
                });
            fetched.await?
        };
        let records = world.eventually("records from either tier", fetch).await;
        if records.is_empty() {
            return offsets;
        }
        offsets.extend(records.iter().map(|it| it.0));
    }
}

pub async fn check_nothing_is_lost(world: &Rc<World>, log: LogId) {
    let found = read_all(world, log).await;
    let history = &mut world.history.borrow_mut();
    let promises = history.of(log);
    for offset in promises.by_offset.range(promises.deleted_before..).map(|it| it.0) {
        assert!(found.contains(offset), "{log:?} has lost offset {offset} from both tiers");
    }
}

/// The keys that the committed manifests name.
pub fn named_keys(world: &World) -> BTreeSet<String> {
    let (image, objects, mut keys) = (world.image(), world.store.objects.borrow(), BTreeSet::new());
    let cluster =
        world.nodes.iter().find_map(|it| it.serving()).unwrap().shards[0].node.storage().cluster_id;
    for log in image.topics().flat_map(|topic| world.logs_of(&topic.name)) {
        let Some(id) = image
            .partition(log.topic, log.partition)
            .unwrap()
            .remote
            .as_ref()
            .and_then(|it| it.manifest)
        else {
            continue;
        };
        let home = layout::Home { cluster, topic: log.topic, partition: log.partition };
        let mut name = |id, kind| {
            let key = home.key(id, kind);
            keys.insert(key.clone());
            objects
                .get(&key)
                .unwrap_or_else(|| panic!("{key} is named, and is not in the store"))
                .clone()
        };
        let manifest: Manifest = decode("", &name(id, Kind::Manifest)).unwrap();
        let mut segments = manifest.segments.clone();
        for page in &manifest.pages {
            segments.extend(reaching(
                &decode::<Page>("", &name(page.id, Kind::Page)).unwrap().segments,
                manifest.dropped_end,
            ));
        }
        count(Mark::RemotePages, manifest.pages.len() as u64);
        assert_eq!(segments.iter().map(|it| it.bytes).sum::<u64>(), manifest.bytes);
        segments.iter().for_each(|it| _ = (name(it.id, Kind::Log), name(it.id, Kind::Indexes)));
    }
    keys
}

pub async fn until_only_named_objects_are_left(world: &Rc<World>) {
    world
        .until("the store to be swept", || {
            named_keys(world) == BTreeSet::from_iter(world.store.keys())
        })
        .await;
}
