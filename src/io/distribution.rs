//! The histogram that cores keep their timings in.

/// Values counted by powers of two. Its sum is exact, and recording never allocates.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// Entry `n` counts the values above `2^(n-1)` and up to `2^n`. The last has no upper bound.
    pub counts: [u64; 32],
    /// The sum of all values.
    pub sum: u64,
}

impl Distribution {
    /// Counts one value.
    pub fn record(&mut self, value: u64) {
        let power = u64::BITS - value.saturating_sub(1).leading_zeros();
        self.counts[(power as usize).min(self.counts.len() - 1)] += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    /// How many values it has counted.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Counts another's values too.
    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_of_two_is_the_inclusive_top_of_its_bucket() {
        for (value, bucket) in [(0, 0), (1, 0), (2, 1), (3, 2), (4, 2), (5, 3), (u64::MAX, 31)] {
            let mut distribution = Distribution::default();
            distribution.record(value);
            assert_eq!((distribution.counts[bucket], distribution.sum), (1, value));
        }
    }
}
