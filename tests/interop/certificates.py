"""Certificates and stores as people make them, and subjects as Java spells them."""

import functools
import random
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from brokers import Broker, Corelog, free_addresses, run, scratch_directory, write_properties
from checks import expect, expect_failure
from clients import java_program
from kcat import kcat
from keys import AUTHORITY, EC, PASSWORD, RSA, Keys
from member import wait_until

ATTRIBUTES = ("CN", "O", "OU", "L", "ST", "street", "UID", "SN", "GN", "title", "postalCode")
SUBJECTS = (
    "/CN=app/emailAddress=a@example.org",
    "/DC=org/DC=example/C=DE/serialNumber=12/dnQualifier=q/CN=a",
    "/O=b/CN=z+OU=a+UID=m",
)
LETTERS = 'ab Z9,=+<>#;"\\/*@üé名'


@contextmanager
def serving(binary: Path, keys: Keys, own: Mapping[str, object]) -> Iterator[Corelog]:
    """A broker that is called localhost, and asks for certificates."""
    settings = {
        "security.protocol": "SSL",
        "listen": "localhost:0",
        "ssl.client.auth": "required",
        "ssl.truststore.location": str(keys.directory / "ca.crt"),
        **{key: str(value) for key, value in own.items()},
    }
    with scratch_directory() as home, Corelog(binary, home, settings) as broker:
        broker.start()
        broker.address = f"localhost:{broker.address.rpartition(':')[2]}"
        yield broker


def pem(keys: Keys, name: str) -> dict[str, Path]:
    path = keys.directory / name
    return {
        "ssl.certificate.file": path.with_suffix(".crt"),
        "ssl.key.file": path.with_suffix(".key"),
    }


def ask(broker: Corelog, keys: Keys, name: str, *words: str, trusted: str = "ca") -> str:
    flags = [f"--tls-ca={trusted}.crt", f"--tls-cert={name}.crt", f"--tls-key={name}.key"]
    command = [str(broker.binary), *(words or ["topic", "list"]), "-b", broker.address, *flags]
    return run(command, directory=keys.directory)


def check_stores(binary: Path, keys: Keys) -> None:
    def attempt(store: Path, password: str, trust: Path) -> None:
        key = "ssl.key.password" if store.suffix == ".pem" else "ssl.keystore.password"
        own = {"ssl.keystore.location": store, key: password}
        own |= {"ssl.truststore.location": trust, "ssl.truststore.password": PASSWORD}
        with serving(binary, keys, own) as broker:
            files = {"ca": "ca.crt", "certificate": "client.crt", "key": "client.key"}
            options = [f"-Xssl.{key}.location={keys.directory / it}" for key, it in files.items()]
            kcat(broker, "-Xsecurity.protocol=SSL", *options, "-L")
            own |= {"security.protocol": "SSL", "bootstrap.servers": broker.address}
            for protocol in ("TLSv1.2", "TLSv1.3"):
                file = write_properties(
                    keys.directory / "client.properties", {**own, "ssl.enabled.protocols": protocol}
                )
                run([binary, "topic", "list", "--command-config", file])

    jks, pkcs12 = keys.truststore("JKS"), keys.truststore("PKCS12")
    for make, trust in [
        (functools.partial(keys.jks, "broker"), jks),
        (functools.partial(keys.pkcs12, "broker"), pkcs12),
        (functools.partial(keys.pkcs12, "broker", "-legacy"), pkcs12),
        (functools.partial(keys.encrypted_pem, "broker", "-v2 aes256"), jks),
        (functools.partial(keys.encrypted_pem, "broker", "-v1 PBE-SHA1-3DES"), jks),
    ]:
        store = make()
        attempt(store, PASSWORD, trust)
        expect_failure(
            "a wrong password", functools.partial(attempt, store, "x", trust), store.name
        )


def check_refusals(binary: Path, keys: Keys) -> None:
    keys.issue("expired", "/CN=app", signer=None)
    keys.shell("openssl x509 -in expired.crt -out expired.crt -CA ca.crt -CAkey ca.key -days 0")
    expired_at = time.monotonic() + 2
    keys.issue("false-ca", "/CN=Test CA", f"{RSA} {AUTHORITY}", signer=None)
    keys.issue("forged", "/CN=app", signer="false-ca")
    keys.issue("own", "/CN=app", signer=None)
    keys.issue("encrypting", "/CN=app", f"{EC} -addext keyUsage=critical,keyEncipherment")
    keys.issue("middle", "/CN=middle", f"{EC} {AUTHORITY}")
    for name, signer in [("chained", "middle"), ("minted", "client")]:
        keys.issue(name, "/CN=admin", signer=signer)
        with (keys.directory / f"{name}.crt").open("a") as chain:
            chain.write((keys.directory / f"{signer}.crt").read_text())
    time.sleep(max(0, expired_at - time.monotonic()))
    with serving(binary, keys, pem(keys, "broker")) as broker:
        ask(broker, keys, "chained")
        for name in ("expired", "forged", "own", "minted", "encrypting"):
            expect_failure(name, functools.partial(ask, broker, keys, name), "error: ")
        expect_failure(
            "a false authority",
            lambda: ask(broker, keys, "client", trusted="false-ca"),
            "invalid peer",
        )
        broker.address = broker.address.replace("localhost", "127.0.0.1")
        expect_failure("another name", lambda: ask(broker, keys, "client"), "invalid peer")


def check_self_signed(binary: Path, keys: Keys) -> None:
    for options in (AUTHORITY, "-addext subjectAltName=DNS:localhost", ""):
        keys.issue("lone", "/CN=localhost", f"{EC} {options}", signer=None)
        own = {**pem(keys, "lone"), "ssl.truststore.location": keys.directory / "lone.crt"}
        with serving(binary, keys, own) as broker:
            ask(broker, keys, "lone", trusted="lone")
            expect_failure(
                "a stranger",
                functools.partial(ask, broker, keys, "client", trusted="lone"),
                "error: ",
            )


def check_trust_stores(binary: Path, keys: Keys) -> None:
    def admit_client(store: Path, password: str = "") -> None:
        own = {"ssl.truststore.location": store, "ssl.truststore.password": password}
        with serving(binary, keys, {**pem(keys, "broker"), **own}) as broker:
            ask(broker, keys, "client")

    # A key's chain is not trusted.
    expect_failure("a keystore", lambda: admit_client(keys.pkcs12("broker"), PASSWORD), "error: ")
    damaged, authority = keys.directory / "damaged", (keys.directory / "ca.crt").read_bytes()
    huge_chain = (
        bytes.fromhex("feedfeed 00000002 00000001 00000001 0001 61") + bytes(12) + b"\x7f" * 24
    )
    for content, reason in [(authority + authority[:-300], "damaged PEM"), (huge_chain, "whole")]:
        damaged.write_bytes(content)
        expect_failure("a damaged store", lambda: admit_client(damaged), reason)


def check_renewal_and_metrics(binary: Path, keys: Keys) -> None:
    keys.issue("live", "/CN=localhost")
    port = free_addresses(1)[0].replace("127.0.0.1", "localhost")
    with serving(
        binary, keys, {**pem(keys, "live"), "metrics": port, "metrics.ssl.enable": "true"}
    ) as broker:
        for file in pem(keys, "expired").values():
            shutil.copy(file, file.with_stem("live"))
        wait_until("a complaint", lambda: "is valid only from" in broker.log())
        ask(broker, keys, "client")
        keys.shell(
            f"{broker.binary} top --metrics {port} --count 1 --interval 100ms --tls-ca ca.crt"
        )


def random_subject(generator: random.Random, letters: str) -> str:
    def attribute() -> str:
        value = generator.choices(letters, k=generator.randint(1, 6))
        escaped = "".join(f"\\{it}" if it in "\\/+" else it for it in value)
        return f"{generator.choice(ATTRIBUTES)}={escaped}"

    return f"/{attribute()}" + "".join(generator.choice("///+") + attribute() for _ in range(3))


def check_subjects(binary: Path, keys: Keys) -> None:
    generator = random.Random(1)
    subjects = [*SUBJECTS, *(random_subject(generator, it) for it in [LETTERS, LETTERS[:-3]] * 15)]
    names = [f"subject-{index}" for index in range(len(subjects))]
    for index, subject in enumerate(subjects):
        # Java 17 garbles any other text in the encodings from before UTF-8.
        keys.issue(names[index], subject, mask="default" if subject.isascii() else "utf8only")
    spelt = run([*java_program("Subjects"), *(keys.directory / f"{it}.crt" for it in names)])
    principals = {
        it: bytes.fromhex(line).decode() for it, line in zip(names, spelt.split(), strict=True)
    }
    keys.issue("old", "/CN=Mü_/O=名a", mask="default")
    principals["old"] = "O=名a,CN=Mü_"  # As Java 25 has it.
    own = {**pem(keys, "broker"), "acl.enable": "true", "super.users": "User:root"}
    own["ssl.principal.mapping.rules"] = "RULE:^CN=(ROOT),O=.*$/$1/L,DEFAULT"
    keys.issue("root", "/O=Example/CN=ROOT")
    with serving(binary, keys, own) as broker:
        ask(broker, keys, "root", "topic", "create", "seen")
        for name, subject in principals.items():
            principal = f"User:{subject}"
            expect("seen" not in ask(broker, keys, name), f"{principal!r} needs no ACL")
            ask(broker, keys, "root", "acl", "allow", principal, "describe", "--topic", "seen")
            expect("seen" in ask(broker, keys, name), f"{name} is not taken for {principal!r}")


def check(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    with scratch_directory() as directory:
        keys = Keys(directory)
        keys.issue("broker", "/CN=localhost", RSA)
        keys.issue("client", "/CN=app", RSA)
        check_stores(shared.binary, keys)
        check_trust_stores(shared.binary, keys)
        check_refusals(shared.binary, keys)
        check_renewal_and_metrics(shared.binary, keys)
        check_self_signed(shared.binary, keys)
        check_subjects(shared.binary, keys)
