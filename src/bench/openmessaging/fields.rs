//! A YAML file that is one map of settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, bail, ensure};
use yaml_rust2::parser::{Event, Parser};

use crate::config::quote;
use crate::io::text;

const FILE_BYTES_MAX: u64 = 1 << 20;
pub const WHOLE: &str = "a whole number, in digits alone";
pub const NUMBER: &str = "a number, with a point and no unit";

/// Reads a file and gives it to `parse`. `kind` names it in errors.
pub fn read<T>(
    path: &Path,
    kind: &str,
    parse: impl FnOnce(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let read = text::read(path, FILE_BYTES_MAX).map_err(Into::into).and_then(|text| {
        parse(&text).map_err(|error| anyhow!("{error:#}{}", text::odd_space_note(&text)))
    });
    read.with_context(|| format!("cannot use the {kind} file {}", path.display()))
}

enum Value {
    Text(String),
    /// Every key and value inside a list or a map, in order.
    Nested(Vec<String>),
}

/// Each field's line and value.
pub struct Fields(BTreeMap<String, (usize, Value)>);

impl Fields {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut parser = Parser::new_from_str(text);
        let (mut fields, mut key, mut depth, mut nested) = (BTreeMap::new(), None, 0, Vec::new());
        loop {
            let (event, at) = parser.next_token().map_err(|error| anyhow!("{error}"))?;
            let mut value = None;
            match event {
                Event::StreamEnd => return Ok(Self(fields)),
                Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
                Event::MappingStart(..) if depth == 0 => depth += 1,
                Event::MappingStart(..) | Event::SequenceStart(..) if key.is_some() => depth += 1,
                Event::MappingEnd | Event::SequenceEnd => {
                    depth -= 1;
                    value = (depth == 1).then(|| Value::Nested(std::mem::take(&mut nested)));
                }
                Event::Scalar(text, ..) if depth > 1 => nested.push(text),
                Event::Scalar(text, ..) if key.is_some() => value = Some(Value::Text(text)),
                Event::Scalar(text, ..) if depth == 1 => key = Some((at.line(), text)),
                _ => bail!("line {} is not of the form `name: value`", at.line()),
            }
            if let Some(value) = value
                && let Some((line, key)) = key.take()
            {
                let earlier = fields.insert(key.clone(), (line, value));
                ensure!(earlier.is_none(), "line {line} gives {} again", quote(&key));
            }
        }
    }

    fn remove(&mut self, name: &str) -> Option<(usize, Value)> {
        let is_unset = |value: &Value| matches!(value, Value::Text(it) if ["", "~", "null"].contains(&it.as_str()));
        self.0.remove(name).filter(|(_, value)| !is_unset(value))
    }

    /// Whether the field was there, in any form.
    pub fn discard(&mut self, name: &str) -> bool {
        self.remove(name).is_some()
    }

    /// `form` says what it takes.
    pub fn take<T: FromStr>(&mut self, name: &str, form: &str) -> anyhow::Result<Option<T>> {
        match self.remove(name) {
            None => Ok(None),
            Some((line, Value::Nested(_))) => {
                bail!("on line {line}, {name} has several values; it takes one")
            }
            Some((line, Value::Text(text))) => {
                (text.trim().parse().ok().map(Some)).with_context(|| {
                    format!("on line {line}, {name} is {}; it takes {form}", quote(&text))
                })
            }
        }
    }

    pub fn required<T: FromStr>(&mut self, name: &str, form: &str) -> anyhow::Result<T> {
        self.take(name, form)?.with_context(|| format!("it has no value for {name}"))
    }

    /// The keys and values of a map, or of each map in a list.
    pub fn take_pairs(&mut self, name: &str) -> anyhow::Result<Vec<[String; 2]>> {
        match self.remove(name) {
            None => Ok(Vec::new()),
            Some((_, Value::Nested(items))) if items.len() % 2 == 0 => {
                Ok(items.as_chunks().0.to_vec())
            }
            Some((line, _)) => {
                bail!("on line {line}, {name} takes indented lines of `name: value`")
            }
        }
    }

    /// A sentence on each field that nothing has taken.
    pub fn unknown(self) -> impl Iterator<Item = String> {
        self.0
            .into_keys()
            .map(|name| format!("field {} is unknown, and has no effect", quote(&name)))
    }
}
