//! A cluster that balances itself, and the command that shows and steers that.

use serde_json::{Value, json};

use super::{free_address, lone, member, start_all, until_whole, voters};
use crate::cli::{Cli, column};
use crate::metrics::Port;
use crate::support::{Launch, wait_for};

fn brisk(launch: Launch) -> Launch {
    launch.set("balance.interval.ms", "300").set("balance.node.timeout.ms", "2s")
}

fn counts(cli: &Cli, field: &str) -> Value {
    column(&cli.json("cluster status")["nodes"], field)
}

fn until_counts(cli: &Cli, replicas: Value, leaders: Value) {
    let is_even = || counts(cli, "replicas") == replicas && counts(cli, "leaders") == leaders;
    wait_for("the cluster to be even", || is_even().then_some(()));
}

#[test]
fn a_new_node_gets_its_share_unasked_and_a_dead_one_is_replaced() {
    let voters = voters();
    let launch =
        |id| member(brisk(lone()).set("leader.imbalance.check.interval.seconds", "1"), id, &voters);
    let brokers = start_all(&[1, 2, 3].map(launch));
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    cli.run("topic create t --partitions 12");
    let lines: String = (0..600).map(|number| format!("{number}\n")).collect();
    cli.spawn("produce t", &lines).succeeds();

    let fourth = launch(4).flag("--peer-listen", &free_address()).start();
    until_counts(&cli, json!([9, 9, 9, 9]), json!([3, 3, 3, 3]));
    fourth.kill();
    until_counts(&cli, json!([12, 12, 12, 0]), json!([4, 4, 4, 0]));
    let mut read: Vec<u32> = cli
        .run("consume t --from start --count 600")
        .lines()
        .map(|it| it.parse().unwrap())
        .collect();
    read.sort_unstable();
    assert_eq!(read, Vec::from_iter(0..600));
}

#[test]
fn with_the_automatic_form_off_the_command_shows_pauses_cancels_and_runs_the_plan() {
    let voters = voters();
    let launch = |id| member(brisk(lone()).set("balance.enable", "false"), id, &voters);
    let brokers = start_all(&[1, 2, 3].map(launch));
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    cli.run("topic create t --partitions 4 --set follower.replication.throttled.replicas=*");
    for partition in [0, 1, 2, 3, 0, 1, 2, 3] {
        cli.spawn(&format!("produce t --partition {partition}"), "x".repeat(10_000)).succeeds();
    }
    let _fourth = launch(4).flag("--peer-listen", &free_address()).start();
    let plan =
        || Some(cli.json("cluster rebalance --dry-run")).filter(|it| it["obstacle"].is_null());
    let plan = wait_for("a plan", || plan().filter(|it| it["bytes"].as_u64() > Some(60_000)));
    assert_eq!((&plan["automatic"], &plan["moving"]), (&json!(false), &json!(0)));
    assert!(cli.run("cluster rebalance --dry-run").contains("Automatic balancing is off."));
    assert_eq!(counts(&cli, "replicas"), json!([4, 4, 4, 0]));

    cli.run("cluster config --set follower.replication.throttled.rate=1");
    let mut running = cli.spawn("cluster rebalance", "");
    wait_for("the moves", || {
        (cli.json("cluster rebalance --dry-run")["moving"] == 3).then_some(())
    });
    assert_eq!(cli.json("cluster rebalance --pause")["moving"], 3);
    running.fails_with("balancing is paused");
    assert!(cli.run("cluster status").contains("Balancing is paused"));
    assert_eq!(cli.json("cluster rebalance --cancel")["moving"], 0);
    assert_eq!(counts(&cli, "replicas"), json!([4, 4, 4, 0]));

    cli.run("cluster config --unset follower.replication.throttled.rate");
    cli.run("cluster rebalance --resume");
    assert_eq!(cli.json("cluster status")["balancing_paused"], false);
    assert_eq!(cli.run("cluster rebalance"), "The cluster is balanced.\n");
    wait_for("the moves to show", || {
        (counts(&cli, "replicas") == json!([3, 3, 3, 3])).then_some(())
    });
    cli.refuses("cluster rebalance --unpin absent", "there is no topic");
}

#[test]
fn two_hot_partitions_do_not_share_a_core_while_another_idles() {
    let launch = brisk(Launch::new()).set("balance.min.bytes.per.second", "10KB");
    let broker = launch.cores(2).flag("--metrics", "127.0.0.1:0").start();
    let (cli, monitor) = (Cli::at(broker.address()), Port::of(&broker));
    cli.run("topic create t --partitions 3");
    let (lines, mut rounds) = (format!("{}\n", "x".repeat(1000)).repeat(100), 0);
    wait_for("a move", || {
        // These two start on one core.
        let writers = [0, 2].map(|it| cli.spawn(&format!("produce t --partition {it}"), &lines));
        writers.into_iter().for_each(|mut writer| drop(writer.succeeds()));
        rounds += 1;
        (monitor.page("").sum("core_moved_replicas_total", "") > 0.0).then_some(())
    });
    let read = cli.run(&format!("consume t --from start --count {}", 200 * rounds));
    assert!(read == lines.repeat(2 * rounds));
}
