//! The kernel, io_uring and the process's limits.

use super::Finding;
use crate::io::{cpu, system};

const KERNEL_MIN: (u32, u32) = (5, 15);
const DESCRIPTORS_ADVISED: u64 = 16 << 10;
/// The broker takes a quarter of the memory, and works best with 128 MiB a core or more.
const MEMORY_PER_CPU_ADVISED_BYTES: u64 = 512 << 20;

pub fn examine() -> Vec<Finding> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (descriptors, cpus, memory) =
        (system::descriptor_limit(), cpu::usable_count(), system::memory_bytes());
    vec![
        kernel(release.trim()),
        rings(),
        Finding::new("open_files", format!("up to {descriptors}")).warn_if(
            descriptors < DESCRIPTORS_ADVISED,
            "connections and open segments share this limit; raise the hard limit to 16384 or \
             more with `ulimit -n` or LimitNOFILE",
        ),
        Finding::new("memory", format!("{} MiB for {cpus} CPUs", memory >> 20)).warn_if(
            memory < MEMORY_PER_CPU_ADVISED_BYTES * cpus as u64,
            "each core's caches will be small; lower --cores, or raise the memory setting",
        ),
    ]
}

fn kernel(release: &str) -> Finding {
    let mut numbers = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    match numbers.next().zip(numbers.next()) {
        None => Finding::unknown("kernel", "/proc does not give its version"),
        // Vendors bring io_uring to old kernels, so the probe has the last word.
        Some(version) => Finding::new("kernel", format!("Linux {release}"))
            .warn_if(version < KERNEL_MIN, "upgrade to Linux 5.15 or later"),
    }
}

fn rings() -> Finding {
    let Err(error) = system::check_io_uring() else {
        return Finding::new("io_uring", "available, with enough locked memory");
    };
    let message = error.to_string();
    let (detail, remedy) = message.split_once("; ").unwrap_or((&message, "enable io_uring"));
    Finding::problem("io_uring", detail, remedy)
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn kernel_versions_are_compared_as_numbers() {
        let releases = ["5.4.0-150-generic", "5.15.0", "6.1-rc2", "10.0.1", ""];
        let expected = [Status::Warning, Status::Ok, Status::Ok, Status::Ok, Status::Unknown];
        assert_eq!(releases.map(|release| kernel(release).status), expected);
    }
}
