//! What `corelog serve --check` prints of settings that have no error.

use anyhow::Result;

use super::output::{Output, escape};
use crate::config::{Role, Settings, Source, ValueType};
use crate::io::tls::ClientAuth;

pub fn print(settings: &Settings, without_effect: &[&str]) -> Result<()> {
    let role = match settings.kraft.role {
        Role::Controller => "only a controller",
        _ if settings.voters.is_empty() => "a single broker",
        _ if settings.is_voter() => "a broker and a voter",
        _ => "a broker without a vote",
    };
    let mut lines = vec![format!("The settings are valid. Node {} is {role}.", settings.node_id)];
    for listener in settings.listeners()? {
        let advertised = listener.advertise.as_ref().unwrap_or(&listener.listen);
        let certificates = match listener.tls.as_ref().map(|(_, client_auth)| client_auth) {
            Some(ClientAuth::Required) => ", with clients' certificates",
            Some(ClientAuth::Requested) => ", with clients' certificates if they have any",
            _ => "",
        };
        let protocol = [listener.protocol.name().to_owned()].into_iter().chain(listener.mechanisms);
        lines.push(format!(
            "Listener {} is on {}, advertised as {advertised}: {}{certificates}.",
            listener.kafka_name,
            listener.listen,
            Vec::from_iter(protocol).join(" "),
        ));
    }
    if !settings.voters.is_empty() {
        let own = settings.voter_address(settings.node_id).or(settings.peer_listen.as_ref());
        let address = own.or(settings.advertise.as_ref()).unwrap_or(&settings.listen);
        let tls = if settings.peer_tls()?.is_some() { "with" } else { "without" };
        lines.push(format!("Other nodes reach it at {address}, {tls} TLS."));
    }
    let mut changed = settings.describe();
    changed.retain(|it| it.source != Source::Default);
    lines.extend((!changed.is_empty()).then(|| "These differ from their defaults:".to_owned()));
    for setting in changed {
        let hidden = (setting.value_type == ValueType::Password).then(|| "(hidden)".to_owned());
        lines.extend(hidden.or(setting.value).map(|value| format!("  {}={value}", setting.name)));
    }
    if !without_effect.is_empty() {
        lines.push(format!("These have no effect in corelog: {}.", without_effect.join(", ")));
    }
    let mut output = Output::new();
    lines.into_iter().try_for_each(|line| output.line(escape(line)))?;
    output.flush()
}
