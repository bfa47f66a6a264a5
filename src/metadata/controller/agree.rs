//! How the settings in the nodes' own files become the cluster's.
//!
//! | When | The cluster takes |
//! |---|---|
//! | it forms, or its last node has been upgraded | of each setting, the safest value that any node has |
//! | a node restarts with a changed value, and all now have that one | that value |
//! | all have one value because the others have been removed | that value, unless it deletes or admits more |
//! | they disagree | nothing: it keeps what it has |
//! | it has nodes that are only controllers, and no topic yet | the safest value of the brokers so far, which join one by one |

use std::collections::BTreeMap;

use super::{Context, Draft};
use crate::config::{ACCESS, Scope, Values, Voter};
use crate::metadata::settings::{self, SharedSettings};
use crate::metadata::{Broker, Image, Record};
use crate::protocol::peer::OwnSettings;

/// What Kafka's controller goes by its own file for, beside [`ACCESS`].
const ENFORCED: [&str; 5] = [
    "default.replication.factor",
    "delete.topic.enable",
    "min.insync.replicas",
    "num.partitions",
    "unclean.leader.election.enable",
];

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
    let files = files_that_count(&told);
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
            follow_files(
                &mut shared,
                &files,
                starting.and_then(|it| earlier_file(&image, it.node_id)),
            );
            if told.iter().any(|it| it.is_controller_only) && image.topics().next().is_none() {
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

/// The brokers' files, if there are any. Where one is silent on something that Kafka's controller
/// enforces, it is taken to say what the nodes that are only controllers do.
fn files_that_count(told: &[&OwnSettings]) -> Vec<Values> {
    let [controllers, mut brokers] = [true, false].map(|is_controller_only| {
        let files = told.iter().filter(|it| it.is_controller_only == is_controller_only);
        Vec::from_iter(files.map(|it| settings::parse(&it.values)))
    });
    let enforced = Values::safest(&controllers);
    for file in &mut brokers {
        // A broker that has ACLs of its own admits nobody more on a controller's word.
        let access = ACCESS.into_iter().filter(|_| !file.contains("acl.enable"));
        let names = Vec::from_iter(access.chain(ENFORCED).filter(|name| !file.contains(name)));
        names.into_iter().for_each(|name| file.adopt(name, &enforced));
    }
    if brokers.is_empty() { controllers } else { brokers }
}

/// What counted as the file of a node that is restarting. A controller's counts in every broker's.
fn earlier_file(image: &Image, node_id: i32) -> Option<Values> {
    let own = image.broker(node_id)?.settings.as_ref()?;
    let others = image.brokers().filter(|it| it.node_id != node_id).flat_map(|it| &it.settings);
    files_that_count(&Vec::from_iter([own].into_iter().chain(others))).into_iter().next()
}

/// `earlier` is what the file of a node that is restarting said before.
fn follow_files(shared: &mut SharedSettings, files: &[Values], earlier: Option<Values>) {
    let first = &files[0];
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
