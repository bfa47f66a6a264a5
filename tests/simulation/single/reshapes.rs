//! A client that drops parts of logs, as replication and DeleteRecords do. It does one at a time.

use corelog::record::Offset;
use corelog::shard::LeaderLog;
use corelog::storage::Error;
use fastrand::Rng;

use crate::single::consumers::excuse;
use crate::single::machine::{Machine, bounds};
use crate::single::marks::{Mark, reach};
use crate::single::model::Reshape;

pub async fn reshape(machine: &Machine, rng: &mut Rng) {
    let Some((_, led)) = machine.lead_any(rng) else { return };
    let (start, end) = bounds(&led);
    let anywhere = rng.i64(start..=end);
    match rng.u8(..8) {
        0 => move_end(machine, &led, Reshape::Restart(rng.i64(0..end + 20))).await,
        1 => move_end(machine, &led, Reshape::Cut(anywhere)).await,
        2..5 => move_end(machine, &led, Reshape::Cut(start.max(end - rng.i64(0..20)))).await,
        _ => advance_start(machine, &led, anywhere.min(led.log.high_watermark().0)).await,
    }
}

async fn move_end(machine: &Machine, led: &LeaderLog, reshape: Reshape) {
    let (id, LeaderLog { store, log, .. }) = (led.log.id(), led);
    tracing::debug!("{log} at {:?}: {reshape:?}", bounds(led));
    machine.partition(id).pending = Some(reshape);
    machine.partition(id).reshapes += 1;
    let outcome = match reshape {
        Reshape::Cut(offset) => store.truncator().cut(log, Offset(offset)).await,
        Reshape::Restart(offset) => {
            store
                .truncator()
                .restart_at(log, Offset(offset), led.append_context(0).metadata_version)
                .await
        }
    };
    // Only the next start tells what a failed drive has kept.
    if outcome.is_ok() || log.check().is_ok() {
        machine.partition(id).settle(bounds(led), machine.now_ms());
    }
    match (outcome, reshape) {
        (Err(error), _) => excuse(machine, id, error),
        (Ok(()), _) if log.check().is_err() => {}
        (Ok(()), Reshape::Cut(offset)) => {
            assert!(bounds(led).1 <= offset, "{log} was not cut at {offset}");
            reach(Mark::Cuts);
        }
        (Ok(()), Reshape::Restart(offset)) => {
            assert_eq!(bounds(led), (offset, offset), "{log} was not restarted");
            reach(Mark::Restarts);
        }
    }
}

async fn advance_start(machine: &Machine, led: &LeaderLog, start: i64) {
    let id = led.log.id();
    tracing::debug!("{} at {:?}: start at {start}", led.log, bounds(led));
    let allowed = machine.partition(id).start_max.max(start);
    machine.partition(id).start_max = allowed;
    match led.store.truncator().advance_start(&led.log, Offset(start)).await {
        Ok(()) => {
            let mut partition = machine.partition(id);
            partition.start_min = partition.start_min.max(start);
            reach(Mark::StartsAdvanced);
        }
        Err(Error::OutOfRange) => panic!("{start} is within {}", led.log),
        Err(error) => excuse(machine, id, error),
    }
}
