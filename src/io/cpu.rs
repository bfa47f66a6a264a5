//! Which CPUs the process may use, in which order to take them, and pinning.

use std::fs;
use std::io;
use std::time::Duration;

/// A logical CPU and its place in the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub id: usize,
    pub numa_node: usize,
    /// The package and the physical core within it.
    pub core: (usize, usize),
}

impl Cpu {
    pub fn describe(id: usize) -> Self {
        let directory = format!("/sys/devices/system/cpu/cpu{id}");
        let number = |name: &str| -> Option<usize> {
            fs::read_to_string(format!("{directory}/topology/{name}")).ok()?.trim().parse().ok()
        };
        let mut entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let numa_node = entries
            .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        let core = (number("physical_package_id").unwrap_or(0), number("core_id").unwrap_or(id));
        Self { id, numa_node: numa_node.unwrap_or(0), core }
    }
}

/// The CPUs of the affinity mask, one of each physical core before any SMT sibling.
pub fn allowed() -> Vec<Cpu> {
    let ids = core_affinity::get_core_ids().unwrap_or_default();
    physical_first(ids.into_iter().map(|core| Cpu::describe(core.id)).collect())
}

/// How many CPUs can be kept busy, given the affinity mask and the cgroup's quota.
pub fn usable_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn physical_first(cpus: Vec<Cpu>) -> Vec<Cpu> {
    let mut ordered = cpus.clone();
    ordered.sort_by_cached_key(|cpu| {
        let siblings_before = cpus.iter().filter(|o| o.core == cpu.core && o.id < cpu.id).count();
        (siblings_before, cpu.numa_node, cpu.id)
    });
    ordered
}

/// Pins this thread to `cpu`, and takes its new memory from that CPU's NUMA node.
pub fn pin(cpu: usize) -> io::Result<()> {
    if set_of(cpu).is_none() || !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        return Err(io::Error::other(format!("CPU {cpu} is not available to this process")));
    }
    const MPOL_LOCAL: libc::c_long = 4;
    // Local is the kernel's default, so this only undoes an inherited policy and may be refused.
    // SAFETY: this policy takes no node mask, so no memory is read.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, MPOL_LOCAL, 0, 0) };
    Ok(())
}

/// Lets a thread that a core has started run on any CPU of the process, and lose to the cores there.
/// If the kernel refuses either, the thread only stays as it is.
pub fn give_way() {
    // SAFETY: all zeros is an empty set, and both calls are given its true size. The last call takes
    // no pointer.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(libc::getpid(), size_of_val(&set), &mut set) == 0 {
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
        libc::setpriority(libc::PRIO_PROCESS, libc::gettid() as _, 10);
    }
}

/// The CPU time that this thread has used.
pub fn thread_time() -> Duration {
    time_on(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time that the process has used, the kernel's io_uring workers included.
pub fn process_time() -> Duration {
    time_on(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn time_on(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one live `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(super) fn set_of(cpu: usize) -> Option<libc::cpu_set_t> {
    // SAFETY: all zeros is the empty set, and the index is within it.
    (cpu < libc::CPU_SETSIZE as usize).then(|| unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        set
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_come_after_every_physical_core() {
        let cpus = (0..8).map(|id| Cpu { id, numa_node: id / 4, core: (id / 4, id % 4 / 2) });
        let ids: Vec<_> = physical_first(cpus.collect()).iter().map(|cpu| cpu.id).collect();
        assert_eq!(ids, [0, 2, 4, 6, 1, 3, 5, 7]);
    }
}
