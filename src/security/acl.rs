//! Kafka's ACLs: which principal, from which host, may do what to which resources.

use std::net::IpAddr;

use imbl::OrdMap;

use super::NAME_BYTES_MAX;
use crate::protocol::delete_acls::DeleteAclsFilter;
use crate::protocol::{Str, messages};

/// In a filter, any value of a numbered field.
pub const ANY: i8 = 1;
/// In a filter, every pattern that covers the name.
pub const MATCH: i8 = 2;
pub const LITERAL: i8 = 3;
pub const PREFIXED: i8 = 4;
pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;
pub const WILDCARD: &str = "*";
/// The name of the one resource of type cluster.
pub const CLUSTER: &str = "kafka-cluster";
const EVERYONE: &str = "User:*";

/// The types of resource that an ACL can cover, by Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

/// What an ACL allows or denies, by Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Topic, Self::Group, Self::Cluster, Self::TransactionalId];

    /// The operations that mean something for it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
        }
    }
}

impl Operation {
    /// Whether leave to do the operation with this code is leave to do this one.
    fn follows_from(self, code: i8) -> bool {
        use Operation::*;
        let implying: &[Self] = match self {
            Describe => &[Read, Write, Delete, Alter],
            DescribeConfigs => &[AlterConfigs],
            _ => &[],
        };
        implying.iter().any(|operation| *operation as i8 == code)
    }
}

messages! {
    /// One rule that allows or denies a principal an operation on some resources.
    /// Its numbers are Kafka's.
    pub struct Acl {
        resource: i8,
        name: Str,
        pattern: i8,
        principal: Str,
        host: Str,
        operation: i8,
        permission: i8,
    }
}

impl Acl {
    /// Refuses an ACL that could never take effect.
    pub fn check(&self) -> Result<(), &'static str> {
        let operations = Operation::All as i8..=Operation::IdempotentWrite as i8;
        Err(if self.table_index().is_none() {
            "an ACL is for a topic, a group, the cluster or a transactional id, and is literal or prefixed"
        } else if !operations.contains(&self.operation) {
            "that is no operation of this broker's"
        } else if ![ALLOW, DENY].contains(&self.permission) {
            "an ACL must allow or deny"
        } else if self.name.is_empty() || self.name.len().max(self.principal.len()) > NAME_BYTES_MAX
        {
            "an ACL's name and principal must each have 1 to 1024 bytes"
        } else if self.resource == Resource::Cluster as i8 && self.name != CLUSTER {
            "the only name of a cluster is kafka-cluster"
        } else if self.principal.strip_prefix("User:").is_none_or(str::is_empty) {
            "a principal is written User:NAME"
        } else if self.host != WILDCARD && self.host.parse::<IpAddr>().is_err() {
            "an ACL's host is an IP address, or *"
        } else {
            return Ok(());
        })
    }

    pub fn matches(&self, filter: &DeleteAclsFilter) -> bool {
        let number = |wanted: i8, own: i8| wanted == ANY || wanted == own;
        let text = |wanted: &Option<Str>, own: &Str| wanted.as_ref().is_none_or(|it| it == own);
        let named = match (filter.pattern_type_filter, &filter.resource_name_filter) {
            (MATCH, None) => true,
            (MATCH, Some(name)) if self.pattern == PREFIXED => name.starts_with(&*self.name),
            (MATCH, Some(name)) => self.name == *name || self.name == WILDCARD,
            (pattern, name) => number(pattern, self.pattern) && text(name, &self.name),
        };
        named
            && number(filter.resource_type_filter, self.resource)
            && text(&filter.principal_filter, &self.principal)
            && text(&filter.host_filter, &self.host)
            && number(filter.operation, self.operation)
            && number(filter.permission_type, self.permission)
    }

    /// Its type of resource and of pattern, as indexes into the tables.
    fn table_index(&self) -> Option<(usize, usize)> {
        let resource = Resource::ALL.iter().position(|it| *it as i8 == self.resource)?;
        Some((resource, [LITERAL, PREFIXED].iter().position(|it| *it == self.pattern)?))
    }

    fn rule(&self) -> Rule {
        let Self { operation, permission, .. } = *self;
        let address = self.host.parse().ok().map(|address: IpAddr| address.to_canonical());
        Rule { host: self.host.detached(), address, operation, permission }
    }
}

/// A principal, and where it has connected from.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub principal: &'a str,
    pub address: IpAddr,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    host: Str,
    /// `None` is any.
    address: Option<IpAddr>,
    operation: i8,
    permission: i8,
}

/// One pattern's rules, by principal.
type Rules = OrdMap<Str, Vec<Rule>>;

/// All of the cluster's ACLs, indexed to authorize a request.
#[derive(Clone, Debug, Default)]
pub struct Acls {
    /// For each type of resource, its literal patterns and its prefixes, by name.
    tables: [[OrdMap<Str, Rules>; 2]; 4],
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let rules = acl.table_index().and_then(|(resource, pattern)| {
            self.tables[resource][pattern].get(&acl.name)?.get(&acl.principal)
        });
        rules.is_some_and(|rules| rules.contains(&acl.rule()))
    }

    /// The ACL must have passed its check.
    pub fn insert(&mut self, acl: &Acl) {
        let Some((resource, pattern)) = acl.table_index().filter(|_| !self.contains(acl)) else {
            return;
        };
        let rules = self.tables[resource][pattern].entry(acl.name.detached()).or_default();
        rules.entry(acl.principal.detached()).or_default().push(acl.rule());
        self.count += 1;
    }

    pub fn remove(&mut self, acl: &Acl) {
        let Some((resource, pattern)) = acl.table_index().filter(|_| self.contains(acl)) else {
            return;
        };
        let (table, rule) = (&mut self.tables[resource][pattern], acl.rule());
        let rules = &mut table[&acl.name];
        rules[&acl.principal].retain(|known| *known != rule);
        if rules[&acl.principal].is_empty() {
            rules.remove(&acl.principal);
        }
        if rules.is_empty() {
            table.remove(&acl.name);
        }
        self.count -= 1;
    }

    /// Those of one pattern are together.
    pub fn all(&self) -> Vec<Acl> {
        let mut all = Vec::with_capacity(self.count);
        for (resource, tables) in Resource::ALL.into_iter().zip(&self.tables) {
            for (pattern, table) in [LITERAL, PREFIXED].into_iter().zip(tables) {
                let holders =
                    table.iter().flat_map(|(name, it)| it.iter().map(move |it| (name, it)));
                for (name, (principal, rules)) in holders {
                    all.extend(rules.iter().map(|rule| Acl {
                        resource: resource as i8,
                        name: name.clone(),
                        pattern,
                        principal: principal.clone(),
                        host: rule.host.clone(),
                        operation: rule.operation,
                        permission: rule.permission,
                    }));
                }
            }
        }
        all
    }

    /// A denial outweighs any leave. `None` means that no ACL covers the resource, for anyone.
    pub fn allows(
        &self,
        asker: Asker<'_>,
        operation: Operation,
        resource: Resource,
        name: &str,
    ) -> Option<bool> {
        let [literal, prefixed] = self.tables_of(resource);
        let exact = [name, WILDCARD].into_iter().filter_map(|name| literal.get(name));
        let mut verdict = None;
        for rules in exact.chain(prefixes(prefixed, name)) {
            let allowed = verdict.get_or_insert(false);
            let own = [asker.principal, EVERYONE].into_iter().filter_map(|who| rules.get(who));
            for rule in own.flatten().filter(|it| it.address.is_none_or(|it| it == asker.address)) {
                let named = [Operation::All as i8, operation as i8].contains(&rule.operation);
                if rule.permission == DENY && named {
                    return Some(false);
                }
                *allowed |=
                    rule.permission == ALLOW && (named || operation.follows_from(rule.operation));
            }
        }
        verdict
    }

    /// Whether some resource of the type is open to the operation.
    pub fn allows_some(&self, asker: Asker<'_>, operation: Operation, resource: Resource) -> bool {
        let names =
            |rules: &Rules| [asker.principal, EVERYONE].iter().any(|it| rules.contains_key(*it));
        let mut own = self.tables_of(resource).iter().flatten().filter(|(_, rules)| names(rules));
        own.any(|(name, _)| self.allows(asker, operation, resource, name) == Some(true))
    }

    fn tables_of(&self, resource: Resource) -> &[OrdMap<Str, Rules>; 2] {
        &self.tables[resource as usize - Resource::Topic as usize]
    }
}

/// The rules of each prefix of `name`, longest first. Each step finds one or shortens the search.
fn prefixes<'a>(
    table: &'a OrdMap<Str, Rules>,
    mut name: &'a str,
) -> impl Iterator<Item = &'a Rules> {
    std::iter::from_fn(move || {
        loop {
            let (key, rules) = table.get_prev(name).filter(|_| !name.is_empty())?;
            let common = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = common == key.len();
            name = &name[..name.floor_char_boundary(common.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some(rules);
            }
        }
    })
}
