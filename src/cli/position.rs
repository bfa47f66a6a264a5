//! A place in a topic as people write it, for `consume --from` and `group seek --to`.

use anyhow::bail;
use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::client::{Position, Topic};
use crate::config::parse_duration;

pub const FORMS: &str = "start|end|OFFSET|TIME";

pub fn parse(text: &str) -> Result<Position, String> {
    parse_at(text.trim(), Timestamp::now().as_millisecond())
}

fn parse_at(text: &str, now_ms: i64) -> Result<Position, String> {
    let number = |text: &str| text.parse().ok().filter(|&number: &i64| number >= 0);
    if text.eq_ignore_ascii_case("start") {
        Ok(Position::Start)
    } else if text.eq_ignore_ascii_case("end") {
        Ok(Position::End)
    } else if let Some(offset) = number(text) {
        Ok(Position::Offset(offset))
    } else if let Some(time_ms) = text.strip_prefix('@').and_then(number) {
        Ok(Position::Time(time_ms))
    } else if let Ok(time) = text.parse::<Timestamp>() {
        Ok(Position::Time(time.as_millisecond()))
    } else if let Ok(time) = text.parse::<DateTime>() {
        Err(format!(
            "the time needs a zone: write {time}Z for UTC, or an offset such as {time}+02:00"
        ))
    } else if let Ok(age) = parse_duration(text.strip_suffix("ago").unwrap_or(text)) {
        Ok(Position::Time(now_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))))
    } else {
        Err("expected start, end, an offset such as 42, a time such as 2026-01-31T09:00:00Z or \
             @1769850000000, or an age such as 15min"
            .to_owned())
    }
}

/// The same offset is an unrelated place in each partition, so it must be meant for just one.
pub fn require_one_partition(
    position: Position,
    topic: &Topic,
    partition: Option<i32>,
) -> anyhow::Result<()> {
    let count = topic.partition_count();
    if matches!(position, Position::Offset(_)) && partition.is_none() && count > 1 {
        bail!("an offset needs --partition, because topic {:?} has {count} partitions", topic.name);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Position, parse_at};

    const NOW_MS: i64 = 1_769_850_000_000;

    #[test]
    fn one_instant_can_be_written_in_many_ways() {
        let forms = ["2026-01-31T08:45:00Z", "2026-01-31 10:45+02:00", "@1769849100000"];
        for text in forms.into_iter().chain(["15min", "15m ago", "900s"]) {
            assert_eq!(parse_at(text, NOW_MS), Ok(Position::Time(NOW_MS - 900_000)), "{text}");
        }
        assert_eq!(parse_at("0", NOW_MS), Ok(Position::Offset(0)));
    }

    #[test]
    fn a_time_without_a_zone_is_not_guessed() {
        assert!(parse_at("2026-01-31", NOW_MS).unwrap_err().contains("2026-01-31T00:00:00Z"));
        for text in ["", "-1", "01/02/2026", "@-2", "1M", "99999999999999999999"] {
            assert!(parse_at(text, NOW_MS).is_err(), "{text}");
        }
    }
}
