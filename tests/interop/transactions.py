"""The Java producer's transactions, as Kafka's tools see and end them."""

import re

from brokers import Broker, run
from checks import expect, expect_equal
from clients import java_program
from dump_log import dump
from kcat import kcat
from tools import columns, tool

NAME = "transactions"


def check(broker: Broker) -> None:
    def transactions(arguments: str, *names: str) -> list[list[str]]:
        output = tool(broker, "TransactionsCommand", arguments)
        return columns(output, *names) if names else []

    def committed() -> list[str]:
        return kcat(broker, "-C", "-t", NAME, "-e", "-X", "isolation.level=read_committed").split()

    broker.create_topic(NAME, 1)
    script = "commit a b\nabort c\ncommit d\nleave e\n"
    run([*java_program("Transactor"), broker.address, NAME, NAME], stdin=script)
    kcat(broker, "-P", "-t", NAME, stdin="f\n")
    expect_equal("committed records", committed(), ["a", "b", "d"])
    listed = transactions("list", "TransactionalId", "TransactionState")
    expect([NAME, "Ongoing"] in listed, f"the open transaction is not among {listed}")
    described = transactions(
        f"describe --transactional-id {NAME}", "ProducerEpoch", "TopicPartitions"
    )
    expect_equal("an epoch for each transaction", described, [["3", f"{NAME}-0"]])
    partition = f"--topic {NAME} --partition 0"
    starts = transactions(f"describe-producers {partition}", "CurrentTransactionStartOffset")
    expect_equal("where it starts", starts, [["7"]])
    transactions(f"abort {partition} --start-offset 7")
    expect_equal("committed records", committed(), ["a", "b", "d", "f"])

    broker.stop()
    segments = broker.segment_directory
    index = dump(sorted(segments.glob(f"{NAME}-0/*.txnindex")))
    entries = re.findall(r"firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)", index)
    expect_equal("the index of aborted transactions", entries, [("3", "4", "5"), ("7", "9", "10")])
    logs = [log for log in segments.glob("__transaction_state-*/*.log") if log.stat().st_size > 0]
    decoded = dump(logs, "--transaction-log-decoder")
    states = re.findall(rf'"transactionalId":"{NAME}".*"transactionStatus":"(\w+)"', decoded)
    commit = ["Ongoing", "PrepareCommit", "CompleteCommit"]
    abort = ["Ongoing", "PrepareAbort", "CompleteAbort"]
    expect_equal("the stored states", states, ["Empty", *commit, *abort, *commit, "Ongoing"])
    broker.start()
