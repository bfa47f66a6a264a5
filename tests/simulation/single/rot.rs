//! Flips a bit in a segment that has been read before, and reads the log as every kind of reader.

use corelog::protocol::{ApiError, ErrorCode};
use corelog::record::{Batches, Offset};
use corelog::shard::LeaderLog;
use corelog::storage::{LogId, ReadLimit, Reader};
use fastrand::Rng;

use crate::harness::bytes_of;
use crate::harness::pick;
use crate::harness::root;
use crate::single::machine::{Machine, bounds};
use crate::single::marks::{Mark, reach};

/// The offset is left alone, because beside a gap nothing can tell that it has changed.
fn flip(machine: &Machine, led: &LeaderLog, rng: &mut Rng) -> Option<()> {
    let segment = *rng.choice(&led.log.state().segments)?;
    let name = format!("segments/{}/{:020}.log", led.log, segment.base.0);
    let (drive, path, bytes) = machine.drives.iter().enumerate().find_map(|(index, drive)| {
        let path = root(index).join(&name);
        drive.contents(&path).map(|bytes| (drive, path, bytes))
    })?;
    let mut end = 0;
    let spans = Batches::new(bytes).map_while(Result::ok).map(|batch| {
        end += batch.header.size() as u64;
        end - batch.header.size() as u64 + 8..end
    });
    let span = rng.choice(spans.collect::<Vec<_>>())?;
    let in_header = span.start..span.start + 53;
    let within = if rng.bool() { in_header } else { span };
    drive.flip_bit(path, rng.u64(within), rng.u8(..8));
    Some(())
}

pub async fn flip_and_read(machine: &Machine, id: LogId, rng: &mut Rng) {
    let Some((_, led)) = machine.lead(id) else { return };
    flip(machine, &led, rng);
    let (LeaderLog { store, log, .. }, mut offset) = (&led, bounds(&led).0);
    while offset < log.high_watermark().0 {
        let consumer = Reader::Consumer { may_lend: rng.bool() };
        let reader = pick(rng, &[consumer, consumer, Reader::Follower]);
        let limit =
            ReadLimit { max_bytes: pick(rng, &[5000, 1 << 20]), at_least_one: true, reader };
        offset = match store.reader().read(log, Offset(offset), limit).await.map_err(ApiError::from)
        {
            Ok(read) if read.bytes == 0 => return,
            Ok(read) => {
                machine.partition(id).check_read(offset, bytes_of(&read), machine.now_ms()).1
            }
            Err(error) if error.code == ErrorCode::OFFSET_OUT_OF_RANGE => bounds(&led).0,
            Err(error) => {
                assert_eq!(error.code, ErrorCode::CORRUPT_MESSAGE, "{}", error.message);
                assert!(log.state().has_damage(), "{log} is not fenced");
                reach(Mark::FlipsFenced);
                log.state().segment_end(log.state().segment_of(Offset(offset))).0
            }
        };
    }
}
