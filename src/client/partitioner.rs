//! How other clients map a key to a partition, so that our records land beside theirs.

/// The client whose rule gives a key its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioner {
    /// The Java client's default: murmur2.
    Java,
    /// librdkafka's default, `consistent_random`: CRC-32.
    Librdkafka,
    /// kafka-go's `Hash` balancer, which is also sarama's default: 32-bit FNV-1a.
    KafkaGo,
}

impl Partitioner {
    /// The key's partition among `count`, or `None` if any will do.
    pub fn partition(self, key: Option<&[u8]>, count: i32) -> Option<i32> {
        let key = key?;
        match self {
            Self::Java => {
                Some((murmur2::murmur2(key, murmur2::KAFKA_SEED) as i32 & i32::MAX) % count)
            }
            Self::Librdkafka if key.is_empty() => None,
            Self::Librdkafka => Some((crc32fast::hash(key) % count as u32) as i32),
            Self::KafkaGo => Some((fnv1a(key) as i32 % count).abs()),
        }
    }
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
