//! A replica moves to another drive or core under load, and the broker crashes at each disk operation in turn.

use std::rc::Rc;

use corelog::io::sim::{Sim, Stop};
use corelog::protocol::ErrorCode;
use corelog::storage::LogId;

use crate::cluster::clients::{self, ALL, Producer};
use crate::cluster::world::{Layout, World};
use crate::cluster::{admin, audit};
use crate::harness::node::Node;

const MEMORY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Between {
    Drives,
    Cores,
}

async fn prepare(world: &Rc<World>, between: Between) -> LogId {
    world.node(1).start(if between == Between::Cores { 3 } else { 1 }, MEMORY_BYTES);
    world.until_whole().await;
    let topic = admin::assigned("t", &[1], &[("segment.bytes", "1KiB".into())]);
    assert_eq!(admin::create(world, topic).await, Some(ErrorCode::NONE));
    let log = world.logs_of("t")[0];
    for _ in 0..12 {
        assert!(matches!(clients::produce(world, 1, log, ALL).await, Some(Ok(_))));
    }
    log
}

fn home(world: &World, log: LogId) -> usize {
    let (image, directory) = (world.image(), world.partition(log).directories[0]);
    image.broker(1).unwrap().directories.iter().position(|it| it.id == directory).unwrap()
}

/// It ends once the replica has arrived, and nothing of it is left behind.
async fn finish_move(world: &Rc<World>, log: LogId, to: usize) {
    assert!(admin::transfer(world, 1, log, to).await);
    let is_left = || {
        world.node(1).drives()[1 - to]
            .files()
            .iter()
            .any(|(path, _)| path.to_string_lossy().contains("t-0"))
    };
    world
        .until("the move to end", || world.is_whole() && home(world, log) == to && !is_left())
        .await;
}

/// Says whether the move was still going at that step.
fn crash_at(step: u64, between: Between, direct_bytes: &str, crash: fn(&Node)) -> bool {
    let sim = Sim::new(step);
    let changes = [("journal.direct.bytes", direct_bytes.into())];
    let world = World::new(&sim, &Layout { nodes: 1, voters: 1, drives: 2 }, &changes);
    let log = sim.block_on(prepare(&world, between));
    let (to, client) = (1 - home(&world, log), world.clone());
    world.spawn(async move {
        let (mut producer, mut rng) = (Producer::new(log), client.rng());
        for _ in 0..8 {
            producer.step(&client, &mut rng).await;
            client.sleep_ms(1).await;
        }
    });
    sim.halt_after(step);
    let moving = async {
        match between {
            Between::Drives => finish_move(&world, log, to).await,
            Between::Cores => {
                for core in [1, 2, 1] {
                    assert!(admin::move_to_core(&world, 1, log, core).await);
                }
            }
        }
    };
    let was_halted = sim.run(moving) == Err(Stop::Halted);
    crash(world.node(1));
    // That also ends the producer, and lets the drives go on.
    sim.kill();
    sim.block_on(async {
        world.node(1).start(1 + step as usize % 2, MEMORY_BYTES);
        world.until_whole().await;
        audit::check_replicas(&world, log).await;
        finish_move(&world, log, to).await;
        assert!(matches!(clients::produce(&world, 1, log, ALL).await, Some(Ok(_))));
        audit::check_replicas(&world, log).await;
    });
    was_halted
}

fn crash_at_every_step(between: Between, direct_bytes: &str, crash: fn(&Node)) {
    // Each step has a seed of its own, and so a slightly different length.
    let (mut steps, mut finished) = (0, 0);
    while finished < 5 {
        finished += u32::from(!crash_at(steps, between, direct_bytes, crash));
        steps += 1;
    }
    println!("{steps} steps");
    assert!(steps > 30, "a move of several segments takes more than {steps} operations");
}

#[test]
fn a_move_survives_a_power_cut_at_every_step() {
    crash_at_every_step(Between::Drives, "1GiB", Node::power_cut);
}

#[test]
fn a_move_of_a_log_on_the_direct_route_survives_a_power_cut_at_every_step() {
    crash_at_every_step(Between::Drives, "1", Node::power_cut);
}

#[test]
fn a_move_survives_a_kill_at_every_step() {
    crash_at_every_step(Between::Drives, "1GiB", Node::kill);
}

#[test]
fn a_move_between_cores_survives_a_crash_at_every_step() {
    crash_at_every_step(Between::Cores, "1GiB", Node::power_cut);
    crash_at_every_step(Between::Cores, "1", Node::power_cut);
    crash_at_every_step(Between::Cores, "1GiB", Node::kill);
}
