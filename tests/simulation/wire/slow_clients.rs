//! A client that stalls must hold no memory that others need, and lose nothing by that.

use std::time::Duration;

use corelog::config::Settings;
use corelog::io::sim::Sim;
use corelog::io::sim::socket::SocketProfile;
use corelog::protocol::ErrorCode;
use corelog::protocol::api_versions::ApiVersionsRequest;

use super::connection::{Connection, RELIABLE};
use crate::harness::{Launch, Process, root};

const NARROW: SocketProfile = SocketProfile { buffer_bytes: 64, short_chance: 0.5, ..RELIABLE };

/// Plays a scenario against one core with very little memory.
fn play(scenario: impl AsyncFn(&Process, &dyn Fn() -> Connection)) {
    for seed in 0..3 {
        let sim = Sim::new(seed);
        let launch = Launch {
            settings: Settings { journal_max_bytes: Some(1 << 20), ..Settings::default() },
            cores: 1,
            drives: vec![(0, sim.drive(root(0)))],
            memory_bytes: 48 << 10,
            files: 64,
        };
        let process = Process::start(&sim, launch);
        sim.block_on(process.boot()).unwrap();
        let connect = || Connection::new(process.connect(&sim.runtime(), NARROW).unwrap());
        sim.block_on(scenario(&process, &connect));
    }
}

fn request(name_bytes: usize) -> ApiVersionsRequest {
    let client_software_name = "a".repeat(name_bytes).into();
    ApiVersionsRequest { client_software_name, client_software_version: "1".into() }
}

async fn expect_reply(connection: &mut Connection) {
    let reply = connection.receive::<ApiVersionsRequest>().await.unwrap();
    assert_eq!(reply.error_code, ErrorCode::NONE);
}

#[test]
fn replies_that_wait_in_a_file_arrive_in_order() {
    play(async |process, connect| {
        let (shard, mut reader) = (&process.shards[0], connect());
        (0..20).for_each(|_| reader.send(3, &request(1)));
        reader.flush(0).await.unwrap();
        assert!(shard.memory.replies.used() > shard.memory.replies.limit());
        shard.runtime.sleep(Duration::from_secs(1)).await;
        assert_eq!(shard.memory.replies.used(), 0);
        reader.send(3, &request(1));
        for _ in 0..21 {
            expect_reply(&mut reader).await;
        }
    });
}

#[test]
fn half_a_request_makes_way_for_another_and_is_answered_later() {
    play(async |process, connect| {
        let (runtime, mut stalled, mut other) = (&process.shards[0].runtime, connect(), connect());
        stalled.send(3, &request(3000));
        stalled.flush(1500).await.unwrap();
        let stalled_at = runtime.now();
        other.send(3, &request(3000));
        expect_reply(&mut other).await;
        let waited = runtime.now() - stalled_at;
        assert!((900..2000).contains(&waited.as_millis()), "it waited for {waited:?}");
        expect_reply(&mut stalled).await;
    });
}
