//! A byte that flips in a segment which no scrub has reached, under the real page cache.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::support::{Launch, assert_error, batch, wait_for};

#[test]
fn a_range_that_was_served_is_verified_again_once_it_has_left_the_page_cache() {
    let launch = Launch::new().set("scrub.bytes.per.second", "0");
    let broker = launch.start();
    let topic = broker.client().create_topic("t", 1, &[]);
    (0..10).for_each(|_| _ = broker.client().append(&topic, 0, batch::of([vec![7; 50_000]])));
    broker.stop();
    let broker = launch.start();
    let mut client = broker.client();
    assert_eq!(client.read_all(&topic, 0).len(), 10);

    let path = &launch.segments("t", 0)[0];
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[8], file.metadata().unwrap().len() / 10 * 6 + 1000).unwrap();
    file.sync_all().unwrap();
    // Pages that were lent to a socket can be dropped only once it has let them go.
    wait_for("the eviction", || {
        let (input, flags) = (format!("if={}", path.display()), ["iflag=nocache", "count=0"]);
        assert!(Command::new("dd").arg(input).args(flags).output().unwrap().status.success());
        let pages = Command::new("fincore").args(["-nro", "PAGES"]).arg(path).output().unwrap();
        (pages.stdout == b"0\n").then_some(())
    });
    assert_eq!(batch::offsets(&client.fetch(&topic, 0, 0).records), [0, 1, 2, 3, 4, 5]);
    assert_error!(client.fetch(&topic, 0, 6).error_code, CorruptMessage);
    assert!(broker.log().contains("fenced"));
}
