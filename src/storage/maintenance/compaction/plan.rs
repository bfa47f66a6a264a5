//! Whether a log is due for compaction, and how far.

use crate::config::TopicConfig;
use crate::record::Offset;
use crate::storage::log::LogState;

/// A compaction that is due.
pub struct Plan {
    /// The exclusive end of the last segment that may be compacted.
    pub end: Offset,
    pub dirty_ratio: f64,
}

/// `None` if the log is not due.
pub fn plan(
    state: &LogState,
    config: &TopicConfig,
    last_stable: Offset,
    now_ms: i64,
) -> Option<Plan> {
    if !config.cleanup_compact {
        return None;
    }
    let age_ms = |since_ms: i64| now_ms.saturating_sub(since_ms);
    let (mut end, mut dirty_bytes, mut bytes, mut overdue) = (None, 0, 0, false);
    for (index, segment) in state.segments.iter().enumerate() {
        let segment_end = state.segment_end(index);
        let dirty = segment_end > state.clean_end;
        // The newest segment waits until it would have rolled, so that an idle log is compacted too.
        let roll_ms = config.segment_ms.min(config.max_compaction_lag_ms);
        let open = index + 1 == state.segments.len()
            && !state.must_roll
            && (age_ms(segment.first_ms) <= roll_ms
                || age_ms(segment.appended_ms) <= roll_ms.min(1000));
        let young = config.min_compaction_lag_ms > 0
            && age_ms(segment.newest_ms()) < config.min_compaction_lag_ms;
        if open || (dirty && young) || segment_end > last_stable || segment.damaged_from.is_some() {
            break;
        }
        end = Some(segment_end);
        bytes += u64::from(segment.size);
        dirty_bytes += if dirty { u64::from(segment.size) } else { 0 };
        overdue |= dirty && age_ms(segment.first_ms) > config.max_compaction_lag_ms;
        overdue |= segment.tombstones_due_ms.is_some_and(|due_ms| due_ms <= now_ms);
    }
    let dirty_ratio = dirty_bytes as f64 / bytes.max(1) as f64;
    let due = overdue || (dirty_bytes > 0 && dirty_ratio >= config.min_cleanable_dirty_ratio);
    end.filter(|_| due).map(|end| Plan { end, dirty_ratio })
}
