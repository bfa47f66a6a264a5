//! Starts moves, and follows them until they end or stop getting anywhere.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::plan::{Moves, check_room};
use crate::cli::output::counted;
use crate::client::{Cluster, Replica};

const POLL: Duration = Duration::from_millis(250);
const PROGRESS_PAUSE: Duration = Duration::from_secs(2);
const STALL: Duration = Duration::from_secs(60);

/// Says how many have arrived.
pub fn carry_out(cluster: &mut Cluster, node: i32, moves: &Moves, pins: bool) -> Result<usize> {
    check_room(&cluster.drives().list(node)?, moves)?;
    cluster.drives().transfer(node, moves, pins)?;
    let wanted: HashSet<_> =
        moves.iter().map(|(it, path)| (&*it.topic, it.partition, &**path)).collect();
    let (began, mut timer, mut due) = (Instant::now(), StallTimer::default(), Duration::ZERO);
    loop {
        let (drives, mut left, mut arrived) = (cluster.drives().list(node)?, 0, 0);
        for drive in &drives {
            let is_wanted =
                |it: &&Replica| wanted.contains(&(&*it.topic, it.partition, &*drive.path));
            left += drive.arriving.iter().filter(is_wanted).count();
            arrived += drive.replicas.iter().filter(is_wanted).count();
        }
        if left == 0 {
            let missing = moves.len().saturating_sub(arrived) as u64;
            ensure!(
                missing == 0,
                "{} did not arrive: a drive failed, or a topic was deleted or sent elsewhere; run this again",
                counted(missing, "replica")
            );
            return Ok(arrived);
        }
        // Moves that others have asked for count too, since these may be waiting behind them.
        let arriving = drives.iter().flat_map(|it| &it.arriving);
        let (now, bytes) = (began.elapsed(), arriving.clone().map(|it| it.bytes).sum());
        ensure!(
            timer.still_for((arriving.count(), bytes), now) < STALL,
            "{} made no headway for a minute, and node {node}'s log says why. The broker keeps \
             trying; to call a move off, move the replica to where it is",
            counted(left as u64, "move")
        );
        if now >= due {
            due = now + PROGRESS_PAUSE;
            let _ = writeln!(
                std::io::stderr(),
                "replicas left to move: {left} ({} copied)",
                ByteSize(bytes)
            );
        }
        std::thread::sleep(POLL);
    }
}

/// The number of moves, the most that they have copied, and when either last changed. A copy that
/// fails is begun again, so only more than ever before is headway.
#[derive(Default)]
struct StallTimer((usize, u64), Duration);

impl StallTimer {
    fn still_for(&mut self, seen: (usize, u64), now: Duration) -> Duration {
        if seen.0 != self.0.0 || seen.1 > self.0.1 {
            *self = Self(seen, now);
        }
        now - self.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_that_ends_or_copies_more_is_headway() {
        let mut timer = StallTimer::default();
        let looks = [((2, 0), 1), ((2, 0), 5), ((2, 9), 6), ((2, 0), 7), ((2, 9), 8), ((1, 9), 9)];
        let still =
            looks.map(|(seen, at)| timer.still_for(seen, Duration::from_secs(at)).as_secs());
        assert_eq!(still, [0, 4, 0, 1, 2, 0]);
    }
}
