//! Sizes, times and CPU lists as people write them, in settings and on the command line.

use std::collections::BTreeSet;
use std::time::Duration;

use bytesize::ByteSize;

/// The most CPUs that Linux can be built for.
pub const CPUS_MAX: usize = 8192;

/// Parses a count of bytes: `4096`, `64KiB`, `1.5 GiB`. `KB` and `K` are powers of 1,000.
pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<ByteSize>() {
        // The parser saturates.
        Ok(size) if size.as_u64() < u64::MAX => Ok(size.as_u64()),
        Ok(_) => Err("that size is too large".to_owned()),
        Err(_) => Err("expected a size, such as 4096, 64KiB, 100MB or 1.5GiB".to_owned()),
    }
}

/// Parses a time with its unit: `250ms`, `30s`, `5min`, `1h 30min`, `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.contains('M') {
        return Err("M could mean minutes or months: write ms, min or d".to_owned());
    }
    humantime::parse_duration(text.trim())
        .map_err(|_| "expected a time, such as 250ms, 30s, 5min, 12h or 7d".to_owned())
}

/// Parses a list in the form that `taskset -c` takes, such as `0-3,8`, keeping its order.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>, String> {
    let number = |text: &str| {
        let cpu = text.trim().parse().ok().filter(|&cpu| cpu < CPUS_MAX);
        cpu.ok_or_else(|| format!("expected CPU numbers below {CPUS_MAX}, such as 0-3,8"))
    };
    let mut cpus = Vec::new();
    let mut seen = BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (number(first)?, number(last)?);
        if first > last {
            return Err(format!("the range {first}-{last} runs backwards"));
        }
        for cpu in first..=last {
            if !seen.insert(cpu) {
                return Err(format!("CPU {cpu} is listed twice"));
            }
            cpus.push(cpu);
        }
    }
    Ok(cpus)
}
