//! Finds all that would keep a broker from starting and can be known without starting it.

use super::gate::{self, Gate};
use super::{IMPORT_MARKER, ports, resources};
use crate::config::{Config, JoinToken, Problems, Settings};
use crate::io::tls::{Certificates, ClientAuth, Profile};
use crate::storage::identity::KAFKA_ENTRIES;

/// Gives the settings that the broker would have. It writes nothing, and opens no port.
pub fn check(config: &Config, problems: &mut Problems) -> Settings {
    let mut settings = config.resolve(problems);
    problems.note(settings.check());
    let token = settings.join_token_file.as_deref().map(JoinToken::read).transpose();
    settings.join_token = problems.note(token).flatten();
    problems.note(gate::read_users(&settings));
    problems.note(resources::allowed_cpus(&settings));
    for listener in settings.listeners_as_far_as_known(&mut Problems::default()) {
        problems.note(resources::advertised(&listener));
        problems.note(ports::check_authorities(&listener, &settings));
        Gate::check(&listener, problems);
    }
    let has_identity = |(profile, _): &(Profile, _)| profile.identity.is_some();
    if let Some((profile, client_auth)) = settings.peer_tls().ok().flatten().filter(has_identity) {
        problems.note(Certificates::load_for_peers(profile, client_auth));
    }
    if let Ok(Some(profile)) = settings.metrics_profile() {
        problems.note(Certificates::load(profile, ClientAuth::None));
    }
    problems.note(crate::remote::open(&settings));
    check_directories(&settings, problems);
    check_import(&settings, problems);
    settings
}

/// It comes before the drives are locked, which would leave its traces in Kafka's.
pub(super) fn check_directories(settings: &Settings, problems: &mut Problems) {
    let kafkas = settings
        .data_dirs
        .iter()
        .filter(|it| KAFKA_ENTRIES.iter().any(|name| it.join(name).exists()));
    let kafkas = Vec::from_iter(kafkas.map(|it| it.display().to_string()));
    if let Some(first) = kafkas.first() {
        let words = shlex::try_join(kafkas.iter().map(String::as_str)).unwrap_or_default();
        problems.add(format!(
            "{first} is a Kafka data directory, which corelog leaves as it is: stop Kafka, run `corelog import {words} --data-dir NEW` with the same settings, and then serve from NEW"
        ));
    }
}

fn check_import(settings: &Settings, problems: &mut Problems) {
    for marker in
        settings.data_dirs.iter().map(|it| it.join(IMPORT_MARKER)).filter(|it| it.exists())
    {
        problems.add(format!(
            "an import has not finished; run it again, or remove {} to serve what has arrived",
            marker.display()
        ));
    }
}
