//! `corelog cluster rebalance`. The controller makes the plan and knows what is under way, so this can
//! be interrupted and run again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::json;

use super::CommonFlags;
use crate::cli::network::parse_text;
use crate::cli::output::{Output, counted, joined};
use crate::cli::progress;
use crate::client::Cluster;
use crate::protocol::Str;
use crate::protocol::balance::{Plan, PlannedMove, action};

const PAUSED: &str = "balance.paused";
const POLL: Duration = Duration::from_millis(300);
/// How long the metadata may keep changing before a plan that is a little old will do.
const FRESHNESS_WAIT: Duration = Duration::from_secs(5);
/// How long an obstacle may last while nothing moves.
const OBSTACLE_WAIT: Duration = Duration::from_secs(60);
/// The table shows only so many. JSON has them all.
const MOVES_SHOWN: usize = 50;
/// In an estimate, a move counts for this much beside what it copies.
const MOVE_BYTES: u64 = 1 << 20;

/// The arguments of `corelog cluster rebalance`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Show the plan, and change nothing
    #[arg(long, group = "mode")]
    dry_run: bool,
    /// Let the moves under way finish, and start no more until --resume
    #[arg(long, group = "mode")]
    pause: bool,
    /// Pause, and also call off the balancer's moves that are under way
    #[arg(long, group = "mode")]
    cancel: bool,
    /// Let moves start again
    #[arg(long, group = "mode")]
    resume: bool,
    /// Let the balancer move partitions that were placed by hand: of these topics, or of all
    #[arg(long, group = "mode", value_name = "TOPIC", num_args = 0.., value_parser = parse_text)]
    unpin: Option<Vec<String>>,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { dry_run, pause, cancel, resume, unpin, common } = arguments;
    common.network.run(|mut cluster, output| {
        let (cluster, json) = (&mut cluster, common.json);
        let plan = current_plan(cluster)?;
        if dry_run {
            return show(output, &plan, json);
        }
        let (document, sentence) = if let Some(topics) = unpin {
            let topics: Vec<_> = topics.into_iter().map(Str::from).collect();
            cluster.reassignments().tell_balancer(action::UNPIN, &topics)?;
            let left = current_plan(cluster)?.pinned;
            (json!({ "pinned": left }), format!("Partitions that are still pinned: {left}."))
        } else if pause || cancel {
            cluster.broker_configs().alter(None, &[(PAUSED, Some("true"))])?;
            if cancel {
                cluster.reassignments().tell_balancer(action::CANCEL, &[])?;
            }
            let moving = current_plan(cluster)?.moving;
            let sentence =
                format!("Balancing is paused, with {} under way.", counted(moving, "move"));
            (json!({ "paused": true, "moving": moving }), sentence)
        } else if resume {
            cluster.broker_configs().alter(None, &[(PAUSED, Some("false"))])?;
            (json!({ "paused": false }), "Balancing is no longer paused.".to_owned())
        } else {
            carry_out(cluster)?;
            (json!({ "balanced": true }), "The cluster is balanced.".to_owned())
        };
        output.report(json, &document, &sentence)
    })
}

fn current_plan(cluster: &mut Cluster) -> Result<Plan> {
    let began = Instant::now();
    loop {
        let plan = cluster.reassignments().plan()?;
        let plan =
            plan.context("the controller has no balancer; upgrade every node to this release")?;
        if plan.is_current || (plan.metadata_version > 0 && began.elapsed() > FRESHNESS_WAIT) {
            return Ok(plan);
        }
        ensure!(
            began.elapsed() < OBSTACLE_WAIT,
            "the controller has made no plan; see `corelog cluster status`"
        );
        std::thread::sleep(POLL);
    }
}

fn bytes_left(plan: &Plan) -> u64 {
    plan.moving_bytes + plan.moves.iter().map(|it| it.bytes).sum::<u64>()
}

fn carry_out(cluster: &mut Cluster) -> Result<()> {
    let (mut estimate, mut shown, mut moved_at) =
        (Estimate::default(), String::new(), Instant::now());
    loop {
        let plan = current_plan(cluster)?;
        ensure!(!plan.is_paused, "balancing is paused; run `corelog cluster rebalance --resume`");
        let (moves, bytes) = (plan.moving + plan.moves.len() as u64, bytes_left(&plan));
        if moves == 0 && plan.obstacle.is_empty() {
            progress::clear();
            return Ok(());
        }
        let mut line = format!("{} left, with {} to copy", counted(moves, "move"), ByteSize(bytes));
        if !plan.obstacle.is_empty() {
            line = format!("waiting, because {}", plan.obstacle);
            ensure!(
                moved_at.elapsed() < OBSTACLE_WAIT,
                "nothing can move, because {}; see `corelog cluster status`",
                plan.obstacle
            );
        }
        let time_left = estimate.observe(bytes + moves * MOVE_BYTES, Instant::now());
        if line != shown {
            let time = time_left.map(|it| format!(", about {}", humantime::format_duration(it)));
            progress::show(&format!("{line}{}", time.unwrap_or_default()));
            shown = line;
        }
        if plan.obstacle.is_empty() || estimate.has_advanced {
            moved_at = Instant::now();
        }
        cluster.reassignments().tell_balancer(action::START, &[])?;
        std::thread::sleep(POLL);
    }
}

/// Reckons the time left from the pace since the work was greatest.
#[derive(Default)]
struct Estimate {
    peak: Option<(u64, Instant)>,
    last: u64,
    has_advanced: bool,
}

impl Estimate {
    fn observe(&mut self, work: u64, now: Instant) -> Option<Duration> {
        self.has_advanced = work < std::mem::replace(&mut self.last, work);
        self.peak.take_if(|(most, _)| *most < work);
        let (most, since) = *self.peak.get_or_insert((work, now));
        let seconds = (now - since).as_secs_f64() * work as f64 / (most - work) as f64;
        (0 < work && work < most).then(|| Duration::from_secs(seconds.ceil() as u64))
    }
}

fn show(output: &mut Output, plan: &Plan, json: bool) -> Result<()> {
    if json {
        let describe = |it: &PlannedMove| {
            json!({
                "topic": &*it.topic, "partition": it.partition, "from": &*it.from, "to": &*it.to,
                "drive": it.drive.as_ref().map(|it| json!({ "node": it.node_id, "path": &*it.path })),
                "bytes": it.bytes, "reason": &*it.reason,
            })
        };
        return output.json(&json!({
            "automatic": plan.is_automatic, "paused": plan.is_paused,
            "obstacle": Some(&*plan.obstacle).filter(|it| !it.is_empty()),
            "moving": plan.moving, "pinned": plan.pinned, "bytes": bytes_left(plan),
            "moves": plan.moves.iter().map(describe).collect::<Vec<_>>(),
        }));
    }
    let rows = plan.moves.iter().take(MOVES_SHOWN).map(|it| {
        let drive = it.drive.as_ref().map(|it| format!("{} on node {}", it.path, it.node_id));
        let (from, to) = (joined(&it.from), drive.unwrap_or_else(|| joined(&it.to)));
        [
            it.topic.to_string(),
            it.partition.to_string(),
            from,
            to,
            ByteSize(it.bytes).to_string(),
            it.reason.to_string(),
        ]
    });
    if !plan.moves.is_empty() {
        output.table(["TOPIC", "PARTITION", "FROM", "TO", "COPIES", "FOR"], rows)?;
    }
    let (planned, hidden) = (plan.moves.len() as u64, plan.moves.len().saturating_sub(MOVES_SHOWN));
    let lines = [
        (hidden > 0, format!("and {hidden} more; --json lists them all")),
        (
            true,
            format!(
                "{} planned and {} under way, with {} to copy.",
                counted(planned, "move"),
                plan.moving,
                ByteSize(bytes_left(plan))
            ),
        ),
        (
            plan.pinned > 0,
            format!("{} placed by hand, and left alone.", counted(plan.pinned, "partition")),
        ),
        (!plan.obstacle.is_empty(), format!("Moves are waiting, because {}.", plan.obstacle)),
        (plan.is_paused, "Balancing is paused.".to_owned()),
        (!plan.is_automatic, "Automatic balancing is off.".to_owned()),
    ];
    lines.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, line)| output.line(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_the_pace_since_the_work_was_greatest() {
        let (mut estimate, start) = (Estimate::default(), Instant::now());
        let seconds = [(0, 0), (5, 100), (15, 75), (25, 50), (26, 0)].map(|(at, work)| {
            estimate.observe(work, start + Duration::from_secs(at)).map(|it| it.as_secs())
        });
        assert_eq!(seconds, [None, None, Some(30), Some(20), None]);
    }
}
