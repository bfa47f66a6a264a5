"""Kafka's own settings, unchanged, run corelog too."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from brokers import (
    Broker,
    Corelog,
    Kafka,
    free_addresses,
    new_cluster_id,
    run,
    scratch_directory,
    write_properties,
)
from checks import expect, expect_equal, expect_failure
from clients import java_program
from cluster import NODES, Cluster
from kcat import kcat
from keys import PASSWORD, RSA, Keys
from tools import CONSOLE_CONSUMER, tool

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
USERS = ("admin", "ann", "eve")
# Node n has the addresses at 3n - 3 and after.
LISTENERS = ("INTERNAL", "EXTERNAL", "CONTROLLER")


class KafkaFromFile(Kafka):
    def _format(self) -> None:
        self.format_storage()


class CorelogFromFile(Corelog):
    def flags(self) -> list[str]:
        return ["--config", str(self.directory / "server.properties")]


def check_defaults(shared: Broker) -> None:
    """Every key of Kafka's is known, and takes Kafka's default."""
    assert isinstance(shared, Corelog)
    lines = run(java_program("BrokerDefaults")).splitlines()
    expect(len(lines) > 300, f"Kafka lists only {len(lines)} settings")
    with scratch_directory() as directory:
        file = directory / "server.properties"
        command = [str(shared.binary), "serve", "--check", f"--config={file}", "--data-dir=data"]
        file.write_text("\n".join([*(line for line in lines if "=" in line), "node.id=1"]))
        run(command, directory=directory)
        # Their empty values may be refused, but only the last key may be unknown.
        file.write_text("\n".join([*(line for line in lines if "=" not in line), "no.such.key"]))
        said = run(["sh", "-c", '! "$@" 2>&1', "sh", *command], directory=directory)
        unknown = [line for line in said.splitlines() if "unknown setting" in line]
        expect(len(unknown) == 1 and "no.such.key" in unknown[0], "\n".join(unknown))


def write_settings(keys: Keys, homes: Sequence[Path], addresses: Sequence[str]) -> None:
    keys.issue("broker", "/O=Example/CN=localhost", RSA)
    voters = [f"{id_}@{address}" for id_, address in enumerate(addresses[2::3], 1)]
    users = " ".join(f'user_{user}="{user}-secret"' for user in USERS)
    common = {
        "process.roles": "broker,controller",
        "controller.quorum.voters": ",".join(voters),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "listener.security.protocol.map": "INTERNAL:SSL,EXTERNAL:SASL_SSL,CONTROLLER:SSL",
        "ssl.keystore.location": keys.jks("broker"),
        "ssl.keystore.password": PASSWORD,
        "ssl.truststore.location": keys.truststore("JKS"),
        "ssl.truststore.password": PASSWORD,
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*?),O=Example$/$1/L,DEFAULT",
        "listener.name.external.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.external.plain.sasl.jaas.config": f"{PLAIN} \\\n    {users};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:localhost",
        "num.network.threads": 1,
        "num.io.threads": 2,
        "default.replication.factor": 3,
        "min.insync.replicas": 2,
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.min.isr": 2,
        "group.initial.rebalance.delay.ms": 0,
        "log.retention.hours": 48,
    }
    for index, home in enumerate(homes):
        home.mkdir()
        listeners = ",".join(map("{}://{}".format, LISTENERS, addresses[3 * index :]))
        own = {"node.id": index + 1, "listeners": listeners, "log.dirs": home / "data"}
        write_properties(home / "server.properties", {**common, **own})


def exercise(cluster: Cluster, keys: Keys, addresses: Sequence[str]) -> None:
    inside, outside = cluster.nodes[:2]
    inside.address, outside.address = addresses[0], addresses[4]
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": keys.directory / "ca.crt"}

    def by_java(user: str) -> str:
        login = f'{PLAIN} username="{user}" password="{user}-secret";'
        settings = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.jaas.config": login,
        }
        return f"--command-config {write_properties(keys.directory / user, {**settings, **trust})}"

    def produce(broker: Broker, line: str, *options: str) -> None:
        options += (f"ssl.ca.location={keys.directory / 'ca.crt'}",)
        kcat(broker, *(f"-X{it}" for it in options), "-P", "-t", "orders", "-p", "0", stdin=line)

    def by_password(user: str, password: str) -> None:
        login = ["sasl.mechanism=PLAIN", f"sasl.username={user}", f"sasl.password={password}"]
        produce(outside, f"{user}\n", "security.protocol=SASL_SSL", *login)

    def by_certificate(name: str) -> None:
        keys.issue(name, f"/O=Example/CN={name}")
        files = {"certificate": f"{name}.crt", "key": f"{name}.key"}
        options = [f"ssl.{key}.location={keys.directory / it}" for key, it in files.items()]
        produce(inside, f"{name}\n", "security.protocol=SSL", *options)

    grant = "--add --allow-principal User:ann --allow-principal User:loader --producer --consumer"
    tool(outside, "AclCommand", f"{by_java('admin')} {grant} --topic orders --group g")
    tool(outside, "TopicCommand", f"{by_java('admin')} --create --topic orders --partitions 3")
    by_password("ann", "ann-secret")
    by_certificate("LOADER")
    expect_failure("a wrong password", lambda: by_password("ann", "x"), "Authentication failed")
    expect_failure("eve", lambda: by_password("eve", "eve-secret"), "authorization failed")
    expect_failure("a stranger", lambda: by_certificate("stranger"), "authorization failed")
    consume = f"{by_java('ann')} --topic orders --group g --from-beginning --max-messages 2"
    read = tool(outside, CONSOLE_CONSUMER, consume).split()
    expect_equal(f"what ann reads from {cluster.name}", read, ["ann", "LOADER"])


def check_cluster(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    with scratch_directory() as directory:
        keys, cluster_id = Keys(directory), new_cluster_id()
        homes = [directory / f"node-{index + 1}" for index in range(NODES)]
        addresses = [it.replace("127.0.0.1", "localhost") for it in free_addresses(3 * NODES)]
        write_settings(keys, homes, addresses)
        kafkas = [KafkaFromFile(home, {}) for home in homes]
        for kafka in kafkas:
            kafka.cluster_id = cluster_id
        for nodes in (kafkas, [CorelogFromFile(shared.binary, home, {}) for home in homes]):
            with Cluster(nodes) as cluster:
                cluster.start()
                exercise(cluster, keys, addresses)
            for home in homes:
                shutil.rmtree(home / "data")
