//! Which topics each member of a group can be assigned: those that it subscribes to and may read.
//!
//! A topic that no subscriber may read is still given to those that name it. That takes nothing
//! from anyone, and their fetches then tell them which right they lack.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hasher;
use std::rc::Rc;

use siphasher::sip::SipHasher13;

use super::member::Profile;
use super::members::Members;
use super::subscription::Subscription;
use crate::group::host::{AccessSettings, TopicInfo, Topics};
use crate::protocol::{Str, Uuid};
use crate::security::{Asker, Operation};

/// The topics that an assignment is to cover, and which members may have each.
pub struct AssignableTopics {
    pub sizes: BTreeMap<Uuid, i32>,
    /// Each distinct list of topics. Members with the same list are one cohort.
    pub cohorts: Vec<Vec<Uuid>>,
    /// An index into the cohorts for each member, in the order of [`Members::iter`].
    pub cohort_of: Vec<usize>,
    /// Of which member is denied which topics. It is zero if none is.
    denials_hash: u64,
}

/// What members with one subscription and the same rights see.
struct View<'a> {
    subscription: &'a Subscription,
    readable: Vec<TopicInfo>,
    denied: Vec<(Str, TopicInfo)>,
}

/// Who a member is to the ACLs, unless they do not bind it.
fn asker<'a>(profile: &'a Profile, access: Option<&AccessSettings>) -> Option<Asker<'a>> {
    let principal = profile.principal.as_str();
    access.filter(|it| !principal.is_empty() && it.super_users.iter().all(|it| it != principal))?;
    Some(Asker { principal, address: profile.client_host.strip_prefix('/')?.parse().ok()? })
}

/// The distinct views, and an index into them for each member.
fn views<'a>(
    members: &'a Members,
    topics: &dyn Topics,
    access: Option<&AccessSettings>,
) -> (Vec<View<'a>>, Vec<usize>) {
    let (mut views, mut known, mut resolved) = (Vec::new(), HashMap::new(), HashMap::new());
    let by_default = access.is_none_or(|it| it.allows_if_no_acl);
    let view_of = Vec::from_iter(members.iter().map(|member| {
        let (subscription, asker) = (&member.profile.subscription, asker(&member.profile, access));
        let shared = Rc::as_ptr(subscription);
        *known.entry((shared, asker.map(|it| (it.principal, it.address)))).or_insert_with(|| {
            let mut view = View { subscription, readable: Vec::new(), denied: Vec::new() };
            let is_denied = |name: &Str, asker| {
                let may = |operation| topics.allows(asker, operation, name).unwrap_or(by_default);
                !(may(Operation::Read) && may(Operation::Describe))
            };
            for &topic in &*resolved.entry(shared).or_insert_with(|| subscription.resolve(topics)) {
                match asker
                    .and_then(|it| topics.name_of(topic.id).filter(|name| is_denied(name, it)))
                {
                    Some(name) => view.denied.push((name, topic)),
                    None => view.readable.push(topic),
                }
            }
            views.push(view);
            views.len() - 1
        })
    }));
    (views, view_of)
}

impl AssignableTopics {
    pub fn new(members: &Members, topics: &dyn Topics, access: Option<&AccessSettings>) -> Self {
        let (views, view_of) = views(members, topics, access);
        let readable =
            BTreeSet::from_iter(views.iter().flat_map(|it| &it.readable).map(|it| it.id));
        let (mut sizes, mut cohorts, mut known) = (BTreeMap::new(), Vec::new(), HashMap::new());
        let outcomes = Vec::from_iter(views.into_iter().map(|mut view| {
            let mut withheld = None;
            for (name, topic) in view.denied {
                if view.subscription.has_name(&name) && !readable.contains(&topic.id) {
                    view.readable.push(topic);
                } else {
                    withheld.get_or_insert_with(SipHasher13::new).write(&topic.id.0);
                }
            }
            sizes.extend(view.readable.iter().map(|topic| (topic.id, topic.partitions)));
            let ids = Vec::from_iter(view.readable.iter().map(|topic| topic.id));
            let cohort = *known.entry(ids).or_insert_with_key(|ids| {
                cohorts.push(ids.clone());
                cohorts.len() - 1
            });
            (cohort, withheld)
        }));
        // A sum, because the order of the members may differ after a load.
        let denials = members.iter().zip(&view_of).filter_map(|(member, view)| {
            let mut hasher = outcomes[*view].1?;
            hasher.write(member.profile.instance_id.as_ref().unwrap_or(&member.id).as_bytes());
            Some(hasher.finish())
        });
        let denials_hash = denials.fold(0, u64::wrapping_add);
        let cohort_of = view_of.iter().map(|view| outcomes[*view].0).collect();
        Self { sizes, cohorts, cohort_of, denials_hash }
    }

    pub fn hash(&self) -> i64 {
        let mut hasher = SipHasher13::new();
        for (id, size) in &self.sizes {
            hasher.write(&id.0);
            hasher.write(&size.to_be_bytes());
        }
        (hasher.finish() ^ self.denials_hash) as i64
    }
}
