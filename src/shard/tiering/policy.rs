//! When a partition's records are uploaded.

use crate::config::TopicConfig;
use crate::record::Offset;
use crate::storage::LogState;

const OBJECT_BYTES_MAX: usize = 32 << 20;
const CHUNKS_PER_OBJECT: usize = 16;

/// The sizes of remote segments, and of the chunks in which they are read.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub object_bytes: usize,
    pub chunk_bytes: u32,
}

impl Sizes {
    /// So that one can be gathered while two are sent.
    pub fn within(memory_bytes: usize) -> Self {
        let object_bytes = (memory_bytes / 3).clamp(CHUNKS_PER_OBJECT, OBJECT_BYTES_MAX);
        Self { object_bytes, chunk_bytes: (object_bytes / CHUNKS_PER_OBJECT) as u32 }
    }
}

/// How far the next object may reach, if one is due from `from`. Nothing from `stable` on may go.
///
/// An object is full, or else ends with a segment that is closed or is older than `segment.ms`. So a
/// quiet partition makes no more objects than it would make segments.
pub fn due_end(
    state: &LogState,
    config: &TopicConfig,
    (from, stable): (Offset, Offset),
    object_bytes: usize,
    now_ms: i64,
) -> Option<Offset> {
    let last = state
        .segments
        .last()
        .filter(|_| from < stable && config.remote_storage && !config.remote_copy_disabled)?;
    let closed_end = if now_ms.saturating_sub(last.first_ms) > config.segment_ms {
        state.end
    } else {
        last.base
    };
    // Records with old timestamps make every segment look old, so it must also have gone quiet.
    let is_quiet = now_ms.saturating_sub(last.appended_ms) > config.segment_ms.min(60_000);
    let closed_end = if is_quiet { closed_end } else { last.base };
    match state.bytes_from(from).saturating_sub(state.bytes_from(stable)) >= object_bytes as u64 {
        true => Some(stable),
        false => (from < closed_end).then_some(closed_end.min(stable)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Segment;

    #[test]
    fn an_object_is_full_or_ends_with_a_segment() {
        let segment = |base| Segment { size: 1000, ..Segment::empty(Offset(base), 0) };
        let state = LogState {
            segments: vec![segment(0), segment(100)],
            end: Offset(200),
            ..LogState::default()
        };
        let config =
            TopicConfig { remote_storage: true, segment_ms: 500, ..TopicConfig::default() };
        let cases = [
            ((0, 200), 1500, 0, Some(200)),
            ((0, 140), 1500, 0, Some(100)),
            ((0, 60), 1500, 0, Some(60)),
            ((100, 200), 1500, 0, None),
            ((100, 200), 900, 0, Some(200)),
            ((100, 200), 1500, 501, Some(200)),
            ((200, 200), 1, 501, None),
        ];
        for ((from, stable), object_bytes, now_ms, expected) in cases {
            let due =
                due_end(&state, &config, (Offset(from), Offset(stable)), object_bytes, now_ms);
            assert_eq!(due, expected.map(Offset), "{from}..{stable} in {object_bytes} at {now_ms}");
        }
    }
}
