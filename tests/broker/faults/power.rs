//! Real power cuts under load. `CORELOG_POWER_CUTS` sets how many each file system gets.

use super::volume::Volume;
use crate::support::trial::{Pressure, Trial};
use crate::support::{Broker, Launch, batch};

fn cut_power(volume: &Volume, broker: Broker) {
    // Frozen first, because a machine without power sends no more acknowledgements.
    broker.freeze();
    volume.cut_power();
    broker.kill();
    volume.unmount();
    volume.mount();
}

fn survives_power_cuts(kind: &str, sector_bytes: u32) {
    let launch = Launch::new();
    let Some(volume) = Volume::new(kind, sector_bytes, 2048, &launch.data_directory()) else {
        return;
    };
    let cuts = std::env::var("CORELOG_POWER_CUTS").map_or(2, |cuts| cuts.parse().unwrap());
    let mut trial = Trial::new(launch);
    for cut in 0..cuts {
        let requests = trial.random.usize(1..30);
        trial.round(1 + cut % 3, Pressure::SmallFiles, requests, |broker| {
            cut_power(&volume, broker)
        });
    }
    trial.restart(2, Pressure::SmallFiles).stop();
}

#[test]
fn nothing_is_lost_on_ext4() {
    survives_power_cuts("ext4", 512);
}

#[test]
fn nothing_is_lost_on_xfs() {
    survives_power_cuts("xfs", 512);
}

#[test]
fn nothing_is_lost_with_4096_byte_sectors() {
    survives_power_cuts("ext4", 4096);
}

/// The control: it shows that these power cuts do take what was not synced.
#[test]
fn a_relaxed_topic_does_lose_records_and_its_neighbour_does_not() {
    let launch = Launch::new();
    let Some(volume) = Volume::new("ext4", 512, 512, &launch.data_directory()) else { return };
    let broker = launch.start();
    let mut client = broker.client();
    let synced = client.create_topic("synced", 1, &[]);
    let relaxed =
        client.create_topic("relaxed", 1, &[("durability", "relaxed"), ("flush.ms", "3600000")]);
    client.append(&synced, 0, batch::of(["kept"]));
    for offset in 0..20 {
        assert_eq!(client.append(&relaxed, 0, batch::of(["at risk"])), offset);
    }
    assert_eq!(client.read_values(&relaxed, 0).len(), 20);
    cut_power(&volume, broker);

    let broker = launch.start();
    assert_eq!(broker.client().read_values(&synced, 0), ["kept"]);
    assert!(broker.client().read_values(&relaxed, 0).len() < 20);
}
