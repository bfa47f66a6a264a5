"""Makes keys, certificates and stores with OpenSSL and keytool, as Kafka's guides do."""

import shlex
from pathlib import Path

from brokers import run
from checks import expect

PASSWORD = "store-secret"
RSA = "-newkey rsa:2048"
EC = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
AUTHORITY = "-addext basicConstraints=critical,CA:TRUE"


class Keys:
    """A directory of NAME.key and NAME.crt, which starts with those of an authority, `ca`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # From OpenSSL 3.2, version 1 must be asked for.
        usage = run(["openssl", "req", "-help"], with_stderr=True)
        self._version_1 = "-x509v1" if "-x509v1" in usage else ""
        self.issue("ca", "/CN=Test CA", f"{RSA} {AUTHORITY}", signer=None)

    def shell(self, line: str) -> str:
        return run(shlex.split(line), directory=self.directory)

    def issue(
        self,
        name: str,
        subject: str,
        options: str = EC,
        signer: str | None = "ca",
        mask: str = "utf8only",
    ) -> None:
        """Without extensions, it is of version 1. `mask` chooses the encoding of the subject."""
        (self.directory / "req.cnf").write_text(
            f"[req]\ndistinguished_name=dn\nstring_mask={mask}\n[dn]\n"
        )
        is_plain = "-addext" not in options
        line = (
            f"openssl req -x509 -config req.cnf -nodes -utf8 {options} -subj {shlex.quote(subject)}"
        )
        line += f" -keyout {name}.key -out {name}.crt {self._version_1 if is_plain else ''}"
        self.shell(line + (f" -CA {signer}.crt -CAkey {signer}.key" if signer else ""))
        text = self.shell(f"openssl x509 -noout -text -in {name}.crt")
        expect(("Version: 1" in text) == is_plain, f"{name}.crt has the wrong version")

    def pkcs12(self, name: str, options: str = "") -> Path:
        files = f"-in {name}.crt -inkey {name}.key -certfile ca.crt -out {name}.p12"
        self.shell(f"openssl pkcs12 -export {files} -passout pass:{PASSWORD} {options}")
        return self.directory / f"{name}.p12"

    def jks(self, name: str) -> Path:
        source = f"-srckeystore {self.pkcs12(name)} -srcstorepass {PASSWORD}"
        target = f"-destkeystore {name}.jks -deststoretype JKS -deststorepass {PASSWORD}"
        self.shell(f"keytool -importkeystore {source} {target}")
        return self.directory / f"{name}.jks"

    def truststore(self, kind: str) -> Path:
        store = f"-keystore trust.{kind} -storetype {kind} -storepass {PASSWORD}"
        self.shell(f"keytool -importcert -noprompt -file ca.crt {store}")
        return self.directory / f"trust.{kind}"

    def encrypted_pem(self, name: str, options: str) -> Path:
        """The key and its certificate in one file."""
        key = self.shell(f"openssl pkcs8 -topk8 -in {name}.key -passout pass:{PASSWORD} {options}")
        path = self.directory / f"{name}.pem"
        path.write_text(key + (self.directory / f"{name}.crt").read_text())
        return path
