//! A record as one line of JSON, as `consume` writes it and `produce` reads it. Bytes that are not
//! UTF-8 go in a field whose name ends in `_base64`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::IgnoredAny;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::config::quote;
use crate::record::{Header, Record};

/// A record as `consume --json` prints it.
pub struct JsonRecord<'a> {
    /// The topic and partition. Without them only the value is written.
    pub source: Option<(&'a str, i32)>,
    pub record: &'a Record<'a>,
}

impl Serialize for JsonRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Record { offset, timestamp, key, value, headers } = self.record;
        let mut object = serializer.serialize_map(None)?;
        if let Some((topic, partition)) = self.source {
            object.serialize_entry("topic", topic)?;
            object.serialize_entry("partition", &partition)?;
            object.serialize_entry("offset", &offset.0)?;
            object.serialize_entry("timestamp", timestamp)?;
            write_bytes(&mut object, "key", *key)?;
            object
                .serialize_entry("headers", &headers.clone().map(JsonHeader).collect::<Vec<_>>())?;
        }
        write_bytes(&mut object, "value", *value)?;
        object.end()
    }
}

struct JsonHeader<'a>(Header<'a>);

impl Serialize for JsonHeader<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        write_bytes(&mut object, "key", Some(self.0.key))?;
        write_bytes(&mut object, "value", self.0.value)?;
        object.end()
    }
}

fn write_bytes<M: SerializeMap>(
    object: &mut M,
    name: &str,
    bytes: Option<&[u8]>,
) -> Result<(), M::Error> {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => object.serialize_entry(name, &text),
        Err(_) => {
            object.serialize_entry(&format!("{name}_base64"), &bytes.map(|it| STANDARD.encode(it)))
        }
    }
}

/// In seconds, these are the years from 1973 to 2286.
const SECONDS: std::ops::Range<i64> = 100_000_000..10_000_000_000;

type Nullable = Option<Vec<u8>>;

/// A record as `produce --json` has read it.
#[derive(Debug, Default, PartialEq)]
pub struct ParsedRecord {
    pub timestamp_ms: Option<i64>,
    pub key: Nullable,
    pub value: Nullable,
    pub headers: Vec<(Vec<u8>, Nullable)>,
}

pub fn parse(line: &[u8]) -> Result<ParsedRecord> {
    const FORM: &str = r#"expected one object a line, such as {"key": "k", "value": "v"}"#;
    let line = str::from_utf8(line).context("it is not UTF-8; put other bytes in value_base64")?;
    if let Err(error) = serde_json::from_str::<IgnoredAny>(line) {
        let cause = error.to_string().replace(" line 1 column", " column");
        bail!("{cause}{}; {FORM}", crate::io::text::odd_space_note(line));
    }
    let mut object = Object::of(line.trim()).context(FORM)?;
    let timestamp = object.take("timestamp")?.map(|text| {
        let time = serde_json::from_str::<Option<i64>>(text).ok();
        let time = time.filter(|time| time.is_none_or(|time| time >= -1));
        time.with_context(|| {
            format!("timestamp must be milliseconds since 1970, not {}", quote(text))
        })
    });
    let headers = object.take("headers")?.map(parse_headers).transpose().context("in headers")?;
    let (key, value) = (object.take_bytes("key")?, object.take_bytes("value")?);

    // These three say where `consume` found the record. Alone, one would read as an instruction.
    let (topic, partition) = (object.take("topic")?, object.take("partition")?);
    let (timestamp_ms, was_consumed) =
        (timestamp.transpose()?.flatten(), object.take("offset")?.is_some());
    if let Some(seconds) = timestamp_ms.filter(|time| !was_consumed && SECONDS.contains(time)) {
        bail!(
            "timestamp {seconds} looks like seconds, and as milliseconds is in 1970: write {seconds}000"
        );
    }
    ensure!(
        was_consumed || topic.or(partition).is_none(),
        "a record cannot choose its topic or partition; use the TOPIC argument and --partition"
    );
    object.finish("key, value, headers and timestamp (to send whole lines, leave out --json)")?;
    Ok(ParsedRecord {
        timestamp_ms,
        key: key.flatten(),
        value: value.context(r#"it has no value; for a tombstone, write "value": null"#)?,
        headers: headers.unwrap_or_default(),
    })
}

fn parse_headers(text: &str) -> Result<Vec<(Vec<u8>, Nullable)>> {
    const FORM: &str = r#"expected {"name": "v"} or [{"key": "name", "value": "v"}]"#;
    if text == "null" {
        return Ok(Vec::new());
    }
    if let Some(Object(members)) = Object::of(text) {
        return members
            .into_iter()
            .map(|(key, value)| Ok((key.into(), bytes_of(value)?)))
            .collect();
    }
    ensure!(text.starts_with('['), FORM);
    let header = |text| {
        let mut object = Object::of(text).context(FORM)?;
        let (key, value) = (object.take_bytes("key")?, object.take_bytes("value")?);
        object.finish("key and value")?;
        Ok((key.flatten().context(FORM)?, value.context(FORM)?))
    };
    parts(text).into_iter().map(header).collect()
}

/// A string stands for its text, and any other JSON for itself, exactly as it was written.
fn bytes_of(text: &str) -> Result<Nullable> {
    Ok(match text {
        "null" => None,
        _ if text.starts_with('"') => Some(string_of(text)?.into()),
        _ => Some(text.into()),
    })
}

fn string_of(text: &str) -> Result<String> {
    serde_json::from_str(text).map_err(|_| anyhow!("{} is not a string of Unicode", quote(text)))
}

/// An object's members in order, their values still as text: parsing those would round numbers and
/// sort keys.
struct Object<'a>(Vec<(String, &'a str)>);

impl<'a> Object<'a> {
    /// `text` must be valid JSON.
    fn of(text: &'a str) -> Option<Self> {
        let parts = text.starts_with('{').then(|| parts(text))?;
        let members = parts.chunks_exact(2).map(|pair| Some((string_of(pair[0]).ok()?, pair[1])));
        members.collect::<Option<_>>().map(Self)
    }

    fn take(&mut self, name: &str) -> Result<Option<&'a str>> {
        let mut found = self.0.extract_if(.., |member| member.0 == name);
        let first = found.next();
        ensure!(found.next().is_none(), "{name} is given twice");
        Ok(first.map(|member| member.1))
    }

    fn take_bytes(&mut self, name: &str) -> Result<Option<Nullable>> {
        match (self.take(name)?, self.take(&format!("{name}_base64"))?) {
            (Some(_), Some(_)) => bail!("give {name} or {name}_base64, not both"),
            (None, Some("null")) => Ok(Some(None)),
            (None, Some(encoded)) => match STANDARD.decode(string_of(encoded)?) {
                Ok(bytes) => Ok(Some(Some(bytes))),
                Err(error) => bail!("{name}_base64 is not padded standard base64 ({error})"),
            },
            (plain, None) => plain.map(bytes_of).transpose(),
        }
    }

    fn finish(self, known: &str) -> Result<()> {
        match self.0.first() {
            Some((name, _)) => bail!("unknown field {}; the fields are {known}", quote(name)),
            None => Ok(()),
        }
    }
}

/// The text of each element of a valid array, or of each key and value of a valid object.
fn parts(container: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut rest = &container[1..];
    loop {
        rest = rest.trim_start_matches([',', ':', ' ', '\t', '\r']);
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let Some(Ok(IgnoredAny)) = values.next() else { return parts };
        let (part, after) = rest.split_at(values.byte_offset());
        parts.push(part);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::{ParsedRecord, parse};

    #[test]
    fn json_that_is_not_a_string_is_sent_as_written() {
        let value = r#"{"z": 1.10, "a": [12345678901234567890123, "}"]}"#;
        let line =
            format!(r#" {{"key":7,"value" : {value}, "headers":{{"b":null,"a":"\u00e9"}} }}"#);
        let expected = ParsedRecord {
            timestamp_ms: None,
            key: Some("7".into()),
            value: Some(value.into()),
            headers: vec![("b".into(), None), ("a".into(), Some("é".into()))],
        };
        assert_eq!(parse(line.as_bytes()).unwrap(), expected);
    }

    #[test]
    fn each_mistake_is_named() {
        for (line, complaint) in [
            (r#"{"value": "a""#, "column 13"),
            (r#"[{"value": "a"}]"#, "one object a line"),
            (r#"{"key": "a"}"#, "tombstone"),
            (r#"{"vaule": "a"}"#, r#"unknown field "vaule""#),
            (r#"{"value": "a", "value": "b"}"#, "twice"),
            (r#"{"value": "a", "value_base64": "YQ=="}"#, "not both"),
            (r#"{"value_base64": "a!"}"#, "base64"),
            (r#"{"value": "\ud800"}"#, "Unicode"),
            (r#"{"value": "a", "partition": 1}"#, "--partition"),
            (r#"{"value": "a", "timestamp": "today"}"#, "milliseconds"),
            (r#"{"value": "a", "headers": ["a"]}"#, "in headers"),
        ] {
            let error = format!("{:#}", parse(line.as_bytes()).unwrap_err());
            assert!(error.contains(complaint), "{line}: {error}");
        }
    }
}
