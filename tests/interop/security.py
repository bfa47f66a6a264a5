"""Java, librdkafka and kafka-go over TLS and SCRAM, with users and ACLs from Kafka's tools."""

from pathlib import Path

from brokers import HERE, Broker, Corelog, run, scratch_directory
from checks import expect, expect_equal
from kcat import kcat
from tools import CONSOLE_CONSUMER, expect_refusal, tool

PASSWORDS = {"admin": "admin-secret", "ann": "ann-secret"}
TOPIC = "locked"


def tls_settings(directory: Path) -> dict[str, str]:
    """Makes a certificate for loopback, and an authority in ca.crt that has signed it."""
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-days", "2"]
    request += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    run([*request, "-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.crt"], directory=directory)
    request += ["-subj", "/CN=broker", "-keyout", "broker.key", "-out", "broker.crt"]
    request += ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    run([*request, "-addext", "subjectAltName=IP:127.0.0.1"], directory=directory)
    return {
        "ssl.certificate.file": str(directory / "broker.crt"),
        "ssl.key.file": str(directory / "broker.key"),
    }


def java_login(directory: Path, user: str) -> str:
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    lines = [
        "security.protocol=SASL_SSL",
        "sasl.mechanism=SCRAM-SHA-512",
        f'sasl.jaas.config={module} required username="{user}" password="{PASSWORDS[user]}";',
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={directory / 'ca.crt'}",
    ]
    (directory / f"{user}.properties").write_text("\n".join(lines))
    return f"--command-config {directory / user}.properties"


def check(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    with scratch_directory() as directory:
        (directory / "users").write_text(f"admin={PASSWORDS['admin']}\n")
        settings = {
            **tls_settings(directory),
            "security.protocol": "SASL_SSL",
            "sasl.users.file": str(directory / "users"),
            "acl.enable": "true",
            "super.users": "User:admin",
            "group.initial.rebalance.delay.ms": "0",
        }
        with Corelog(shared.binary, directory, settings) as broker:
            broker.start()
            check_clients(broker, directory)
            broker.stop()
            expect("-secret" not in broker.log(), "a password is in the log")


def check_clients(broker: Broker, directory: Path) -> None:
    admin, ann = (java_login(directory, user) for user in PASSWORDS)
    password = PASSWORDS["ann"]
    change = f"{admin} --alter --entity-type users --entity-name ann --add-config"
    tool(broker, "ConfigCommand", f"{change} SCRAM-SHA-512=[password={password}]")
    tool(broker, "ConfigCommand", f"{change} producer_byte_rate=1000000")
    expect_refusal(broker, "TopicCommand", f"{ann} --create --topic {TOPIC}", "TopicAuthorization")
    grant = f"--add --allow-principal User:ann --producer --consumer --topic {TOPIC} --group g"
    tool(broker, "AclCommand", f"{admin} {grant}")
    listed = tool(broker, "AclCommand", f"{admin} --list --group g")
    expect("principal=User:ann, host=*, operation=READ" in listed, f"no ACL in {listed}")

    tool(broker, "ConsoleProducer", f"{ann} --topic {TOPIC}", stdin="java\n")
    options = ["security.protocol=SASL_SSL", f"ssl.ca.location={directory / 'ca.crt'}"]
    options += ["sasl.mechanism=SCRAM-SHA-512", "sasl.username=ann", f"sasl.password={password}"]
    flags = [f"-X{option}" for option in options]
    kcat(broker, *flags, "-P", "-t", TOPIC, stdin="librdkafka\n")
    command = ["go", "run", "./secure", broker.address, TOPIC, str(directory / "ca.crt"), "ann"]
    consume = f"{ann} --topic {TOPIC} --group g --from-beginning --max-messages 3"
    reads = {
        "kafka-go": run(command, stdin=password, directory=HERE / "go-groups"),
        "librdkafka": kcat(broker, *flags, "-C", "-e", "-t", TOPIC),
        "java": tool(broker, CONSOLE_CONSUMER, consume),
    }
    for client, read in reads.items():
        expect_equal(f"what {client} reads", read.split(), ["java", "librdkafka", "kafka-go"])
