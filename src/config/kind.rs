//! The kinds of value that a setting can take: how each is parsed, checked and shown.

use std::fmt;
use std::path::PathBuf;

use super::address::parse_voters;
use super::{Address, Voter, parse_cpus, parse_duration, parse_size};
use crate::io::Secret;

pub const INT: i64 = i32::MAX as i64;
pub const LONG: i64 = i64::MAX;
pub const KIB: i64 = 1024;
pub const MIB: i64 = 1024 * KIB;
pub const MINUTE_MS: i64 = 60_000;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;

/// A value as it was given: text, or the items of a TOML array.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Text(String),
    List(Vec<String>),
}

/// A checked value. Sizes are in bytes and times in milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Automatic,
    Flag(bool),
    Number(i64),
    Ratio(f64),
    Word(&'static str),
    Words(Vec<String>),
    Path(PathBuf),
    Paths(Vec<PathBuf>),
    Cpus(Vec<usize>),
    Address(Address),
    Voters(Vec<Voter>),
    Name(String),
    Secret(Secret),
}

/// What a setting accepts. Bounds are inclusive.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Flag,
    Count(i64, i64),
    Size(i64, i64),
    Millis(i64, i64),
    /// A time whose bare numbers count this many milliseconds each, from a least count upwards.
    Periods(i64, i64),
    Ratio,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    /// `*`, or a list of `PARTITION:BROKER`.
    Replicas,
    /// A list of `User:NAME`. A name may hold commas, so semicolons separate them.
    Principals,
    Path,
    Paths,
    Cpus,
    Address,
    Voters,
    /// A short label.
    Name,
    /// Any text, or none.
    Text,
    /// A list of any words.
    List,
    /// Text that is never shown.
    Secret,
    /// `auto`, or a value of the inner kind.
    Auto(&'static Kind),
    /// `off`, or a value of the inner kind.
    Optional(&'static Kind),
}

/// A setting's type, numbered as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

/// Where a value came from, numbered as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    /// It was set live, for one broker.
    Node = 2,
    /// It was set live, for all brokers.
    Cluster = 3,
    /// A file or a flag gave it.
    Broker = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

/// One setting as DescribeConfigs reports it. Numbers are plain, with no unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub name: &'static str,
    /// `None` where the broker chooses.
    pub value: Option<String>,
    pub source: Source,
    pub value_type: ValueType,
    pub doc: &'static str,
    /// The value at each level that has one, the one in force first.
    pub synonyms: Vec<(&'static str, Option<String>, Source)>,
}

impl Description {
    /// Puts a value in force over those that it has.
    pub(super) fn outweigh(&mut self, name: &'static str, value: Option<String>, source: Source) {
        self.synonyms.insert(0, (name, value.clone(), source));
        (self.value, self.source) = (value, source);
    }
}

impl Input {
    pub(super) fn items(&self) -> Vec<&str> {
        match self {
            Self::Text(text) if text.trim().is_empty() => Vec::new(),
            Self::Text(text) => text.split(',').map(str::trim).collect(),
            Self::List(items) => items.iter().map(String::as_str).collect(),
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::List(items) => f.write_str(&items.join(",")),
        }
    }
}

impl Kind {
    /// Checks a value. The error says what would have been right.
    pub fn parse(self, input: &Input) -> Result<Value, String> {
        let text = input.to_string();
        let text = text.trim();
        match (self, input) {
            (Self::Auto(_), _) if text.eq_ignore_ascii_case("auto") => Ok(Value::Automatic),
            (Self::Optional(_), _) if text.eq_ignore_ascii_case("off") => Ok(Value::Automatic),
            (Self::Auto(inner) | Self::Optional(inner), _) => inner.parse(input),
            (Self::AnyOf(words), _) => any_of(words, &input.items()),
            (Self::Replicas, _) => replicas(&input.items()),
            (Self::Voters, _) => parse_voters(&input.items()).map(Value::Voters),
            (Self::Paths, _) => paths(&input.items()),
            (Self::Principals, Input::List(items)) => principals(items.iter().map(String::as_str)),
            (Self::Principals, _) => principals(text.split_terminator(';')),
            (Self::List, _) => {
                Ok(Value::Words(input.items().into_iter().map(Into::into).collect()))
            }
            (Self::Secret, _) => Ok(Value::Secret(Secret::new(text))),
            (Self::Cpus, _) => parse_cpus(text).map(Value::Cpus),
            (_, Input::List(_)) => Err("expected one value, not a list".to_owned()),
            (Self::Flag, _) => (text.to_ascii_lowercase().parse().map(Value::Flag))
                .map_err(|_| "expected true or false".to_owned()),
            (Self::Count(min, max), _) => {
                let count = text.parse().map_err(|_| "expected a whole number")?;
                within(count, min, max, "").map(Value::Number)
            }
            (Self::Size(min, max), _) => {
                within(bytes(text)?, min, max, " bytes").map(Value::Number)
            }
            (Self::Millis(min, max), _) => {
                within(periods(text, 1)?, min, max, " ms").map(Value::Number)
            }
            (Self::Periods(unit_ms, min), _) => within(periods(text, unit_ms)?, min, INT, "")
                .map(|count| Value::Number(if count < 0 { count } else { count * unit_ms })),
            (Self::Ratio, _) => (text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)))
                .map(Value::Ratio)
                .ok_or_else(|| "expected a number from 0 to 1".to_owned()),
            (Self::OneOf(words), _) => (words.iter().find(|word| **word == text))
                .map(|word| Value::Word(word))
                .ok_or_else(|| format!("expected one of {}", words.join(", "))),
            (Self::Path, _) if text.is_empty() || text.contains('\0') => {
                Err("expected a file".to_owned())
            }
            (Self::Path, _) => Ok(Value::Path(text.into())),
            (Self::Address, _) => text.parse().map(Value::Address),
            (Self::Name, _)
                if (1..=255).contains(&text.len()) && !text.contains(char::is_control) =>
            {
                Ok(Value::Name(text.to_owned()))
            }
            (Self::Text, _) => Ok(Value::Name(text.to_owned())),
            (Self::Name, _) => Err("expected a name of 1 to 255 bytes".to_owned()),
        }
    }

    /// The same, but a word may be in the other letter case, as in Kafka's broker settings.
    pub fn parse_any_case(self, input: &Input) -> Result<Value, String> {
        self.parse(input).or_else(|reason| {
            let others = [input.to_string().to_uppercase(), input.to_string().to_lowercase()];
            let is_word = matches!(self, Self::OneOf(_) | Self::AnyOf(_));
            let mut parsed = others.into_iter().flat_map(|it| self.parse(&Input::Text(it)));
            parsed.next().filter(|_| is_word).ok_or(reason)
        })
    }

    /// Parses a default from one of the tables.
    pub fn parse_default(self, text: &str) -> Value {
        let value = self.parse(&Input::Text(text.to_owned()));
        value.unwrap_or_else(|reason| panic!("the default {text:?} is invalid: {reason}"))
    }

    /// The value as Kafka's clients expect it, or `None` if it has no such form.
    pub fn show(self, value: &Value) -> Option<String> {
        fn join(items: impl Iterator<Item = impl ToString>) -> String {
            items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")
        }
        Some(match (self, value) {
            (_, Value::Automatic | Value::Secret(_)) => return None,
            (Self::Periods(unit_ms, _), &Value::Number(ms)) if ms >= 0 => {
                (ms % unit_ms == 0 && ms / unit_ms <= INT).then(|| (ms / unit_ms).to_string())?
            }
            (_, Value::Flag(flag)) => flag.to_string(),
            (_, Value::Number(number)) => number.to_string(),
            (_, Value::Ratio(ratio)) => format!("{ratio:?}"),
            (_, Value::Word(word)) => (*word).to_owned(),
            (Self::Principals, Value::Words(words)) => words.join(";"),
            (_, Value::Path(path)) => path.display().to_string(),
            (_, Value::Words(words)) => words.join(","),
            (_, Value::Paths(paths)) => join(paths.iter().map(|path| path.display())),
            (_, Value::Cpus(cpus)) => join(cpus.iter()),
            (_, Value::Address(address)) => address.to_string(),
            (_, Value::Voters(voters)) => join(voters.iter()),
            (_, Value::Name(name)) => name.clone(),
        })
    }

    pub fn value_type(self) -> ValueType {
        match self {
            Self::Flag => ValueType::Boolean,
            Self::Count(_, max) | Self::Size(_, max) | Self::Millis(_, max) if max > INT => {
                ValueType::Long
            }
            Self::Count(..) | Self::Size(..) | Self::Millis(..) | Self::Periods(..) => {
                ValueType::Int
            }
            Self::Ratio => ValueType::Double,
            Self::Secret => ValueType::Password,
            Self::OneOf(_)
            | Self::Address
            | Self::Name
            | Self::Text
            | Self::Path
            | Self::Principals => ValueType::String,
            Self::AnyOf(_)
            | Self::List
            | Self::Replicas
            | Self::Paths
            | Self::Cpus
            | Self::Voters => ValueType::List,
            Self::Auto(inner) | Self::Optional(inner) => inner.value_type(),
        }
    }
}

fn within(number: i128, min: i64, max: i64, unit: &str) -> Result<i64, String> {
    match i64::try_from(number) {
        Ok(number) if (min..=max).contains(&number) => Ok(number),
        _ if number < min.into() => Err(format!("the least is {min}{unit}")),
        _ => Err(format!("the most is {max}{unit}")),
    }
}

fn bytes(text: &str) -> Result<i128, String> {
    text.parse().or_else(|_| parse_size(text).map(i128::from))
}

fn periods(text: &str, unit_ms: i64) -> Result<i128, String> {
    text.parse().or_else(|_| {
        let nanos = parse_duration(text)?.as_nanos() as i128;
        let unit_nanos = i128::from(unit_ms) * 1_000_000;
        if nanos % unit_nanos == 0 {
            Ok(nanos / unit_nanos)
        } else {
            Err(format!("expected a multiple of {unit_ms} ms"))
        }
    })
}

fn any_of(words: &[&str], items: &[&str]) -> Result<Value, String> {
    let mut chosen = Vec::new();
    for &item in items {
        if !words.contains(&item) {
            return Err(format!("expected any of {}, separated by commas", words.join(", ")));
        }
        if !chosen.iter().any(|word| word == item) {
            chosen.push(item.to_owned());
        }
    }
    Ok(Value::Words(chosen))
}

fn replicas(items: &[&str]) -> Result<Value, String> {
    // The value must fit a string of the protocol's older versions.
    const LEN_MAX: usize = i16::MAX as usize;
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let pair = |item: &&str| item.split_once(':').is_some_and(|(a, b)| digits(a) && digits(b));
    if items.iter().map(|item| item.len() + 1).sum::<usize>() > LEN_MAX {
        Err(format!("the most is {LEN_MAX} characters"))
    } else if items == ["*"] || items.iter().all(pair) {
        Ok(Value::Words(items.iter().map(|&item| item.to_owned()).collect()))
    } else {
        Err("expected * or a list of PARTITION:BROKER".to_owned())
    }
}

fn paths(items: &[&str]) -> Result<Value, String> {
    if items.is_empty() || items.iter().any(|item| item.is_empty() || item.contains('\0')) {
        return Err("expected one or more directories".to_owned());
    }
    Ok(Value::Paths(items.iter().map(PathBuf::from).collect()))
}

fn principals<'a>(items: impl Iterator<Item = &'a str>) -> Result<Value, String> {
    let items: Vec<_> = items.map(|item| item.trim().to_owned()).collect();
    let is_one = |item: &String| {
        item.strip_prefix("User:").is_some_and(|name| !name.is_empty() && !name.contains("User:"))
    };
    match items.iter().all(is_one) {
        true => Ok(Value::Words(items)),
        false => Err("expected a list of User:NAME, separated by semicolons".to_owned()),
    }
}
