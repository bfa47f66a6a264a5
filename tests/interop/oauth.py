"""SASL/OAUTHBEARER against a real OpenID provider on loopback."""

import base64
import functools
import json
import re
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from brokers import (
    Broker,
    Corelog,
    HarnessError,
    free_addresses,
    kafka_tool,
    run,
    scratch_directory,
    write_properties,
)
from checks import expect, expect_equal, expect_failure
from clients import node
from member import TIMEOUT_SECONDS, wait_until

METADATA, SASL_HANDSHAKE, SASL_AUTHENTICATE = 3, 17, 36
PACKAGE = "org.apache.kafka.common.security.oauthbearer"


class Provider:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process
        expect_equal("the provider's first line", self._line(), "ready")

    def _line(self) -> str:
        assert self.process.stdout is not None
        return self.process.stdout.readline().strip()

    def token(self, header: Mapping[str, str] | None = None, **claims: object) -> str:
        print(json.dumps({"header": header, "claims": claims}), file=self.process.stdin, flush=True)
        return self._line()


@contextmanager
def providing(address: str, algorithm: str) -> Iterator[Provider]:
    """Each has a new key."""
    command = [*node("provider"), address, algorithm]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        try:
            yield Provider(it)
        finally:
            it.kill()


class Connection:
    """It sends any token, which no stock client does."""

    def __init__(self, broker: Broker) -> None:
        host, port = broker.address.split(":")
        self._socket = socket.create_connection((host, int(port)), TIMEOUT_SECONDS)

    def close(self) -> None:
        self._socket.close()

    def _call(self, key: int, body: bytes) -> bytes:
        self._socket.sendall(struct.pack(">ihhih", 10 + len(body), key, 1, 0, -1) + body)
        with self._socket.makefile("rb") as replies, suppress(ConnectionResetError):
            if length := int.from_bytes(replies.read(4), "big"):
                return replies.read(length)[4:]
        raise HarnessError("the broker has closed the connection")

    def log_in(self, token: str) -> None:
        self._call(SASL_HANDSHAKE, b"\0\x0bOAUTHBEARER")
        message = f"n,,\x01auth=Bearer {token}\x01\x01".encode()
        reply = self._call(SASL_AUTHENTICATE, struct.pack(">i", len(message)) + message)
        expect(reply.startswith(b"\0\0"), f"the login has failed: {reply!r}")

    def ask(self) -> None:
        self._call(METADATA, bytes(4))


def log_in(broker: Broker, token: str) -> None:
    with closing(Connection(broker)) as connection:
        connection.log_in(token)
        connection.ask()


def is_taken(broker: Broker, token: str) -> bool:
    with suppress(HarnessError):
        log_in(broker, token)
        return True
    return False


def encoded(value: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def check_refusals(broker: Broker, provider: Provider) -> None:
    header, claims, signature = provider.token().split(".")
    key_id = json.loads(base64.urlsafe_b64decode(header + "=="))["kid"]
    others = provider.token(sub="admin").split(".")[1]
    for token, reason in [
        (provider.token(exp=int(time.time()) - 1), "has expired"),
        (provider.token(nbf=int(time.time()) + 600), "not valid yet"),
        (provider.token(aud="payments"), "another audience"),
        (provider.token(iss="http://127.0.0.1:1"), "another issuer"),
        (provider.token(sub=""), "has no name"),
        (provider.token({"kid": "unknown"}), "key is not among"),
        (f"{encoded({'alg': 'none', 'kid': key_id})}.{claims}.", "not a signed JWT"),
        (f"{encoded({'alg': 'HS256', 'kid': key_id})}.{claims}.{signature}", "signature is wrong"),
        (f"{header}.{others}.{signature}", "signature is wrong"),
    ]:
        expect_failure("a login", functools.partial(log_in, broker, token), reason)


def check_session_end(broker: Broker, provider: Provider) -> None:
    with closing(Connection(broker)) as lapsing, closing(Connection(broker)) as renewing:
        end = int(time.time()) + 5
        for connection in (lapsing, renewing):
            connection.log_in(provider.token(exp=end))
            connection.ask()
        time.sleep(max(0, end + 0.1 - time.time()))
        renewing.log_in(provider.token())
        renewing.ask()
        expect_failure("a request after the token's end", lapsing.ask, "has closed")


def check_clients(broker: Corelog, directory: Path, url: str) -> None:
    """Java renews its login several times while it produces."""
    module = f"{PACKAGE}.OAuthBearerLoginModule"
    settings = {
        "bootstrap.servers": broker.address,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.login.callback.handler.class": f"{PACKAGE}.OAuthBearerLoginCallbackHandler",
        "sasl.jaas.config": f'{module} required clientId="shop" clientSecret="s";',
        "sasl.oauthbearer.token.endpoint.url": f"{url}/token",
    }
    file = write_properties(directory / "client.properties", settings)
    run([broker.binary, "topic", "create", "orders", "--command-config", file])
    load = "--topic orders --num-records 50 --throughput 10 --record-size 9 --print-metrics"
    java, *arguments = kafka_tool("ProducerPerformance", *load.split(), "--command-config", file)
    output = run(
        [java, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}/token", *arguments]
    )
    renewed = re.search(r"successful-reauthentication-total\S* +: [1-9]", output)
    expect(renewed is not None and "50 records sent" in output, f"no renewal in {output[:600]}")


def check(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    (address,) = free_addresses(1)
    settings = {
        "cores": "1",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url": f"http://{address}/jwks",
        "sasl.oauthbearer.expected.audience": "brokers",
        "sasl.oauthbearer.expected.issuer": f"http://{address}",
        "acl.enable": "true",
        "super.users": "User:shop",
    }
    with scratch_directory() as directory, Corelog(shared.binary, directory, settings) as broker:
        broker.start()  # The provider is not up yet.
        with providing(address, "RS256") as provider:
            old, unknown = provider.token(), provider.token({"kid": "unknown"})
            wait_until("the first key", lambda: is_taken(broker, old))
            check_refusals(broker, provider)
            check_session_end(broker, provider)
            provider.process.send_signal(signal.SIGSTOP)
            expect_equal(
                "with the provider hung",
                [is_taken(broker, it) for it in (unknown, old)],
                [False, True],
            )
        expect_equal(
            "with the provider down", [is_taken(broker, it) for it in (unknown, old)], [False, True]
        )
        with providing(address, "ES256") as provider:
            new = provider.token()
            wait_until("the new key", lambda: is_taken(broker, new))
            expect(not is_taken(broker, old), "a key that has been withdrawn still serves")
            broker.stop()
            broker.settings = {**settings, "connections.max.reauth.ms": "1000"}
            broker.start()
            check_clients(broker, directory, f"http://{address}")
        broker.stop()
        expect(old.split(".")[2] not in broker.log(), "a token is in the log")
