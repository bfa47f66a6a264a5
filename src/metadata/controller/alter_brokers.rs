//! Live changes to the settings of one broker, or of all.

use std::collections::BTreeSet;

use super::alter::{Alteration, ConfigEdit, DELETE, SET, SUBTRACT};
use super::describe::{CORDONED, named_broker};
use super::{invalid_config, invalid_request};
use crate::config::{Effective, Scope, Settings, Values, quote};
use crate::metadata::{Broker, Image, Record, SharedSettings};
use crate::protocol::{ApiError, ErrorCode};

/// Kafka's reassignment tool clears it when it has verified a move.
const DRIVE_THROTTLE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

pub(super) fn alter_brokers(
    image: &Image,
    alteration: &Alteration<'_>,
) -> Result<Vec<Record>, ApiError> {
    let broker = named_broker(image, alteration.name)?;
    let mut cordon = alteration.replace.then_some("");
    let (mut lifts_whole, mut edits) = (false, Vec::new());
    for edit in &alteration.edits {
        match (edit.name, edit.operation, edit.value.map(str::trim)) {
            // Before every node has been upgraded, there is nothing to clear.
            (name, DELETE, _)
                if (name.ends_with(".throttled.rate") || name == DRIVE_THROTTLE)
                    && image.shared_settings().is_none() => {}
            (CORDONED, DELETE, _) | (CORDONED, SET, Some("")) => cordon = Some(""),
            (CORDONED, SET, paths) if broker.is_some() => cordon = paths,
            (CORDONED, SUBTRACT, Some("*")) if broker.is_some() => lifts_whole = true,
            (CORDONED, ..) => {
                return Err(invalid_request(format!("{CORDONED} is set whole, for one broker")));
            }
            _ => edits.push(edit),
        }
    }
    let node = broker.map(|it| it.node_id);
    let mut records = Vec::from_iter(alter_settings(image, node, &edits, alteration.replace)?);
    if let Some(broker) = broker {
        let mut changed = cordon.map_or(Ok(broker.clone()), |paths| cordoned(broker, paths))?;
        changed.cordoned &= !lifts_whole;
        records.extend((changed != *broker).then_some(Record::BrokerChanged(changed)));
    }
    Ok(records)
}

fn alter_settings(
    image: &Image,
    node: Option<i32>,
    edits: &[&ConfigEdit<'_>],
    replace: bool,
) -> Result<Option<Record>, ApiError> {
    let Some(old) = image.shared_settings() else {
        let message = "settings can be changed live only once every node has been upgraded";
        return if edits.is_empty() { Ok(None) } else { Err(invalid_request(message)) };
    };
    let (mut new, before) = (old.clone(), in_force(old, node));
    let values = node.map_or(&mut new.cluster, |node| new.nodes.entry(node).or_default());
    if replace {
        *values = Values::default();
    }
    for edit in edits {
        let name = Values::main_name(edit.name).map_err(invalid_config)?;
        let separator = if name == "super.users" { ";" } else { "," };
        match (edit.outcome(separator, || before.settings().items(name))?, Scope::of(name)) {
            (None, _) => values.remove(name),
            (_, Scope::Start) => {
                return Err(invalid_request(format!(
                    "{name} cannot change while the broker runs: change its settings and restart it"
                )));
            }
            (_, Scope::Cluster) if node.is_some() && image.brokers().count() > 1 => {
                return Err(invalid_request(format!(
                    "{name} must be the same on every broker: set it for all, as --entity-default does"
                )));
            }
            (Some(value), _) => values.set(edit.name, &value).map_err(invalid_config)?,
        }
    }
    new.nodes.retain(|_, values| !values.is_empty());
    if new == *old {
        return Ok(None);
    }
    for node in new.nodes.keys().copied().map(Some).chain([None]) {
        check(in_force(old, node).settings(), in_force(&new, node).settings())?;
    }
    Ok(Some(new.to_record()))
}

/// The shared settings of a node, or of one that has none of its own.
fn in_force(shared: &SharedSettings, node: Option<i32>) -> Effective {
    Effective::new(&Settings::default(), shared.layers(node.unwrap_or(-1)))
}

fn check(old: &Settings, new: &Settings) -> Result<(), ApiError> {
    let admits_nobody =
        |it: &Settings| it.acl_enable && it.super_users.is_empty() && !it.allow_if_no_acl;
    if admits_nobody(new) && !admits_nobody(old) {
        let message = "this could lock everyone out: name an administrator in super.users";
        return Err(ApiError::new(ErrorCode::INVALID_CONFIG, message));
    }
    new.check().map_err(invalid_config)
}

/// The broker with these of its directories cordoned, or with all for `*`. That leaves each
/// directory's own cordon, which shows again when `*` is subtracted.
fn cordoned(broker: &Broker, paths: &str) -> Result<Broker, ApiError> {
    let listed = paths.split(',').map(str::trim).filter(|path| !path.is_empty() && paths != "*");
    let ids = listed.map(|path| {
        let unknown = || {
            invalid_request(format!("broker {} has no directory {}", broker.node_id, quote(path)))
        };
        broker.directory_at(path).map(|it| it.id).ok_or_else(unknown)
    });
    let (ids, mut broker) = (ids.collect::<Result<BTreeSet<_>, _>>()?, broker.clone());
    broker.cordoned = paths == "*";
    if !broker.cordoned {
        broker.directories.iter_mut().for_each(|it| it.cordoned = ids.contains(&it.id));
    }
    Ok(broker)
}
