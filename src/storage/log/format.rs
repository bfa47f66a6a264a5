//! A log's state as a checkpoint holds it.

use bytes::BytesMut;

use super::segment::{AbortFile, Peak, Segment};
use super::state::LogState;
use crate::partition::Epochs;
use crate::storage::format::stored::{Stored, get_all, put_all, stored};

const UNTIDY: u8 = 1;
const REPAIRED: u8 = 2;
const HANDED_OVER: u8 = 4;

stored!(Peak: timestamp, offset);
stored!(Segment: base, size, written, peak, first_ms, appended_ms, tombstones_due_ms, damaged_from);
stored!(AbortFile: base, entries, crc, first, last);

impl Stored for LogState {
    fn put(&self, out: &mut BytesMut) {
        self.topic.put(out);
        self.metadata_version.put(out);
        let offsets = [self.start, self.end, self.clean_end, self.high_watermark];
        offsets.iter().for_each(|offset| offset.put(out));
        [self.direct, self.must_roll].iter().for_each(|flag| flag.put(out));
        let flags =
            [(self.untidy, UNTIDY), (self.repaired, REPAIRED), (self.handovers > 0, HANDED_OVER)];
        flags.iter().map(|(is_set, bit)| u8::from(*is_set) * bit).sum::<u8>().put(out);
        if self.handovers > 0 {
            self.handovers.put(out);
        }
        self.swap.put(out);
        self.damage.put(out);
        put_all(self.segments.iter(), out);
        put_all(self.unwritten_extents(), out);
        self.producers.put(out);
        put_all(self.epochs.0.iter(), out);
        self.transactions.put(out);
        self.abort_files.put(out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let flags: u8;
        let mut state = Self {
            topic: Stored::get(input)?,
            metadata_version: Stored::get(input)?,
            start: Stored::get(input)?,
            end: Stored::get(input)?,
            clean_end: Stored::get(input)?,
            high_watermark: Stored::get(input)?,
            direct: Stored::get(input)?,
            must_roll: Stored::get(input)?,
            untidy: {
                flags =
                    Stored::get(input).filter(|flags| *flags <= UNTIDY + REPAIRED + HANDED_OVER)?;
                flags & UNTIDY != 0
            },
            repaired: flags & REPAIRED != 0,
            handovers: if flags & HANDED_OVER == 0 { 0 } else { Stored::get(input)? },
            swap: Stored::get(input)?,
            damage: Stored::get(input)?,
            segments: get_all(input)?,
            extents: get_all(input)?.into(),
            producers: Stored::get(input)?,
            epochs: Epochs(get_all(input)?),
            transactions: Stored::get(input)?,
            abort_files: Stored::get(input)?,
            unwritten: 0,
            unwritten_bytes: 0,
        };
        state.unwritten = state.extents.len();
        state.unwritten_bytes = state.extents.iter().map(|extent| u64::from(extent.len)).sum();
        (state.extents.is_empty() || !state.segments.is_empty()).then_some(state)
    }
}
