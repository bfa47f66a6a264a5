//! The settings that one consumer group may have of its own.

use super::kind::{Description, INT, Input, Kind, Source, Value, ValueType};
use super::{ConfigError, Settings, bad_value, quote, unknown_key};

/// Each one's name, its name as a default of the broker, and its meaning.
const TABLE: [(&str, &str, &str); 3] = [
    (
        "consumer.session.timeout.ms",
        "group.consumer.session.timeout.ms",
        "A member is removed when it has been silent for this long.",
    ),
    (
        "consumer.heartbeat.interval.ms",
        "group.consumer.heartbeat.interval.ms",
        "How often a member is told to send a heartbeat.",
    ),
    (
        "consumer.assignment.interval.ms",
        "group.consumer.assignment.interval.ms",
        "The least time between two assignments.",
    ),
];

/// A group's own times in milliseconds, by their rows in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupOverrides([Option<i32>; 3]);

impl GroupOverrides {
    pub fn session_timeout_ms(self) -> Option<i32> {
        self.0[0]
    }

    pub fn heartbeat_interval_ms(self) -> Option<i32> {
        self.0[1]
    }

    pub fn assignment_interval_ms(self) -> Option<i32> {
        self.0[2]
    }

    /// `None` returns the setting to the broker's.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), ConfigError> {
        let Some(row) = TABLE.iter().position(|(known, ..)| *known == name) else {
            let others =
                ["share.", "streams.", "errors.deadletterqueue.", "consumer.assignor.offload."];
            return Err(match others.iter().any(|it| name.starts_with(it)) {
                true => ConfigError(format!(
                    "{} is for a kind of group or assignment that corelog does not have",
                    quote(name)
                )),
                false => unknown_key("group setting", name, TABLE.iter().map(|it| it.0)),
            });
        };
        let input = value.map(|value| Input::Text(value.to_owned()));
        let parse =
            |input| Kind::Millis(0, INT).parse(input).map_err(|why| bad_value(name, input, &why));
        self.0[row] = match input.as_ref().map(parse).transpose()? {
            Some(Value::Number(ms)) => Some(ms as i32),
            _ => None,
        };
        Ok(())
    }

    pub fn iter(self) -> impl Iterator<Item = (&'static str, i32)> {
        TABLE.iter().zip(self.0).filter_map(|(row, value)| Some((row.0, value?)))
    }

    fn defaults(broker: &Settings) -> [i32; 3] {
        [
            broker.consumer_session_timeout,
            broker.consumer_heartbeat_interval,
            broker.consumer_assignment_interval,
        ]
        .map(|time| time.as_millis() as i32)
    }

    /// Checks them against the broker's bounds and each other.
    pub fn check(self, broker: &Settings) -> Result<(), ConfigError> {
        let bounds = [
            broker.consumer_session_timeout_min..=broker.consumer_session_timeout_max,
            broker.consumer_heartbeat_interval_min..=broker.consumer_heartbeat_interval_max,
            broker.consumer_assignment_interval_min..=broker.consumer_assignment_interval_max,
        ];
        for (((name, ..), value), range) in TABLE.iter().zip(self.0).zip(bounds) {
            if value.is_some_and(|ms| !range.contains(&ms)) {
                let (bound, (min, max)) =
                    (name.trim_start_matches("consumer."), range.into_inner());
                return Err(ConfigError(format!(
                    "{name} must be from {min} to {max}; the brokers' group.consumer.min.{bound} and group.consumer.max.{bound} say so"
                )));
            }
        }
        let [session, heartbeat] =
            [0, 1].map(|row| self.0[row].unwrap_or(Self::defaults(broker)[row]));
        if heartbeat >= session {
            return Err(ConfigError(format!(
                "{} is not below {}: lower it",
                TABLE[1].0, TABLE[0].0
            )));
        }
        Ok(())
    }

    pub fn describe(self, broker: &Settings) -> Vec<Description> {
        let rows = TABLE.into_iter().zip(self.0).zip(Self::defaults(broker));
        let described = rows.map(|(((name, broker_name, doc), own), default)| {
            let (value, source) = (Some(default.to_string()), Source::Default);
            let synonyms = vec![(broker_name, value.clone(), source)];
            let mut description =
                Description { name, value, source, value_type: ValueType::Int, doc, synonyms };
            own.inspect(|ms| description.outweigh(name, Some(ms.to_string()), Source::Group));
            description
        });
        described.collect()
    }
}
