//! The files that users write, and what a client sends to log in with a token.

use corelog::bench::{DriverFile, Workload, WorkloadFile};
use corelog::config::{Config, jaas};
use corelog::security::oauth::{Bearer, KeySet};
use corelog::security::{FileUsers, PrincipalRules};

/// The first byte chooses the parser. Each must answer, with a value or an error.
pub fn text(input: &[u8]) {
    let Some((kind, bytes)) = input.split_first() else { return };
    let (text, directory) = (String::from_utf8_lossy(bytes), tempfile::tempdir().unwrap());
    let file = |name| {
        let path = directory.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    };
    match kind % 9 {
        0 => drop(Config::from_file(file("settings.toml"))),
        1 => drop(Config::from_file(file("server.properties"))),
        2 => drop(jaas::parse(&text)),
        3 => drop(FileUsers::parse(&text)),
        4 => drop(PrincipalRules::parse(&text).map(|rules| rules.name("CN=a,OU=b,O=c"))),
        5 => drop(Bearer::parse(bytes)),
        6 => drop(KeySet::parse(&text)),
        7 => drop(WorkloadFile::read(&file("workload.yaml"))),
        _ => drop(DriverFile::read(&file("driver.yaml"), Workload::default())),
    }
}
