//! How the settings in the nodes' own files become the cluster's.
//!
//! | When | The cluster takes |
//! |---|---|
//! | it forms, or its last node has been upgraded | of each setting, the safest value that any node has |
//! | a node restarts with a changed value, and all now have that one | that value |
//! | all have one value because the others have been removed | that value, unless it deletes or admits more |
//! | they disagree | nothing: it keeps what it has |
//! | its first broker joins nodes that are only controllers | that broker's values, since controllers' files have no say in what brokers do |

use std::collections::BTreeMap;

use super::{Context, Draft};
use crate::config::{ACCESS, Scope, Values, Voter};
use crate::metadata::settings::{self, SharedSettings};
use crate::metadata::{Broker, Image, Record};
use crate::protocol::peer::OwnSettings;

/// The records for whatever has become possible since the last registration.
pub fn agree_on_settings(image: &Image, context: &Context<'_>) -> Vec<Record> {
    let mut draft = Draft::new(image);
    agree(&mut draft, context, None);
    draft.records
}

/// `starting` is a broker that is about to be registered. Its word counts ahead of that record,
/// because whether it has changed a value can be told only until then.
pub(super) fn agree(draft: &mut Draft, context: &Context<'_>, starting: Option<&Broker>) {
    let image = draft.image.clone();
    let brokers: BTreeMap<_, _> =
        image.brokers().chain(starting).map(|it| (it.node_id, it)).collect();
    let told: Option<Vec<_>> = brokers.values().map(|it| it.settings.as_ref()).collect();
    let Some(told) = told.filter(|told| !told.is_empty()) else { return };
    let has_broker = told.iter().any(|it| !it.is_controller_only);
    let has_say = |it: &OwnSettings| !(has_broker && it.is_controller_only);
    let files: Vec<_> =
        told.iter().filter(|it| has_say(it)).map(|it| settings::parse(&it.values)).collect();
    let is_complete = image.members().iter().all(|it| brokers.contains_key(&it.node_id));
    let has_vote = |voter: &Voter| {
        let mut voting =
            image.members().iter().filter(|it| it.is_voter && brokers.contains_key(&it.node_id));
        voting.any(|it| voter.is(it.node_id, &it.address))
    };

    let mut records = Vec::new();
    let mut shared = match image.shared_settings() {
        None if !is_complete => return,
        None => {
            // A snapshot from a node of the older release has lost these on their way.
            let others =
                image.brokers().filter(|it| starting.is_none_or(|new| new.node_id != it.node_id));
            records.extend(others.cloned().map(Record::BrokerChanged));
            let (key, agreed) = ((context.new_key)(), Values::safest(&files));
            SharedSettings {
                key,
                agreed,
                is_spreading_key: brokers.len() > 1,
                ..Default::default()
            }
        }
        Some(shared) if !shared.is_forming => {
            let mut shared = shared.clone();
            let earlier = starting.and_then(|it| image.broker(it.node_id)?.settings.as_ref());
            follow_files(&mut shared, &files, earlier.filter(|it| has_say(it)));
            if has_broker
                && image.brokers().next().is_some()
                && image.brokers().all(Broker::is_controller_only)
            {
                shared.agreed = Values::safest(&files);
            }
            shared.is_spreading_key &= !told.iter().all(|it| it.has_key);
            shared
        }
        Some(shared) if context.settings.voters.iter().all(has_vote) => {
            SharedSettings { is_forming: false, agreed: Values::safest(&files), ..shared.clone() }
        }
        Some(_) => return,
    };
    shared.nodes.retain(|node, _| brokers.contains_key(node));
    if brokers.len() > 1 {
        lift_to_cluster(&mut shared);
    }
    records.extend((image.shared_settings() != Some(&shared)).then(|| shared.to_record()));
    draft.reconfigure(context, records);
}

/// `earlier` is what the file of a node that is restarting said before.
fn follow_files(shared: &mut SharedSettings, files: &[Values], earlier: Option<&OwnSettings>) {
    let (first, earlier) = (&files[0], earlier.map(|it| settings::parse(&it.values)));
    let disputed: Vec<_> = files.iter().flat_map(|file| file.differences(first)).collect();
    let edited = earlier.map(|earlier| earlier.differences(first)).unwrap_or_default();
    let mut names = shared.agreed.differences(first);
    names.extend(&edited);
    for name in names.into_iter().filter(|name| !disputed.contains(name)) {
        if edited.contains(&name) || shared.agreed.is_safe_to_adopt(name, first) {
            shared.agreed.adopt(name, first);
        }
        // The files are the only way back from a live change that has locked everyone out.
        if edited.contains(&name) && ACCESS.contains(&name) {
            shared.cluster.remove(name);
            shared.nodes.values_mut().for_each(|values| values.remove(name));
        }
    }
}

/// What was set for a lone broker was set for its whole cluster, and stays so as that grows.
fn lift_to_cluster(shared: &mut SharedSettings) {
    for values in shared.nodes.values_mut() {
        for (name, _) in values.clone().iter().filter(|it| Scope::of(it.0) == Scope::Cluster) {
            shared.cluster.adopt(name, values);
            values.remove(name);
        }
    }
}
