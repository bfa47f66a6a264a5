//! Reads a TOML file of settings.
//!
//! The file is taken as a stream of keys, not built into a tree. Kafka's names are flat, and a
//! tree has no place for both `a.b` and `a.b.c`.

use std::path::Path;

use toml_parser::decoder::ScalarKind;
use toml_parser::parser::{Event, EventKind, RecursionGuard, ValidateWhitespace, parse_document};
use toml_parser::{Expected, ParseError, Source};

use super::entry::Entry;
use super::kind::Input;
use super::{ConfigError, Problems, kafka, properties};
use crate::io::text::{self, TextError};

const FILE_BYTES_MAX: u64 = 1 << 20;
const DEPTH_MAX: u32 = 16;

/// A mistake, and its byte position in the text.
type Fault = (usize, String);

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    let name = path.display();
    let text = text::read(path, FILE_BYTES_MAX).map_err(|error| {
        ConfigError(match error {
            TextError::Io(error) => format!("cannot read the settings file {name}: {error}"),
            TextError::TooLong { .. } => format!("{name} is over 1 MiB: is it the settings file?"),
            TextError::NotText => format!("{name} is not UTF-8 text: save it as UTF-8"),
        })
    })?;
    let ends = Vec::from_iter(text.match_indices('\n').map(|(position, _)| position));
    let index = |position| ends.partition_point(|end| *end < position);
    let origin = |position| format!("{name}:{}", index(position) + 1);
    entries(&text, origin).map_err(|(position, message)| {
        ConfigError(match looks_like_properties(&text) {
            true => format!("{name} looks like Java properties, not TOML: give it a name that ends in .properties"),
            false => {
                let line = text.lines().nth(index(position)).unwrap_or_default();
                format!("{}: {message}{}", origin(position), text::odd_space_note(line))
            }
        })
    })
}

/// Whether it has a key that only Kafka has, or several bare words as values and none in quotes.
fn looks_like_properties(text: &str) -> bool {
    let entries = properties::parse(text, |_| String::new(), &mut Problems::default());
    let is_toml =
        |it: &Entry| it.key.starts_with('[') || it.value().starts_with(['"', '\'', '[', '{']);
    let is_word = |it: &&Entry| {
        it.value().contains(['/', ':'])
            || it.value().parse::<bool>().is_err() && it.value().starts_with(char::is_alphabetic)
    };
    !entries.iter().any(is_toml)
        && (entries.iter().any(|it| kafka::is_only_kafkas(&it.key))
            || entries.iter().filter(is_word).count() > 1)
}

/// Each value in the document, under its whole dotted key.
fn entries(text: &str, origin: impl Fn(usize) -> String) -> Result<Vec<Entry>, Fault> {
    let source = Source::new(text);
    let mut entries = Vec::new();
    // The parts of the key so far, and how many belong to each table that is open around it.
    let mut key: Vec<String> = Vec::new();
    let mut tables = vec![0];
    let mut list: Option<Vec<String>> = None;
    let mut position = 0;
    for event in events(source)? {
        let mut finished = None;
        match (event.kind(), &mut list) {
            (EventKind::Scalar, Some(items)) => items.push(decode(source, event, &key)?),
            (EventKind::Scalar, None) => finished = Some(Input::Text(decode(source, event, &key)?)),
            (EventKind::ArrayOpen | EventKind::InlineTableOpen, Some(_))
            | (EventKind::ArrayTableOpen, _) => {
                let message = "no setting takes a list of lists or of tables".to_owned();
                return Err((event.span().start(), message));
            }
            (EventKind::ArrayOpen, None) => list = Some(Vec::new()),
            (EventKind::ArrayClose, _) => finished = list.take().map(Input::List),
            (EventKind::SimpleKey, _) => {
                position = event.span().start();
                key.push(decode(source, event, &key)?);
            }
            (EventKind::StdTableOpen, _) => key.clear(),
            (EventKind::StdTableClose, _) => tables = vec![key.len()],
            (EventKind::InlineTableOpen, _) => tables.push(key.len()),
            (EventKind::InlineTableClose, _) => {
                tables.pop();
                key.truncate(tables.last().copied().unwrap_or(0));
            }
            _ => {}
        }
        if let Some(input) = finished {
            entries.push(Entry { key: key.join("."), input, origin: origin(position) });
            key.truncate(tables.last().copied().unwrap_or(0));
        }
    }
    Ok(entries)
}

fn events(source: Source<'_>) -> Result<Vec<Event>, Fault> {
    let mut events = Vec::new();
    let mut error = None;
    let mut checked = ValidateWhitespace::new(&mut events, source);
    let mut bounded = RecursionGuard::new(&mut checked, DEPTH_MAX);
    parse_document(&source.lex().into_vec(), &mut bounded, &mut error);
    error.map_or(Ok(events), |error| Err(syntax_fault(&error)))
}

/// The text of a part of a key, or of a value within `key`.
fn decode(source: Source<'_>, event: Event, key: &[String]) -> Result<String, Fault> {
    let position = event.span().start();
    let raw = source.get(event).ok_or_else(|| (position, "this is not TOML".to_owned()))?;
    let mut text = String::new();
    let mut error: Option<ParseError> = None;
    if event.kind() == EventKind::SimpleKey {
        raw.decode_key(&mut text, &mut error);
        return error.map_or(Ok(text), |error| Err(syntax_fault(&error)));
    }
    let kind = raw.decode_scalar(&mut text, &mut error);
    if let Some(error) = error {
        let (key, cause) = (super::quote(&key.join(".")), error.description());
        let remedy = "text, and a number with a unit, go in quotes";
        return Err((position, format!("the value of {key} is not TOML ({cause}): {remedy}")));
    }
    Ok(match kind {
        ScalarKind::Integer(radix) => {
            i128::from_str_radix(&text, radix.value()).map_or(text, |number| number.to_string())
        }
        _ => text,
    })
}

fn syntax_fault(error: &ParseError) -> Fault {
    let expected = error.expected().unwrap_or_default().iter().filter_map(|item| match item {
        Expected::Literal(text) => Some(format!("{text:?}")),
        Expected::Description(text) => Some((*text).to_owned()),
        _ => None,
    });
    let expected = expected.collect::<Vec<_>>().join(" or ");
    let mut message = format!("this is not TOML: {}", error.description());
    if !expected.is_empty() {
        message += &format!("; expected {expected}");
    }
    (error.unexpected().or(error.context()).map_or(0, |span| span.start()), message)
}
