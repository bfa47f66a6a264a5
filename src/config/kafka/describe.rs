//! A node's addresses and roles under Kafka's names, which tools look up.

use super::Role;
use crate::config::kind::{Description, Source, ValueType};
use crate::config::{Address, Settings};

impl Settings {
    /// `advertised` gives what clients are told of the listener with a name, ports included.
    pub fn describe_as_kafka(
        &self,
        advertised: impl Fn(&str) -> Option<Address>,
    ) -> Vec<Description> {
        let [mut bound, mut told, mut protocols] = [const { Vec::new() }; 3];
        let listeners = self.listeners().unwrap_or_default();
        for listener in &listeners {
            let (name, mut listen) = (&listener.kafka_name, listener.listen.clone());
            let address =
                advertised(&listener.name).or(listener.advertise.clone()).unwrap_or(listen.clone());
            listen.port = if listen.port == 0 { address.port } else { listen.port };
            bound.push(format!("{name}://{listen}"));
            told.push(format!("{name}://{address}"));
            protocols.push(format!("{name}:{}", listener.protocol.name()));
        }
        if let Some((name, protocol)) = &self.kraft.controller_listener {
            bound.extend(self.peer_listen.iter().map(|address| format!("{name}://{address}")));
            protocols.push(format!("{name}:{}", protocol.name()));
        }
        let roles = match self.kraft.role {
            Role::Controller => "controller",
            _ if self.is_voter() => "broker,controller",
            _ => "broker",
        };
        let authorizer = if self.acl_enable {
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        } else {
            ""
        };
        let plain = |name| self.plain(name).unwrap_or_default();
        let values = [
            ("listeners", ValueType::List, bound.join(",")),
            ("advertised.listeners", ValueType::List, told.join(",")),
            ("listener.security.protocol.map", ValueType::String, protocols.join(",")),
            (
                "inter.broker.listener.name",
                ValueType::String,
                listeners.first().map(|it| it.kafka_name.clone()).unwrap_or_default(),
            ),
            (
                "controller.listener.names",
                ValueType::List,
                self.kraft.controller_listener.clone().map(|it| it.0).unwrap_or_default(),
            ),
            ("controller.quorum.voters", ValueType::List, plain("voters")),
            ("process.roles", ValueType::List, roles.to_owned()),
            ("broker.id", ValueType::Int, plain("node.id")),
            ("log.dir", ValueType::List, plain("log.dirs")),
            ("authorizer.class.name", ValueType::String, authorizer.to_owned()),
        ];
        let described = values.map(|(name, value_type, value)| {
            let source = if value.is_empty() { Source::Default } else { Source::Broker };
            let (value, doc) =
                (Some(value), super::table::find(name).map_or("", |(_, row)| row.why));
            Description {
                name,
                synonyms: vec![(name, value.clone(), source)],
                value,
                source,
                value_type,
                doc,
            }
        });
        described.into()
    }
}
