//! A group's members, under whichever protocol the group uses now.

use super::budget::Budget;
use super::classic::{ClassicGroup, State};
use super::consumer::ConsumerGroup;
use super::consumer::records::ConsumerChange;
use super::effects::Effects;
use super::records::GroupMetadataValue;
use crate::protocol::Str;
use crate::protocol::consumer::PROTOCOL_TYPE;
use crate::protocol::list_groups::ListedGroup;

/// Tells whether a topic is subscribed to.
pub type SubscriptionTest = Box<dyn Fn(&str) -> bool>;

/// A group's state machine, of the classic protocol or of the consumer protocol.
pub enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Membership {
    /// A group starts as an empty classic one, even if it only stores offsets.
    pub fn empty(group_id: &Str, budget: &Budget) -> Self {
        Self::Classic(ClassicGroup::new(group_id.clone(), budget))
    }

    pub fn id(&self) -> &Str {
        match self {
            Self::Classic(group) => group.id(),
            Self::Consumer(group) => group.id(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.state() == State::Empty,
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// It has no member, and none on the way.
    pub fn is_deserted(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_deserted(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    pub fn is_of_consumers(&self) -> bool {
        match self {
            Self::Classic(group) => group.generation().is_of_consumers(),
            Self::Consumer(_) => true,
        }
    }

    /// Since when the offsets of topics that nobody subscribes to have been unused, as far as the
    /// group knows. `None` while it cannot tell who subscribes to what.
    pub fn unused_since_unix_ms(&self) -> Option<i64> {
        match self {
            Self::Classic(group) => match group.state() {
                State::Empty => Some(group.generation().stored_unix_ms()),
                State::Stable => Some(i64::MIN),
                State::PreparingRebalance | State::CompletingRebalance => None,
            },
            Self::Consumer(group) if group.is_empty() => Some(group.emptied_unix_ms()),
            Self::Consumer(_) => Some(i64::MIN),
        }
    }

    /// If the members' metadata does not tell, every topic passes.
    pub fn subscription_test(&self) -> SubscriptionTest {
        match self {
            Self::Classic(group) => {
                let topics = group.subscribed_topics();
                Box::new(move |topic| topics.as_ref().is_none_or(|topics| topics.contains(topic)))
            }
            Self::Consumer(group) => group.subscription_test(),
        }
    }

    pub fn listing(&self) -> ListedGroup {
        let (protocol_type, state, kind) = match self {
            Self::Classic(group) => {
                (group.generation().protocol_type().clone(), group.state().name(), "classic")
            }
            Self::Consumer(group) => {
                (Str::from_static(PROTOCOL_TYPE), group.state_name(), "consumer")
            }
        };
        ListedGroup {
            group_id: self.id().clone(),
            protocol_type,
            group_state: Str::from_static(state),
            group_type: Str::from_static(kind),
        }
    }

    /// Starts the timers of a group that has been loaded.
    pub fn resume(&mut self, effects: &mut Effects) {
        match self {
            Self::Classic(group) => group.resume(effects),
            Self::Consumer(group) => group.resume(effects),
        }
    }

    /// Applies a classic group's record, which makes the group a classic one.
    pub fn apply_classic(&mut self, value: &GroupMetadataValue, effects: &mut Effects) {
        if let Self::Consumer(_) = self {
            self.replace(Self::empty(self.id(), &effects.budget), effects);
        }
        if let Self::Classic(group) = self {
            group.apply(value, effects);
        }
    }

    /// Likewise for a record of the consumer protocol.
    pub fn apply_consumer(&mut self, change: &ConsumerChange, effects: &mut Effects) {
        if let Self::Classic(_) = self {
            let group = ConsumerGroup::new(self.id().clone(), &effects.budget);
            self.replace(Self::Consumer(group), effects);
        }
        if let Self::Consumer(group) = self {
            group.apply(change, effects);
        }
    }

    /// Puts another in its place. Its timers stop, and its parked requests are told to join again.
    pub fn replace(&mut self, next: Self, effects: &mut Effects) {
        assert_eq!(self.id(), next.id(), "a group keeps its id");
        match self {
            Self::Classic(group) => group.dissolve(effects),
            Self::Consumer(group) => group.cancel_timers(effects),
        }
        *self = next;
    }
}
