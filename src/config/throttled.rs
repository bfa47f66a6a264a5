//! The replicas that a topic's settings put under the replication throttles.

use super::kind::Value;

/// All of a topic's, or some by partition and node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThrottledReplicas {
    is_all: bool,
    /// In order.
    listed: Box<[(i32, i32)]>,
}

impl ThrottledReplicas {
    pub(super) fn new(value: &Value) -> Self {
        let Value::Words(words) = value else { return Self::default() };
        let pairs = words.iter().filter_map(|word| word.split_once(':'));
        let mut listed: Box<[_]> = pairs
            .filter_map(|(partition, node)| partition.parse().ok().zip(node.parse().ok()))
            .collect();
        listed.sort_unstable();
        Self { is_all: words.iter().any(|word| word == "*"), listed }
    }

    pub fn contains(&self, partition: i32, node_id: i32) -> bool {
        self.is_all || self.listed.binary_search(&(partition, node_id)).is_ok()
    }
}
