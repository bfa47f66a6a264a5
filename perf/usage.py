"""Reads what a broker costs the machine from /proc."""

import os
from dataclasses import dataclass
from pathlib import Path

# Kernel threads that write back pages, run a filesystem's journal, complete I/O or reclaim
# memory. io_uring's workers are not among them: they are threads of the process that they serve.
KERNEL_WORKERS = ("kworker/", "jbd2/", "xfsaild/", "ksoftirqd/", "kswapd")


def name_and_cpu_seconds(process_id: int) -> tuple[str, float]:
    """User and system time of all of a process's threads, including those that have ended."""
    name, _, rest = Path(f"/proc/{process_id}/stat").read_text().partition("(")[2].rpartition(")")
    user_ticks, system_ticks = map(int, rest.split()[11:13])
    return name, (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def kernel_worker_seconds() -> dict[int, float]:
    seconds_by_id = {}
    for process_id in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            name, seconds = name_and_cpu_seconds(process_id)
        except (FileNotFoundError, ProcessLookupError):
            continue
        if name.startswith(KERNEL_WORKERS):
            seconds_by_id[process_id] = seconds
    return seconds_by_id


@dataclass(frozen=True)
class CpuSeconds:
    process: float
    kernel_workers: float


class CpuMeter:
    """Counts from its creation. Kernel workers serve the whole machine, so keep it idle."""

    def __init__(self, *process_ids: int) -> None:
        self._process_ids = process_ids
        self._process_start = self._process_seconds()
        self._workers_start = kernel_worker_seconds()

    def _process_seconds(self) -> float:
        return sum(name_and_cpu_seconds(each)[1] for each in self._process_ids)

    def read(self) -> CpuSeconds:
        workers = kernel_worker_seconds().items()
        return CpuSeconds(
            self._process_seconds() - self._process_start,
            sum(seconds - self._workers_start.get(worker, 0) for worker, seconds in workers),
        )


def memory_bytes(process_id: int, field: str) -> int:
    """VmRSS, or its peak VmHWM. Both leave out the page cache."""
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def stolen_seconds() -> float:
    """The time for which a VM's host has kept an average CPU from running."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)
