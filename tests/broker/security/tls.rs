//! TLS for clients and between nodes, client certificates, and named listeners.

use std::fs;
use std::path::Path;

use corelog::client::{Security, http_get};
use corelog::io::tls::Profile;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::{cli_as, path, with_users};
use crate::cli::Cli;
use crate::cluster::{member, start_all, until_whole, voters};
use crate::support::{Launch, wait_for};

struct Authority(Issuer<'static, KeyPair>, String);

impl Authority {
    fn new() -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pem = params.self_signed(&key).unwrap().pem();
        Self(Issuer::new(params, key), pem)
    }

    /// Writes NAME.crt, NAME.key and NAME.ca.
    fn issue(&self, directory: &Path, name: &str, hosts: &[&str]) {
        let mut params =
            CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string()))).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap().pem();
        for (extension, text) in
            [("crt", certificate), ("key", key.serialize_pem()), ("ca", self.1.clone())]
        {
            fs::write(directory.join(format!("{name}.{extension}")), text).unwrap();
        }
    }
}

fn with_certificate(launch: Launch, authority: &Authority) -> Launch {
    authority.issue(launch.directory(), "broker", &["127.0.0.1"]);
    launch.set("ssl.certificate.file", "broker.crt").set("ssl.key.file", "broker.key")
}

fn trusting(launch: &Launch) -> Security {
    let authorities = Some(launch.directory().join("broker.ca").into());
    let profile = Profile { authorities, ..Profile::default() };
    Security { tls: Some(profile.connector().unwrap()), ..Security::default() }
}

#[test]
fn records_cross_tls_whole_from_memory_and_from_files() {
    let launch = with_certificate(with_users("SASL_SSL"), &Authority::new());
    let trusting = |address: &str| {
        cli_as(&launch, address, "ann").with(&["--tls-ca", &path(&launch, "broker.ca")])
    };
    let lines: String =
        (0..4000).map(|index| format!("{index:0width$}\n", width = 1 + index % 7 * 900)).collect();
    let broker = launch.start();
    trusting(broker.address()).spawn("produce t --partition 0", &lines).succeeds();
    assert!(trusting(broker.address()).run("consume t --from start --count 4000") == lines);
    broker.stop();
    let broker = launch.start();
    let cli = trusting(broker.address());
    assert!(cli.run("consume t --from start --count 4000") == lines);
    assert!(cli.run("doctor").contains("Problems: 0."));
    let report = cli.json("bench --mode end-to-end --duration 300ms --partitions 2 --producers 2");
    assert!(report.to_string().contains("end_to_end"), "{report}");
    cli_as(&launch, broker.address(), "ann").refuses("topic list", "--tls");
    let elsewhere = broker.address().replace("127.0.0.1", "localhost");
    trusting(&elsewhere).refuses("topic list", "not valid for name");
}

#[test]
fn a_renewed_certificate_is_taken_up_and_a_broken_one_is_not() {
    let launch = with_certificate(Launch::new().set("security.protocol", "SSL"), &Authority::new());
    let broker = launch.start();
    fs::copy(path(&launch, "broker.ca"), path(&launch, "old.ca")).unwrap();
    let [old, new] = ["old.ca", "broker.ca"]
        .map(|file| Cli::at(broker.address()).with(&["--tls-ca", &path(&launch, file)]));
    fs::write(path(&launch, "broker.key"), "half a key").unwrap();
    wait_for("a complaint", || broker.log().contains("broker.key holds no").then_some(()));
    old.run("topic list");
    Authority::new().issue(launch.directory(), "broker", &["127.0.0.1"]);
    wait_for("the new certificate", || broker.log().contains("reloaded").then_some(()));
    new.run("topic list");
    old.refuses("topic list", "invalid peer certificate");
}

#[test]
fn the_metrics_port_speaks_only_tls_when_it_is_told_to() {
    let launch = Launch::new().flag("--metrics", "127.0.0.1:0").set("metrics.ssl.enable", "true");
    assert!(launch.refusal().contains("needs a certificate"));
    let launch = with_certificate(launch, &Authority::new());
    let broker = launch.start();
    let address = wait_for("the metrics port", || {
        Some(broker.stdout().split_once("https://")?.1.split_once("/metrics")?.0.parse().unwrap())
    });
    let authorities = Some(launch.directory().join("broker.ca").into());
    let page = http_get(&address, Some(&Profile { authorities, ..Profile::default() }), "/metrics");
    assert!(page.unwrap().body().contains("corelog_memory_used_bytes"));
    assert!(http_get(&address, None, "/metrics").is_err());
}

#[test]
fn a_named_listener_takes_client_certificates_and_advertises_itself() {
    let authority = Authority::new();
    let launch = with_certificate(Launch::new(), &authority)
        .set("listener.outside.listen", "127.0.0.2:0")
        .set("listener.outside.security.protocol", "SSL")
        .set("listener.outside.ssl.client.auth", "required")
        .set("listener.outside.ssl.ca.file", "broker.ca")
        .set("acl.enable", "true")
        .set("super.users", "User:ANONYMOUS");
    authority.issue(launch.directory(), "broker", &["127.0.0.2"]);
    authority.issue(launch.directory(), "ann", &[]);
    Authority::new().issue(launch.directory(), "eve", &[]);
    let broker = launch.start();
    let outside = wait_for("the listener", || {
        Some(broker.stdout().split_once("outside is on ")?.1.split_once('\n')?.0.to_owned())
    });
    let nameless = || Cli::at(&outside).with(&["--tls-ca", &path(&launch, "broker.ca")]);
    let [ann, eve] = ["ann", "eve"].map(|name| {
        nameless().with(&[
            "--tls-cert",
            &path(&launch, &format!("{name}.crt")),
            "--tls-key",
            &path(&launch, &format!("{name}.key")),
        ])
    });
    nameless().refuses("topic list", "--tls");
    eve.refuses("topic list", "--tls");
    ann.refuses("topic create t", "TOPIC_AUTHORIZATION_FAILED");
    let inside = Cli::at(broker.address());
    inside.run("acl allow CN=ann all --topic t");
    inside.run("acl allow CN=ann describe,describe-configs --cluster");
    ann.spawn("produce t", "one\n").succeeds();
    assert_eq!(ann.json("cluster status")["nodes"][0]["address"], outside);
    assert_eq!(inside.json("cluster status")["nodes"][0]["address"], broker.address());
}

#[test]
fn nodes_replicate_over_tls_and_refuse_one_that_another_authority_signed() {
    let (authority, voters) = (Authority::new(), voters());
    let hosts =
        Vec::from_iter(voters.split(',').map(|voter| voter.split(['@', ':']).nth(1).unwrap()));
    let launches = [1, 2, 3].map(|id| {
        let launch = member(Launch::new(), id, &voters);
        authority.issue(launch.directory(), "peer", &hosts);
        launch
            .set("peer.ssl.certificate.file", "peer.crt")
            .set("peer.ssl.key.file", "peer.key")
            .set("peer.ssl.ca.file", "peer.ca")
    });
    let mut brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    let lines = format!("{}\n", "x".repeat(5000)).repeat(600);
    cli.run("topic create t --partitions 1 --replication-factor 3");
    cli.spawn("produce t", &lines).succeeds();
    brokers.pop().unwrap().kill();
    assert!(cli.run("consume t --from start --count 600") == lines);

    // It trusts the others, but they do not trust it.
    Authority::new().issue(launches[2].directory(), "peer", &hosts);
    fs::write(path(&launches[2], "peer.ca"), &authority.1).unwrap();
    let impostor = launches[2].spawn();
    wait_for("a refusal", || {
        brokers.iter().any(|it| it.log().contains("invalid peer certificate")).then_some(())
    });
    assert_eq!(impostor.stdout(), "");
    authority.issue(launches[2].directory(), "peer", &hosts);
    impostor.kill();
    let _third = launches[2].start();
    until_whole(&cli, 3);
}

#[test]
fn certificates_that_would_not_protect_are_refused() {
    let (launch, authority) = (Launch::new(), Authority::new());
    let open = launch
        .clone()
        .set("listener.x.listen", "127.0.0.1:0")
        .set("listener.x.ssl.ca.file", "a.ca");
    assert!(open.refusal().contains("set listener.x.security.protocol"));

    let mut shared = member(launch, 1, &voters())
        .set("security.protocol", "SSL")
        .set("ssl.client.auth", "required");
    for (name, prefix) in [("a", "ssl"), ("b", "peer.ssl")] {
        authority.issue(shared.directory(), name, &["127.0.0.1"]);
        for (key, suffix) in [("certificate", "crt"), ("key", "key"), ("ca", "ca")] {
            shared = shared.set(&format!("{prefix}.{key}.file"), &format!("{name}.{suffix}"));
        }
    }
    assert!(shared.refusal().contains("any client could pass for a node"));
}

#[test]
fn the_buffers_of_tls_count_against_memory_and_shrink_when_their_share_is_spent() {
    use std::io::Write;

    const CLIENTS: usize = 100;
    let launch = with_certificate(Launch::new().set("security.protocol", "SSL"), &Authority::new());
    let launch = launch.cores(1).set("memory", "64MiB").flag("--metrics", "127.0.0.1:0");
    let broker = launch.start();
    let security = trusting(&launch);
    let cli = Cli::at(broker.address()).with(&["--tls-ca", &path(&launch, "broker.ca")]);
    cli.run("topic create t --partitions 1");

    // Behind a parked fetch, whatever a connection has read stays in its buffers.
    let topic = crate::support::Topic { name: crate::support::topic_name("t"), id: <_>::default() };
    let mut bytes = broker.client().encode(12, &topic.long_poll([(0, 0)])).0;
    bytes.extend(crate::support::frame(&[0; 60_000]));
    let streams = Vec::from_iter((0..CLIENTS).map(|_| {
        let mut stream = super::connect(broker.address(), &security).into_parts().0;
        stream.write_all(&bytes).unwrap();
        stream
    }));
    let port = crate::metrics::Port::of(&broker);
    let used = |share| port.page("").sum("memory_used_bytes", share) as usize;
    wait_for("the fetches", || (used("fetches") >= 400 * CLIENTS).then_some(()));
    let (tls, limit) = (used(r#""tls""#), port.page("").sum("memory_limit_bytes", r#""tls""#));
    assert!(tls > limit as usize / 2 && tls < limit as usize + CLIENTS * (21 << 10), "{tls}");
    drop(streams);
    cli.spawn("produce t", "wakes the fetches\n").succeeds();
    wait_for("the memory", || (used(r#""tls""#) == 0).then_some(()));
}

#[test]
fn a_reply_that_moves_to_a_file_in_the_middle_of_a_tls_write_arrives_whole() {
    use std::io::{Read, Write};

    use kafka_protocol::messages::FetchResponse;
    use kafka_protocol::protocol::Decodable;

    use crate::support::{Client, PATIENCE, batch};

    let launch = with_certificate(Launch::new(), &Authority::new())
        .cores(1)
        .set("memory", "256MiB")
        .set("listener.tls.listen", "127.0.0.1:0")
        .set("listener.tls.security.protocol", "SSL");
    let broker = launch.start();
    let address = wait_for("the listener", || {
        Some(broker.stdout().split_once("tls is on ")?.1.split_once('\n')?.0.to_owned())
    });
    let mut client = Client::connect(broker.address());
    let topic = client.create_topic("t", 1, &[("max.message.bytes", "20000000")]);
    let value = Vec::from_iter((0..12_000_000).map(|index| (index % 251) as u8));
    client.append(&topic, 0, batch::of([value.clone()]));

    let mut stream = super::connect(&address, &trusting(&launch)).into_parts().0;
    stream.socket.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&client.encode(11, &topic.fetch([(0, 0)])).0).unwrap();
    let has_spilled = || {
        let files = fs::read_dir(broker.proc_directory().join("fd")).unwrap().flatten();
        let mut paths = files.filter_map(|it| fs::read_link(it.path()).ok());
        paths.any(|it| it.to_string_lossy().ends_with("(deleted)"))
    };
    wait_for("the file", || has_spilled().then_some(()));
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut reply).unwrap();
    let reply = FetchResponse::decode(&mut &reply[4..], 11).unwrap();
    let records = batch::records(&reply.responses[0].partitions[0].records);
    assert!(records[0].value.as_deref() == Some(&value));
    wait_for("the file to go", || (!has_spilled()).then_some(()));
}

#[test]
fn tls_between_nodes_is_turned_on_and_its_authority_replaced_one_node_at_a_time() {
    let (old, new, voters) = (Authority::new(), Authority::new(), voters());
    let hosts =
        Vec::from_iter(voters.split(',').map(|voter| voter.split(['@', ':']).nth(1).unwrap()));
    let launches = [1, 2, 3].map(|id| member(Launch::new(), id, &voters));
    let mut brokers = start_all(&launches);
    until_whole(&Cli::at(brokers[0].address()), 3);
    Cli::at(brokers[0].address()).run("topic create t --partitions 1 --set min.insync.replicas=3");
    let both = format!("{}{}", old.1, new.1);
    let rolls = [
        (&old, &old.1, "false"),
        (&old, &both, "true"),
        (&new, &both, "true"),
        (&new, &new.1, "true"),
    ];
    for (signer, trusted, is_required) in rolls {
        for launch in &launches {
            brokers.remove(0).stop();
            signer.issue(launch.directory(), "peer", &hosts);
            fs::write(path(launch, "peer.ca"), trusted).unwrap();
            let launch = (launch.clone())
                .set("peer.ssl.certificate.file", "peer.crt")
                .set("peer.ssl.key.file", "peer.key")
                .set("peer.ssl.ca.file", "peer.ca")
                .set("peer.ssl.required", is_required);
            brokers.push(launch.start());
            let cli = Cli::at(brokers[2].address());
            until_whole(&cli, 3);
            cli.spawn("produce t", "x\n").succeeds();
        }
    }
    assert_eq!(
        Cli::at(brokers[0].address()).run("consume t --from start --count 12"),
        "x\n".repeat(12)
    );

    brokers.remove(0).stop();
    let plain = launches[0].spawn();
    wait_for("a refusal", || plain.log().contains("cannot reach the node").then_some(()));
    assert_eq!(plain.stdout(), "");
}
