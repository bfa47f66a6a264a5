//! Kafka's users, ACLs and quotas, as records of the metadata log.

use std::collections::BTreeMap;

use super::Summary;
use super::catalog::{Catalog, QuotaEntity};
use crate::metadata::Record;
use crate::metadata::record::AclsChanged;
use crate::protocol::Str;
use crate::security::quota::{CLIENT_ID, Entity, KEYS, UNITS, USER};
use crate::security::scram::Hash;
use crate::security::{Quota, User, acl};

pub fn records(catalog: &Catalog, summary: &mut Summary) -> Vec<Record> {
    let (users, acls, quotas) =
        (users(catalog, summary), acls(catalog, summary), quotas(catalog, summary));
    [summary.users, summary.acls, summary.quotas] =
        [&users, &acls, &quotas].map(|it| it.len() as u64);
    [users, acls, quotas].concat()
}

fn users(catalog: &Catalog, summary: &mut Summary) -> Vec<Record> {
    let mut users = BTreeMap::<&Str, Vec<_>>::new();
    for ((name, hash), credential) in &catalog.credentials {
        match Hash::from_code(*hash).filter(|_| credential.iterations > 0) {
            Some(_) => users.entry(name).or_default().push(credential.clone()),
            None => summary.left_behind.push(format!("user {name}: a password of an unknown kind")),
        }
    }
    let user = |(name, credentials): (&Str, _)| {
        Record::UserChanged(User { name: name.clone(), credentials })
    };
    users.into_iter().map(user).collect()
}

fn acls(catalog: &Catalog, summary: &mut Summary) -> Vec<Record> {
    let mut records = Vec::new();
    for acl in catalog.acls.values() {
        let Err(cause) = acl.check() else {
            records.push(Record::AclsChanged(AclsChanged {
                added: vec![acl.clone()],
                removed: Vec::new(),
            }));
            continue;
        };
        let note =
            format!("an ACL of {} from {} on {}: {cause}", acl.principal, acl.host, acl.name);
        // Without a denial for a range of addresses, the other ACLs would admit more than in Kafka.
        match acl.permission == acl::DENY && acl.host.contains('/') {
            true => summary.failures.push(format!("{note}; replace it in Kafka")),
            false => summary.left_behind.push(note),
        }
    }
    records
}

fn quotas(catalog: &Catalog, summary: &mut Summary) -> Vec<Record> {
    let mut quotas = BTreeMap::<Entity, [u64; 3]>::new();
    for ((parts, key), rate) in &catalog.quotas {
        match entity(parts).zip(KEYS.iter().position(|known| key == known)) {
            Some((entity, index)) => {
                quotas.entry(entity).or_default()[index] = ((*rate * UNITS[index]) as u64).max(1)
            }
            None => {
                let part = |(kind, name): (&Str, &Option<Str>)| {
                    format!("{kind} {}", name.as_deref().unwrap_or("<default>"))
                };
                let whose: Vec<_> = parts.iter().map(part).collect();
                summary.left_behind.push(format!("the quota {key} of {}", whose.join(", ")));
            }
        }
    }
    quotas
        .into_iter()
        .map(|(entity, rates)| Record::QuotaChanged(Quota::new(entity, rates)))
        .collect()
}

fn entity(parts: &QuotaEntity) -> Option<Entity> {
    let part = |kind: &str| parts.get(kind).map(|name| name.clone().unwrap_or_default());
    let is_known = parts.keys().all(|kind| [USER, CLIENT_ID].contains(&&**kind));
    (is_known && !parts.is_empty()).then(|| (part(USER), part(CLIENT_ID)))
}
