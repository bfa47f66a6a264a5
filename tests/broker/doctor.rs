//! `corelog doctor`, on scratch directories and on brokers that advertise the wrong address.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::support::{Launch, scratch_directory};

/// Whether it found the machine fit, and its report.
fn doctor(arguments: &[&str]) -> (bool, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    let output = command.args(["doctor", "--json"]).args(arguments).output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
fn a_drive_is_measured_within_its_bounds_and_left_as_it_was() {
    let directory = scratch_directory();
    let absent = directory.path().join("not/yet");
    let (fit, report) =
        doctor(&["--data-dir", absent.to_str().unwrap(), "--duration=50ms", "--max-size=8MiB"]);
    assert!(fit, "{report}");
    let ceilings = &report["drives"][0]["ceilings"];
    assert_eq!(ceilings["file_bytes"], 8 << 20);
    for rate in ["sequential_mb_per_s", "synced_mb_per_s", "syncs_per_s"] {
        assert!(ceilings[rate].as_f64().unwrap() > 0.0, "{ceilings}");
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn a_file_in_place_of_the_directory_is_a_problem_with_a_remedy() {
    let directory = scratch_directory();
    let file = directory.path().join("file");
    fs::write(&file, "mine").unwrap();
    let (fit, report) = doctor(&["--data-dir", file.to_str().unwrap()]);
    let finding = &report["drives"][0]["findings"][0];
    assert!(!fit && finding["status"] == "problem" && finding["remedy"].is_string(), "{report}");
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}

#[test]
fn an_advertised_address_that_leads_elsewhere_is_explained() {
    let sound = Launch::new().cores(1).start();
    assert!(doctor(&["--bootstrap", sound.address()]).0);

    // Bound and not listening, so that it refuses connections and nothing else can take it.
    let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let nowhere = closed.local_addr().unwrap().as_socket().unwrap().to_string();
    for (advertised, reason) in
        [(&*nowhere, "nothing listens"), (sound.address(), "another cluster")]
    {
        let broker = Launch::new().cores(1).flag("--advertise", advertised).start();
        let (fit, report) = doctor(&["--bootstrap", broker.address()]);
        let text = |field: &str| report["network"][1][field].as_str().unwrap();
        assert!(!fit && text("detail").contains(reason), "{report}");
        assert!(
            text("remedy").contains("--advertise") && text("remedy").contains(broker.address())
        );
    }
}
