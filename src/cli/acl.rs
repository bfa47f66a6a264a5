//! `corelog acl`: allow, deny, remove and list.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;

use super::network::{Network, parse_text};
use super::output::{Output, counted};
use crate::client::Cluster;
use crate::protocol::Str;
use crate::protocol::delete_acls::DeleteAclsFilter;
use crate::security::acl::{ALLOW, ANY, CLUSTER, DENY, LITERAL, MATCH, PREFIXED, WILDCARD};
use crate::security::{Acl, Operation, Resource};

const OPERATIONS: [(&str, Operation); 11] = [
    ("all", Operation::All),
    ("read", Operation::Read),
    ("write", Operation::Write),
    ("create", Operation::Create),
    ("delete", Operation::Delete),
    ("alter", Operation::Alter),
    ("describe", Operation::Describe),
    ("cluster-action", Operation::ClusterAction),
    ("describe-configs", Operation::DescribeConfigs),
    ("alter-configs", Operation::AlterConfigs),
    ("idempotent-write", Operation::IdempotentWrite),
];
const RESOURCES: [(&str, Resource); 4] = [
    ("topic", Resource::Topic),
    ("group", Resource::Group),
    ("cluster", Resource::Cluster),
    ("transactional-id", Resource::TransactionalId),
];

/// The arguments of `corelog acl`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

#[derive(Subcommand)]
enum Action {
    /// Let a user do something
    Allow(Rule),
    /// Forbid a user something, whatever else allows it
    Deny(Rule),
    /// Remove what `allow` or `deny` added with the same arguments
    Remove(Rule),
    /// List the ACLs, or those that cover one resource
    List(Subject),
}

#[derive(clap::Args)]
struct Rule {
    /// The user, a certificate's subject, or * for everyone
    #[arg(value_name = "USER", value_parser = parse_text)]
    principal: String,
    /// Operations, separated by commas: read, write, create, delete, alter, describe,
    /// describe-configs, alter-configs, cluster-action, idempotent-write or all
    #[arg(required = true, value_delimiter = ',', value_parser = parse_operation)]
    operations: Vec<Operation>,
    #[command(flatten)]
    subject: Subject,
    /// Cover every name that starts with the one given
    #[arg(long, conflicts_with = "cluster")]
    prefix: bool,
    /// Only from this address [default: any]
    #[arg(long, value_name = "IP")]
    host: Option<IpAddr>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Subject {
    /// A topic, or * for all
    #[arg(long, value_name = "NAME", value_parser = parse_text)]
    topic: Option<String>,
    /// A group, or * for all
    #[arg(long, value_name = "NAME", value_parser = parse_text)]
    group: Option<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID", value_parser = parse_text)]
    transactional_id: Option<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

impl Subject {
    fn resource(&self) -> Option<(Resource, Str)> {
        let names = [
            self.topic.as_deref(),
            self.group.as_deref(),
            self.cluster.then_some(CLUSTER),
            self.transactional_id.as_deref(),
        ];
        Resource::ALL
            .into_iter()
            .zip(names)
            .find_map(|(resource, name)| Some((resource, name?.into())))
    }
}

impl Rule {
    fn acls(&self, permission: i8) -> Result<Vec<Acl>> {
        let Some((resource, name)) = self.subject.resource() else {
            bail!("name a --topic, a --group, a --transactional-id or the --cluster");
        };
        let user = self.principal.strip_prefix("User:").unwrap_or(&self.principal);
        let acls = self.operations.iter().map(|&operation| Acl {
            resource: resource as i8,
            name: name.clone(),
            pattern: if self.prefix { PREFIXED } else { LITERAL },
            principal: format!("User:{user}").into(),
            host: self.host.map_or(WILDCARD.into(), |it| it.to_string().into()),
            operation: operation as i8,
            permission,
        });
        Ok(acls.collect())
    }
}

pub fn run(Arguments { action, json, network }: Arguments) -> Result<()> {
    network.run(|mut cluster, output| {
        let (verb, count) = match action {
            Action::Allow(rule) => ("Added", add(&mut cluster, &rule.acls(ALLOW)?)?),
            Action::Deny(rule) => ("Added", add(&mut cluster, &rule.acls(DENY)?)?),
            Action::Remove(rule) => (
                "Removed",
                cluster.acls().delete(rule.acls(ANY)?.into_iter().map(exactly).collect())?,
            ),
            Action::List(subject) => return list(&mut cluster, output, &subject, json),
        };
        ensure!(count > 0, "no ACL is just like that; see `corelog acl list`");
        output.report(
            json,
            &json!({ "acls": count }),
            &format!("{verb} {}.", counted(count as u64, "ACL")),
        )
    })
}

fn add(cluster: &mut Cluster, acls: &[Acl]) -> Result<usize> {
    for acl in acls {
        let resource = Resource::ALL.into_iter().filter(|it| *it as i8 == acl.resource);
        let mut apt = resource.flat_map(Resource::operations).chain([&Operation::All]);
        let (operation, resource) = names(acl);
        ensure!(
            apt.any(|it| *it as i8 == acl.operation),
            "{operation} means nothing for a {resource}; leave it out"
        );
    }
    cluster.acls().create(acls)?;
    Ok(acls.len())
}

fn exactly(acl: Acl) -> DeleteAclsFilter {
    DeleteAclsFilter {
        resource_type_filter: acl.resource,
        resource_name_filter: Some(acl.name),
        pattern_type_filter: acl.pattern,
        principal_filter: Some(acl.principal),
        host_filter: Some(acl.host),
        operation: acl.operation,
        permission_type: acl.permission,
    }
}

fn list(cluster: &mut Cluster, output: &mut Output, subject: &Subject, json: bool) -> Result<()> {
    let (resource, name) = subject.resource().unzip();
    let acls = cluster.acls().list(DeleteAclsFilter {
        resource_type_filter: resource.map_or(ANY, |it| it as i8),
        resource_name_filter: name,
        pattern_type_filter: MATCH,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    })?;
    let rows = acls.iter().map(|acl| {
        let (operation, resource) = names(acl);
        let permission = if acl.permission == ALLOW { "allow" } else { "deny" };
        let pattern = if acl.pattern == PREFIXED { "prefix" } else { "literal" };
        [permission, &acl.principal, &acl.host, operation, resource, &acl.name, pattern]
            .map(str::to_owned)
    });
    let headings = ["PERMISSION", "PRINCIPAL", "HOST", "OPERATION", "RESOURCE", "NAME", "PATTERN"];
    if !json {
        return output.table(headings, rows);
    }
    let object = |row: [String; 7]| {
        serde_json::Map::from_iter(
            headings.map(str::to_lowercase).into_iter().zip(row.map(Into::into)),
        )
    };
    output.json(&Vec::from_iter(rows.map(object)))
}

/// Of its operation and of its kind of resource. Kafka has a few more of each.
fn names(acl: &Acl) -> (&'static str, &'static str) {
    let operation = OPERATIONS.into_iter().find(|it| it.1 as i8 == acl.operation);
    let resource = RESOURCES.into_iter().find(|it| it.1 as i8 == acl.resource);
    (operation.map_or("other", |it| it.0), resource.map_or("other", |it| it.0))
}

fn parse_operation(text: &str) -> Result<Operation, String> {
    let bare = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
    let found = OPERATIONS.into_iter().find(|it| bare(it.0) == bare(text));
    found
        .map(|it| it.1)
        .ok_or_else(|| format!("expected one of {}", OPERATIONS.map(|it| it.0).join(", ")))
}
