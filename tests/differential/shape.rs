//! Reduces a message to what two brokers must agree on, by way of its `Debug` text, so that every
//! field is compared unless it is named here.

use std::collections::BTreeSet;
use std::fmt::{self, Debug, Display};
use std::iter::Peekable;
use std::str::Lines;

/// Prose, and what belongs to one broker or its machine.
const IGNORED: &[&str] = &[
    "error_message",
    "batch_index_error_message",
    "documentation",
    "cluster_id",
    "port",
    "log_dir",
    "total_bytes",
    "usable_bytes",
];

/// A line of `{:#?}` and the lines nested in it. Lists are sorted: Kafka's are often in hash order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    head: String,
    parts: Vec<Shape>,
}

impl Shape {
    /// `rename` replaces the ids and times that a broker chose.
    pub fn of(message: &impl Debug, rename: &impl Fn(&str) -> String) -> Self {
        Self::parse(&mut format!("{message:#?}").lines().peekable(), rename)
    }

    fn parse(lines: &mut Peekable<Lines<'_>>, rename: &impl Fn(&str) -> String) -> Self {
        let head = rename(lines.next().unwrap().trim().trim_end_matches(','));
        let mut parts = Vec::new();
        if head.ends_with(['{', '[', '(']) {
            while lines.next_if(|line| line.trim().starts_with(['}', ']', ')'])).is_none() {
                parts.push(Self::parse(lines, rename));
            }
        }
        parts.retain(|part| {
            !part.head.split_once(':').is_some_and(|(name, _)| IGNORED.contains(&name))
        });
        if head.ends_with('[') {
            parts.sort();
        }
        Self { head, parts }
    }

    /// Both shapes as text, without what they share, but for the first fields of a struct.
    pub fn contrast(&self, other: &Self) -> (String, String) {
        (self.without(other).to_string(), other.without(self).to_string())
    }

    fn without(&self, other: &Self) -> Self {
        let is_list = self.head.ends_with('[');
        let own = |shape: &Self, rest: &Self| -> Vec<Self> {
            let parts = shape.parts.iter().filter(|part| !is_list || !rest.parts.contains(part));
            parts.cloned().collect()
        };
        let (mut parts, theirs) = (own(self, other), own(other, self));
        let mut index = 0;
        parts.retain_mut(|part| {
            index += 1;
            match theirs.get(index - 1) {
                Some(their) if their == part => return index <= 2 && part.parts.is_empty(),
                Some(their) => *part = part.without(their),
                None => {}
            }
            true
        });
        Self { head: self.head.clone(), parts }
    }

    pub fn collect_error_codes(&self, codes: &mut BTreeSet<String>) {
        let code = self.head.strip_prefix("error_code: ").filter(|code| *code != "NONE");
        codes.extend(code.map(str::to_owned));
        self.parts.iter().for_each(|part| part.collect_error_codes(codes));
    }
}

impl Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.parts.iter().map(Self::to_string).collect();
        let (head, close) = match self.head.chars().last() {
            Some('{') => ("{", "}"),
            Some('[') => (&*self.head, "]"),
            Some('(') => (&*self.head, ")"),
            _ => (&*self.head, ""),
        };
        formatter.pad(&format!("{head}{}{close}", parts.join(", ")))
    }
}
