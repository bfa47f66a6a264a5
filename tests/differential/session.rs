//! One seed's conversation with one broker: its choices, the ids it has learnt, its transcript.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;

use corelog::protocol::api_versions::ApiVersionsRequest;
use corelog::protocol::{ApiKey, Request, Str, Uuid};
use fastrand::Rng;

use crate::connection::Connection;
use crate::groups::Group;
use crate::shape::Shape;
use crate::{configs, groups};

/// The versions of each API that both brokers serve.
pub struct Versions(BTreeMap<ApiKey, RangeInclusive<i16>>);

impl Versions {
    pub fn shared_by(first: &str, second: &str) -> Self {
        let mut shared: BTreeMap<_, _> =
            ApiKey::ALL.iter().map(|key| (*key, key.versions())).collect();
        for address in [first, second] {
            for api in Connection::open(address).call(0, &ApiVersionsRequest::default()).api_keys {
                if let Some(range) =
                    ApiKey::from_i16(api.api_key).and_then(|key| shared.get_mut(&key))
                {
                    *range =
                        api.min_version.max(*range.start())..=api.max_version.min(*range.end());
                }
            }
        }
        Self(shared)
    }
}

pub struct Exchange {
    pub key: ApiKey,
    pub version: i16,
    pub request: Shape,
    pub answer: Shape,
}

pub struct Session<'a> {
    pub random: Rng,
    pub address: String,
    pub connection: Connection,
    /// Records are older than this, so a later time is a broker's own.
    pub started_ms: i64,
    /// The id that each topic had when it was last created.
    pub topic_ids: BTreeMap<Str, Uuid>,
    /// The epoch and next sequence of each producer, by topic and partition.
    pub sequences: BTreeMap<(Str, i32, i64), (i16, i32)>,
    /// The topics that have had records deleted. Kafka frees their segments only later.
    pub trimmed: BTreeSet<Str>,
    pub groups: [Group; 2],
    pub fences: u64,
    versions: &'a Versions,
    prefix: String,
    aliases: Vec<String>,
    transcript: Vec<Exchange>,
}

impl<'a> Session<'a> {
    pub fn open(address: &str, versions: &'a Versions, seed: u64, started_ms: i64) -> Self {
        let mut session = Self {
            random: Rng::with_seed(seed),
            address: address.to_owned(),
            connection: Connection::open(address),
            started_ms,
            topic_ids: BTreeMap::new(),
            sequences: BTreeMap::new(),
            trimmed: BTreeSet::new(),
            groups: Default::default(),
            fences: 0,
            versions,
            prefix: format!("{:x}-{seed}-", started_ms & 0xff_ffff),
            aliases: Vec::new(),
            transcript: Vec::new(),
        };
        configs::create_fence(&mut session);
        groups::await_coordinator(&mut session);
        session
    }

    pub fn finish(mut self) -> Vec<Exchange> {
        crate::topics::delete_all(&mut self);
        self.transcript
    }

    /// A topic or group name that no other session uses.
    pub fn name(&self, suffix: &str) -> Str {
        format!("{}{suffix}", self.prefix).into()
    }

    pub fn owns(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    /// `usual`, or now and then one of `odd`.
    pub fn mostly<T: Clone>(&mut self, usual: T, odd: &[T]) -> T {
        if self.one_in(8) { self.pick(odd) } else { usual }
    }

    pub fn several<T>(
        &mut self,
        counts: RangeInclusive<usize>,
        mut make: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.random.usize(counts)).map(|_| make(self)).collect()
    }

    /// Like `several`, without repeats.
    pub fn distinct<T: Ord>(
        &mut self,
        counts: RangeInclusive<usize>,
        make: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        let mut items = self.several(counts, make);
        items.sort();
        items.dedup();
        items
    }

    pub fn version(&mut self, key: ApiKey) -> i16 {
        self.random.i16(self.versions.0[&key].clone())
    }

    /// From now on, an id that the broker chose is compared by the order in which it was learnt.
    pub fn alias(&mut self, id: &str) {
        if !id.is_empty() && !self.aliases.iter().any(|known| known == id) {
            self.aliases.push(id.to_owned());
        }
    }

    /// Sends a request in a random version, and records its answer.
    pub fn exchange<R: Request<Response: Debug> + Debug>(&mut self, request: &R) {
        let version = self.version(R::KEY);
        self.exchange_with(version, request, |_, response| response);
    }

    /// Records what `view` makes of the answer. A closed connection is an answer too.
    pub fn exchange_with<R: Request + Debug, V: Debug>(
        &mut self,
        version: i16,
        request: &R,
        view: impl FnOnce(&mut Self, R::Response) -> V,
    ) {
        let answer = self.ask(version, request).map(|response| view(self, response));
        self.record(version, request, &answer);
    }

    /// Records nothing.
    pub fn ask<R: Request + Debug>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        self.connection.send(version, request);
        let response = self.connection.receive(version, request);
        if response.is_none() {
            self.connection = Connection::open(&self.address);
        }
        response
    }

    pub fn record<R: Request + Debug>(&mut self, version: i16, request: &R, answer: &impl Debug) {
        let rename = |line: &str| self.rename(line);
        let (request, answer) = (Shape::of(request, &rename), Shape::of(answer, &rename));
        self.transcript.push(Exchange { key: R::KEY, version, request, answer });
    }

    fn rename(&self, line: &str) -> String {
        let (field, value) = line.rsplit_once(' ').unwrap_or(("", line));
        let recent = self.started_ms..self.started_ms + 86_400_000;
        if value.parse().is_ok_and(|time_ms| recent.contains(&time_ms)) {
            return format!("{field} <the broker's time>");
        }
        match self.aliases.iter().position(|id| id == value.trim_matches('"')) {
            Some(index) => format!("{field} <id {index}>"),
            None => line.replace(&self.prefix, ""),
        }
    }
}
