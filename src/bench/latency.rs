//! Latencies in microseconds: HDR histograms to three significant digits, and their saved form.

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// Latencies in microseconds.
pub(super) type Histogram = hdrhistogram::Histogram<u64>;

/// It grows to fit what is recorded.
pub(super) fn histogram() -> Histogram {
    Histogram::new(3).expect("three digits are allowed")
}

/// A summary of latencies, in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub count: u64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub p9999: u64,
    pub max: u64,
}

impl Percentiles {
    pub(super) fn of(histogram: &Histogram) -> Self {
        let at = |quantile| histogram.value_at_quantile(quantile);
        Self {
            count: histogram.len(),
            mean: histogram.mean(),
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            p9999: at(0.9999),
            max: histogram.max(),
        }
    }
}

/// A whole histogram, compressed and in base64, as in an HDR log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution(String);

impl Distribution {
    pub(super) fn of(histogram: &Histogram) -> Self {
        let mut bytes = Vec::new();
        if !histogram.is_empty() {
            let written = V2DeflateSerializer::new().serialize(histogram, &mut bytes);
            written.expect("counts of records fit in 63 bits");
        }
        Self(BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> anyhow::Result<Histogram> {
        const DAMAGED: &str = "a saved histogram is damaged";
        let mut sum = histogram();
        for each in all.into_iter().filter(|each| !each.0.is_empty()) {
            let bytes = BASE64_STANDARD.decode(&each.0).context(DAMAGED)?;
            let one: Histogram = Deserializer::new().deserialize(&mut &*bytes).context(DAMAGED)?;
            sum.add(one).context(DAMAGED)?;
        }
        Ok(sum)
    }
}

/// One value for each latency that is measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies<T> {
    /// From the scheduled send to the acknowledgement.
    pub ack: T,
    /// From the scheduled send to the actual one.
    pub send_delay: T,
    /// From the actual send to the acknowledgement.
    pub request: T,
    /// From the scheduled send to the consumer.
    pub end_to_end: T,
}

impl<T> Latencies<T> {
    pub(super) fn map<U>(&self, convert: impl Fn(&T) -> U) -> Latencies<U> {
        let [ack, send_delay, request, end_to_end] = self.all().map(convert);
        Latencies { ack, send_delay, request, end_to_end }
    }

    pub(super) fn try_map<U, E>(
        &self,
        convert: impl Fn(&T) -> Result<U, E>,
    ) -> Result<Latencies<U>, E> {
        let [ack, send_delay, request, end_to_end] = self.all().map(convert);
        Ok(Latencies {
            ack: ack?,
            send_delay: send_delay?,
            request: request?,
            end_to_end: end_to_end?,
        })
    }

    pub(super) fn all(&self) -> [&T; 4] {
        [&self.ack, &self.send_delay, &self.request, &self.end_to_end]
    }
}

impl Latencies<Histogram> {
    pub(super) fn empty() -> Self {
        Latencies::<()>::default().map(|()| histogram())
    }

    pub(super) fn add(&mut self, other: &Self) {
        let own = [&mut self.ack, &mut self.send_delay, &mut self.request, &mut self.end_to_end];
        for (own, other) in own.into_iter().zip(other.all()) {
            own.add(other).expect("the histogram grows");
        }
    }
}

/// Lets serde write and read histograms, in their saved form.
pub(super) mod saved {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Distribution, Histogram, Latencies};

    pub fn serialize<S: Serializer>(all: &Latencies<Histogram>, to: S) -> Result<S::Ok, S::Error> {
        all.map(Distribution::of).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Latencies<Histogram>, D::Error> {
        let all = Latencies::<Distribution>::deserialize(from)?;
        all.try_map(|each| Distribution::sum([each])).map_err(D::Error::custom)
    }
}
