//! Kafka's own files and variables, as its operators write them.

use crate::config::listener::SecurityProtocol;
use crate::config::{Config, Durability, Overrides, Problems, Role, Settings, TopicConfig, jaas};
use crate::io::tls::ClientAuth;

const NODE: &str = "
    process.roles=broker,controller
    node.id=2
    controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093
    controller.listener.names=CONTROLLER
    listeners=OUTSIDE://:9094,INSIDE://b:9092,CONTROLLER://:9093
    advertised.listeners=OUTSIDE://b.example.com:443,INSIDE://b:9092
    listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
    inter.broker.listener.name=INSIDE
";

fn load(
    file: &[u8],
    variables: &[(&str, &str)],
    flags: &[(&str, &str)],
) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("server.properties");
    std::fs::write(&path, file).unwrap();
    let (mut config, mut problems) = (Config::default(), Problems::default());
    problems.note(config.add_file(&path));
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    problems.note(config.add_environment("KAFKA", variables));
    flags.iter().for_each(|(key, value)| config.set(key, value).unwrap());
    let settings = config.resolve(&mut problems);
    problems.note(settings.check());
    problems.finish().map(|()| settings).map_err(|error| error.to_string())
}

#[test]
fn the_images_defaults_give_way_to_what_variables_say_of_the_same_things() {
    let load = |variables: &[(&str, &str)]| {
        let (mut config, mut problems) = (Config::default(), Problems::default());
        config.add_environment("KAFKA", variables.iter().map(|it| (it.0.into(), it.1.into())))?;
        let defaults = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/defaults.properties");
        config.add_defaults(defaults.as_ref())?;
        let settings = config.resolve(&mut problems);
        let told = settings.advertise.as_ref().unwrap_or(&settings.listen).to_string();
        problems.finish().map(|()| (told, settings.data_dirs[0].display().to_string()))
    };
    assert_eq!(load(&[]), Ok(("localhost:9092".into(), "/var/lib/kafka/data".into())));
    let own = [("KAFKA_LISTENERS", "PLAINTEXT://broker:29092"), ("KAFKA_LOG_DIR", "/data")];
    assert_eq!(load(&own), Ok(("broker:29092".into(), "/data".into())));
    let told = load(&[("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://far:1")]).unwrap().0;
    assert_eq!(told, "far:1");
}

fn node_with(lines: &str) -> Result<Settings, String> {
    load(format!("{NODE}{lines}").as_bytes(), &[], &[])
}

fn topic_defaults(settings: &Settings) -> TopicConfig {
    TopicConfig::resolve(&settings.topic_defaults, &Overrides::default())
}

#[test]
fn every_way_of_saving_properties_means_the_same() {
    let expected = load(b"num.partitions=3\nlog.dirs=/a,/b", &[], &[]).unwrap();
    assert_eq!((expected.num_partitions, expected.data_dirs.len()), (3, 2));
    for text in [
        &b"! one\r\n# two \\users\r\nnum.partitions : 3 \r\n\r\nlog.dirs /a,\\\r\n    /b\r\n"[..],
        b"num.partitions=9\rlog.dirs=/a, /b\rnum.partitions=3\r",
        b"\xef\xbb\xbfnum.partitions=3\n\tlog.dirs = /\\u0061,/b\\",
        b"# caf\xe9 \\\nnum.partitions=3\nlog.dir=/c\nlog.dirs=/a,/b\n",
    ] {
        assert_eq!(load(text, &[], &[]).as_ref(), Ok(&expected), "{}", text.escape_ascii());
    }
}

#[test]
fn the_listener_between_brokers_is_the_main_one() {
    let settings = node_with("").unwrap();
    let listeners = settings
        .listeners()
        .unwrap()
        .into_iter()
        .map(|it| format!("{} {} {}", it.kafka_name, it.listen, it.advertise.unwrap()));
    assert_eq!(
        Vec::from_iter(listeners),
        ["INSIDE b:9092 b:9092", "OUTSIDE 0.0.0.0:9094 b.example.com:443"]
    );
    assert_eq!((settings.voters.len(), settings.kraft.role), (3, Role::Both));
    assert_eq!(settings.peer_listen.unwrap().to_string(), "0.0.0.0:9093");
}

#[test]
fn a_listener_s_own_settings_outweigh_the_general_ones() {
    let settings = node_with(
        "listener.security.protocol.map=INSIDE:SSL,OUTSIDE:SASL_SSL,CONTROLLER:SSL
        ssl.keystore.location=k.jks
        ssl.truststore.location=t.jks
        ssl.client.auth=required
        sasl.enabled.mechanisms=GSSAPI,PLAIN,SCRAM-SHA-512
        listener.name.outside.sasl.enabled.mechanisms=PLAIN
        listener.name.outside.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \\
            required user_ann=\"a; b\";",
    );
    let [inside, outside] = &settings.unwrap().listeners().unwrap()[..] else { panic!() };
    assert_eq!(
        (inside.protocol, inside.tls.as_ref().unwrap().1),
        (SecurityProtocol::Ssl, ClientAuth::Required)
    );
    assert_eq!(
        (&outside.mechanisms[..], outside.tls.as_ref().unwrap().1),
        (&["PLAIN".to_owned()][..], ClientAuth::None)
    );
    let modules = jaas::of_listener("OUTSIDE", &outside.jaas).unwrap();
    assert_eq!(Vec::from_iter(modules[0].users()), [("ann", "a; b")]);
    assert!(!format!("{outside:?}").contains("a; b"));
}

#[test]
fn one_listener_s_or_mechanism_s_setting_weakens_no_other() {
    let lines = "listener.security.protocol.map=INSIDE:SSL,OUTSIDE:SASL_SSL,CONTROLLER:SSL
        ssl.keystore.location=k.jks
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
        listener.name.outside.plain.connections.max.reauth.ms=1500
        listener.name.outside.scram-sha-512.connections.max.reauth.ms=9000
        listener.name.outside.ssl.endpoint.identification.algorithm=";
    let settings = node_with(lines).unwrap();
    assert_eq!(settings.listeners().unwrap()[1].session_max.unwrap().as_millis(), 1500);
    assert!(!settings.kraft.peer_tls.unwrap().0.skips_name_check);
    let settings = node_with(&lines.replace("outside.ssl", "controller.ssl")).unwrap();
    assert!(settings.kraft.peer_tls.unwrap().0.skips_name_check);
}

#[test]
fn no_error_shows_a_secret() {
    for lines in
        ["ssl.key.password=\nhunter2", "sasl.oauthbearer.jwks.endpoint.url=https://a:hunter2@b/"]
    {
        assert!(!node_with(lines).unwrap_err().contains("hunter2"), "{lines}");
    }
}

#[test]
fn the_finer_unit_wins_and_flush_settings_weaken_nothing() {
    let lines = "log.retention.ms=5000\nlog.retention.minutes=2\nlog.retention.hours=1
        log.flush.interval.messages=100000\nlog.flush.interval.ms=60000";
    let topic = topic_defaults(&node_with(lines).unwrap());
    assert_eq!((topic.retention_ms, topic.durability), (5000, Durability::Fsync));
    let settings = load(b"log.retention.ms=-1", &[("KAFKA_LOG_RETENTION_HOURS", "1")], &[]);
    assert_eq!(topic_defaults(&settings.unwrap()).retention_ms, -1);
}

#[test]
fn flags_outweigh_variables_which_outweigh_the_file() {
    let file = b"num.partitions=2\nmax.connections=2\nmax.groups=2";
    let variables = [
        ("KAFKA_MAX_CONNECTIONS", "3"),
        ("KAFKA_MAX_GROUPS", "3"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_JMX_PORT", "9999"),
        ("KAFKA_LOG4J_ROOT_LOGLEVEL", "WARN"),
        ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("KAFKAS_CORES", "none"),
    ];
    let settings = load(file, &variables, &[("max.groups", "4")]).unwrap();
    assert_eq!((settings.num_partitions, settings.max_connections, settings.max_groups), (2, 3, 4));
}

#[test]
fn variables_spell_underscores_and_hyphens_as_kafkas_image_does() {
    let variables = [
        ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://a:1,A_B-C://a:2"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "PLAINTEXT:PLAINTEXT,A_B-C:SASL_PLAINTEXT"),
        ("KAFKA_LISTENER_NAME_A__B___C_SASL_ENABLED_MECHANISMS", "SCRAM-SHA-256"),
    ];
    let listeners = load(b"", &variables, &[]).unwrap().listeners().unwrap();
    assert_eq!(
        (&*listeners[1].listen.to_string(), &*listeners[1].mechanisms[0]),
        ("0.0.0.0:2", "SCRAM-SHA-256")
    );
    let message = load(b"", &[("KAFKA_NUM_PARTITONS", "1")], &[]).unwrap_err();
    assert!(
        message.starts_with("KAFKA_NUM_PARTITONS: ") && message.ends_with("num.partitions"),
        "{message}"
    );
}

#[test]
fn what_would_leave_a_listener_open_or_a_node_astray_is_refused() {
    for (lines, expected) in [
        ("listener.name.outsde.ssl.client.auth=required", "listeners has no OUTSDE"),
        ("listener.name.outside.ssl.client.oauth=required", "the nearest is ssl.client.auth"),
        ("listener.name.outside.principal.builder.class=a.B", "runs no Java"),
        (
            "listener.security.protocol.map=INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "OUTSIDE has no protocol",
        ),
        (
            "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "no Kerberos",
        ),
        ("security.protocol=SASL_PLAINTEXT", "no listener of listeners is"),
        ("controller.listener.names=", "name the controllers' listener"),
        (
            "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
            "CONTROLLER has only GSSAPI",
        ),
        ("listeners=OUTSIDE://:9093,INSIDE://b:9092,CONTROLLER://b:9093", "have port 9093"),
        ("broker.id=3", "differs from node.id"),
        ("node.id=4", "not among the voters"),
        ("process.roles=broker", "has no controller"),
        ("process.roles=controller", "has no broker"),
    ] {
        let message = node_with(lines).unwrap_err();
        assert!(message.contains(expected), "{lines}: {message}");
    }
}

#[test]
fn jaas_is_read_as_java_reads_it_and_never_quoted() {
    let text = "# e\na.B REQUIRED /* c */ username = admin // d\n password='se\\'c' user_x=\"\";";
    let modules = jaas::parse(text).unwrap();
    assert_eq!(
        [modules[0].option("username"), modules[0].option("password")],
        [Some("admin"), Some("se'c")]
    );
    for text in
        ["a.B password=\"sec\";", "a.B required password=\"sec", "a.B required password=“sec”;"]
    {
        assert!(!jaas::parse(text).err().unwrap().contains("sec"), "{text}");
    }
}
