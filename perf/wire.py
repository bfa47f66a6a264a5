"""Just enough of Kafka's protocol to time single requests, with no client library in the way."""

import io
import socket
import struct
import time
from collections.abc import Iterable, Sequence

from brokers import HarnessError

PRODUCE, FETCH, METADATA, FIND_COORDINATOR, JOIN_GROUP, SYNC_GROUP = 0, 1, 3, 10, 11, 14
API_VERSIONS, CREATE_TOPICS, ELECT_LEADERS = 18, 19, 43


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def blob(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def array(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return struct.pack(">i", len(listed)) + b"".join(listed)


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def one_record_batch() -> bytes:
    now_ms = int(time.time() * 1000)
    record = bytes([14, 0, 0, 0, 1, 2, ord("x"), 0])
    checked = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1) + record
    return struct.pack(">q", 0) + blob(struct.pack(">ibI", -1, 2, crc32c(checked)) + checked)


class Connection:
    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self._socket = socket.create_connection((host, int(port)), timeout=600)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self._socket.close()

    def send(self, key: int, version: int, body: bytes) -> None:
        self._socket.sendall(blob(struct.pack(">hhi", key, version, 0) + string("perf") + body))

    def receive(self) -> bytes:
        return self._exactly(int.from_bytes(self._exactly(4), "big"))[4:]

    def _exactly(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (piece := self._socket.recv(count - len(data))):
                raise ConnectionError("the broker closed the connection")
            data += piece
        return bytes(data)

    def call(self, key: int, version: int, body: bytes) -> bytes:
        self.send(key, version, body)
        return self.receive()

    def create_topic(self, topic: str, partitions: int) -> int:
        """Returns the error code."""
        wanted = string(topic) + struct.pack(">ihii", partitions, 1, 0, 0)
        reply = self.call(CREATE_TOPICS, 2, array([wanted]) + struct.pack(">i?", 600_000, False))
        return int.from_bytes(reply[10 + len(topic) :][:2], "big")

    def produce(self, topic: str, partitions: Sequence[int]) -> bool:
        """Writes a record to each partition with acks=all. True if all were acknowledged."""
        batch = blob(one_record_batch())
        data = array(struct.pack(">i", index) + batch for index in partitions)
        reply = self.call(
            PRODUCE, 3, struct.pack(">hhi", -1, -1, 60_000) + array([string(topic) + data])
        )
        answers = reply[10 + len(topic) : -4]
        return all(code == 0 for _, code, _, _ in struct.iter_unpack(">ihqq", answers))

    def fetch(self, topic: str, partitions: Sequence[int], offset: int) -> int:
        """Returns the size of the reply, whose first partition must have no error."""
        wanted = array(struct.pack(">iqi", index, offset, 1 << 20) for index in partitions)
        terms = struct.pack(">iiiib", -1, 0, 0, 50 << 20, 0)
        reply = self.call(FETCH, 4, terms + array([string(topic) + wanted]))
        if reply[18 + len(topic) :][:2] != b"\0\0":
            raise HarnessError(f"a fetch of {topic} failed")
        return len(reply)

    def leaders(self, topic: str) -> tuple[int, dict[int, int]]:
        """The controller, and the leader of each of the topic's partitions."""
        reply = io.BytesIO(self.call(METADATA, 1, array([string(topic)])))

        def number(size: int) -> int:
            return int.from_bytes(reply.read(size), "big", signed=True)

        def skip(length_size: int, item_size: int) -> None:
            reply.read(max(0, number(length_size)) * item_size)

        for _ in range(number(4)):
            for _ in ("id and host", "port and rack"):
                number(4)
                skip(2, 1)
        controller, leaders = number(4), {}
        reply.read(9 + len(topic))
        for _ in range(number(4)):
            _, index, leader = struct.unpack(">hii", reply.read(10))
            leaders[index] = leader
            skip(4, 4)
            skip(4, 4)
        return controller, leaders

    def prefer_leaders(self) -> None:
        self.call(ELECT_LEADERS, 0, struct.pack(">ii", -1, 60_000))

    def form_group(self, group: str) -> None:
        """Joins a new group alone, and syncs."""
        protocols = string("consumer") + array([string("range") + blob(b"")])
        joining = string(group) + struct.pack(">ii", 600_000, 600_000) + string("") + protocols
        reply = self.call(JOIN_GROUP, 2, joining)
        leader = reply[10 + len(string("range")) :]
        member = leader[: 2 + int.from_bytes(leader[:2], "big")]
        syncing = string(group) + reply[6:10] + member + array([member + blob(b"all")])
        if reply[4:6] != b"\0\0" or self.call(SYNC_GROUP, 0, syncing)[:2] != b"\0\0":
            raise HarnessError(f"the group {group} did not form")
