//! Reads settings from variables, by the rules of Kafka's container image.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::entry::Entry;
use super::{Problems, properties};
use crate::io::text;

/// Variables of the JVM, its logs and Kafka's scripts, without the prefix.
const FOREIGN: [&str; 8] = [
    "DEBUG",
    "GC_LOG_OPTS",
    "HEAP_OPTS",
    "HOME",
    "JVM_PERFORMANCE_OPTS",
    "OPTS",
    "USER",
    "VERSION",
];
const FOREIGN_FAMILIES: [&str; 3] = ["JMX_", "LOG4J_", "TOOLS_LOG4J_"];
/// These name files in [`SECRETS`]. Each gives a setting that file's path, or else its first line.
const SECRET_FILES: [(&str, &str); 5] = [
    ("SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
    ("SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];
const SECRETS: &str = "/etc/kafka/secrets";
const JAAS_OPTION: &str = "-Djava.security.auth.login.config=";

pub(super) fn read(
    prefix: &str,
    variables: impl Iterator<Item = (OsString, OsString)>,
    problems: &mut Problems,
) -> Vec<Entry> {
    let (prefix, mut own) = (format!("{}_", prefix.trim_end_matches('_')), BTreeMap::new());
    for (name, value) in variables {
        if let Some(name) = name.to_str().and_then(|it| it.strip_prefix(&prefix)) {
            let value =
                value.into_string().map_err(|_| format!("{prefix}{name} is not UTF-8 text"));
            own.extend(problems.note(value).map(|value| (name.to_owned(), value)));
        }
    }
    let mut entries = Vec::new();
    for (name, value) in own.iter().filter(|(name, value)| is_setting(name, value)) {
        let key = name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
        // The image writes it to a properties file as it is, so its backslashes are escapes.
        let value = value.replace("\r\n", "\n").replace("\\\n", "").replace(['\n', '\r'], " ");
        entries.extend(properties::parse(
            &format!("{key}={value}"),
            |_| format!("{prefix}{name}"),
            problems,
        ));
    }
    entries.extend(derived(&own, &prefix, problems));
    entries
}

fn is_setting(name: &str, value: &str) -> bool {
    // Kubernetes makes these for each service whose name starts with the prefix.
    let is_link = value.starts_with("tcp://")
        || ["SERVICE_HOST", "SERVICE_PORT", "_TCP_"].iter().any(|it| name.contains(it));
    !(is_link
        || FOREIGN.contains(&name)
        || FOREIGN_FAMILIES.iter().any(|it| name.starts_with(it))
        || SECRET_FILES.iter().any(|(known, _)| *known == name))
}

/// What the image's scripts work out.
fn derived(own: &BTreeMap<String, String>, prefix: &str, problems: &mut Problems) -> Vec<Entry> {
    let get = |name: &str| own.get(name).map(|it| it.trim()).filter(|it| !it.is_empty());
    let mut entries = Vec::new();
    let mut add =
        |key, value: String, name| entries.push(Entry::new(key, value, format!("{prefix}{name}")));
    if let (None, Some(advertised)) = (get("LISTENERS"), get("ADVERTISED_LISTENERS")) {
        let on_every_interface = |it: &str| {
            Some(format!("{}://0.0.0.0:{}", it.split_once("://")?.0, it.rsplit_once(':')?.1))
        };
        let listeners = Vec::from_iter(advertised.split(',').filter_map(on_every_interface));
        add("listeners", listeners.join(","), "ADVERTISED_LISTENERS");
    }
    let options = get("OPTS").and_then(shlex::split).unwrap_or_default();
    if let Some(file) = options.iter().rev().find_map(|it| it.strip_prefix(JAAS_OPTION)) {
        add("sasl.jaas.file", file.trim_start_matches('=').to_owned(), "OPTS");
    }
    for (name, key) in SECRET_FILES {
        let Some(path) = get(name).map(|file| Path::new(SECRETS).join(file)) else { continue };
        if name.ends_with("FILENAME") {
            add(key, path.display().to_string(), name);
            continue;
        }
        let read = text::read(&path, properties::FILE_BYTES_MAX);
        let read = read
            .map_err(|error| format!("{prefix}{name}: cannot read {}: {error}", path.display()));
        problems.note(read).into_iter().for_each(|password| add(key, password, name));
    }
    entries
}
