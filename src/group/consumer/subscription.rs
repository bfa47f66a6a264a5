//! What members want to read. Those that want the same share one copy.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::pattern::Pattern;
use crate::group::host::{TopicInfo, Topics};
use crate::group::map::ENTRY_BYTES;
use crate::group::membership::SubscriptionTest;
use crate::protocol::Str;

/// The topics that a member wants, by name and by regular expression.
#[derive(Default)]
pub struct Subscription {
    /// In order, and distinct.
    pub names: Vec<Str>,
    /// Empty for none.
    pub regex: Str,
    pattern: Option<Pattern>,
}

impl PartialEq for Subscription {
    fn eq(&self, other: &Self) -> bool {
        (&self.names, &self.regex) == (&other.names, &other.regex)
    }
}

impl Eq for Subscription {}

impl Hash for Subscription {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.names, &self.regex).hash(state);
    }
}

impl Subscription {
    /// Its expression matches nothing until it is compiled.
    pub fn new(names: &[Str], regex: &Str) -> Self {
        let names = BTreeSet::from_iter(names).into_iter().map(Str::detached).collect();
        Self { names, regex: regex.detached(), pattern: None }
    }

    pub fn compile(&mut self) -> Result<(), String> {
        if self.has_regex() {
            self.pattern = Some(Pattern::compile(&self.regex)?);
        }
        Ok(())
    }

    pub fn has_regex(&self) -> bool {
        !self.regex.is_empty()
    }

    /// Its share of a member's record.
    pub fn record_bytes(&self) -> usize {
        self.names.iter().map(|name| name.len() + 3).sum::<usize>() + self.regex.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let pattern = self.pattern.as_ref().map_or(0, Pattern::bytes);
        size_of::<Self>() + (2 + self.names.len()) * ENTRY_BYTES + self.record_bytes() + pattern
    }

    pub fn includes(&self, topic: &str) -> bool {
        self.has_name(topic) || self.matches(topic)
    }

    pub fn has_name(&self, topic: &str) -> bool {
        self.names.binary_search_by(|name| name.as_str().cmp(topic)).is_ok()
    }

    fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.matches(topic))
    }

    /// The topics that it includes and that exist, each once.
    pub fn resolve(&self, topics: &dyn Topics) -> Vec<TopicInfo> {
        match self.pattern {
            None => self.names.iter().filter_map(|name| topics.find(name)).collect(),
            Some(_) => {
                let included = topics.names().filter(|name| self.includes(name));
                included.filter_map(|name| topics.find(name)).collect()
            }
        }
    }
}

/// A test of whether any of these includes a topic, whose cost does not grow with their number.
pub fn any_of<'a>(subscriptions: impl Iterator<Item = &'a Rc<Subscription>>) -> SubscriptionTest {
    let (mut names, mut with_regex) = (BTreeSet::new(), Vec::new());
    for subscription in subscriptions {
        names.extend(subscription.names.iter().cloned());
        with_regex.extend(subscription.has_regex().then(|| subscription.clone()));
    }
    Box::new(move |topic| names.contains(topic) || with_regex.iter().any(|it| it.matches(topic)))
}
