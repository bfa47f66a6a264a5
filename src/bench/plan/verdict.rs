//! Puts advice into sentences.

use bytesize::ByteSize;
use clap::ValueEnum;

use super::advice::{Advice, Basis, Candidate, Figure, LOAD_MAX, Resource};
use super::{Need, Plan};
use crate::bench::page::number;
use crate::bench::{Keys, MB};

fn marked(text: String, figure: Figure) -> String {
    format!("{text} ({})", figure.basis.name())
}

impl Basis {
    pub fn name(self) -> &'static str {
        ["measured", "extrapolated", "reckoned"][self as usize]
    }
}

fn rate(figure: Figure) -> String {
    marked(format!("{} MB/s", number(figure.value)), figure)
}

fn size(figure: Figure) -> String {
    marked(ByteSize(figure.value as u64).display().si().to_string(), figure)
}

pub(super) fn partitions(count: u32) -> String {
    format!("{count} partition{}", if count == 1 { "" } else { "s" })
}

impl Resource {
    pub fn name(self) -> &'static str {
        match self {
            Self::BrokerCpu => "the broker's CPU",
            Self::Drive => "the drive's speed",
            Self::Broker => "the broker's throughput",
            Self::Generator => "what this test could generate (the broker can do more)",
            Self::Latency => "latency",
            Self::Consumers => "the busiest consumer",
            Self::DiskSpace => "disk space",
            Self::Network => "the network",
            Self::Replicas => "the number of replicas",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::BrokerCpu => "add cores, or send larger batches",
            Self::Drive => "add drives or use faster ones, or compress",
            Self::Replicas => "use smaller nodes",
            Self::Broker => "give the broker more cores or drives",
            Self::Generator => "give the generator more CPUs and plan again",
            Self::Latency => "allow a higher p99, or use drives that sync faster",
            Self::Consumers => "add consumers, make them faster, or sweep more partitions",
            Self::DiskSpace => "add drives, shorten retention, or compress",
            Self::Network => "use a faster network, or compress",
        }
    }
}

pub fn sentences(plan: &Plan, need: &Need, advice: &Advice) -> Vec<String> {
    let (it, planned) = (&advice.details, number(need.planned_mb_per_s()));
    let count = partitions(it.partitions);
    let mut lines = vec![match (advice.range, it.fails_on) {
        (Some((least, most)), _) if least == most => {
            format!("Use {count} for {planned} MB/s. No count next to it works.")
        }
        (Some((least, most)), _) => {
            format!("Use {count} for {planned} MB/s. Any count from {least} to {most} works.")
        }
        (None, limit) => {
            let limit = limit.unwrap_or(Resource::Broker);
            format!(
                "No count in the sweep meets the need of {planned} MB/s. The limit is {}: {}.",
                limit.name(),
                limit.remedy()
            )
        }
    }];
    let p99 = marked(format!("{} ms", number(it.ack_p99_ms.value)), it.ack_p99_ms);
    lines.push(format!(
        "With {count} the broker takes up to {}, of which the plan uses {:.0}% at most. At {planned} MB/s, p99 is {p99} and batches hold {}.",
        rate(it.capacity_mb_per_s),
        LOAD_MAX * 100.0,
        size(it.batch_bytes),
    ));
    let core =
        it.hottest_core_mb_per_s.map(|core| format!(", and the hottest core {}", rate(core)));
    lines.push(format!(
        "The hottest partition gets {}{}.",
        rate(it.hottest_partition_mb_per_s),
        core.unwrap_or_default()
    ));
    lines.extend(hot_key(plan, need, advice.hottest_key_share));
    lines.extend(consumers(need, it));
    lines.extend(disk(plan, it));
    let first = it.headroom[0];
    lines.push(format!(
        "What runs out first is {}, at {} times today's rate.",
        first.resource.name(),
        number(first.times_today)
    ));
    if !plan.complete {
        lines.push("The sweep was cut short, so larger counts were not tried.".to_owned());
    }
    lines
}

fn hot_key(plan: &Plan, need: &Need, share: f64) -> Option<String> {
    let (useful, load) = ((1.0 / share).ceil(), share * need.planned_mb_per_s());
    let swamps = need.consumer_mb_per_s.is_some_and(|each| load > each * LOAD_MAX);
    let most = plan.points.iter().map(|point| point.shape.partitions).max()?;
    let consequence = match swamps {
        true => "That is too much for one consumer, and no number of partitions can split it: change the key.".to_owned(),
        false if share >= 0.02 && useful < f64::from(most) => {
            format!("It always goes to one partition, so more than about {useful} do little for the hottest.")
        }
        false => return None,
    };
    Some(format!(
        "One hot key carries {}% of the traffic, {} MB/s. {consequence}",
        number(share * 100.0),
        number(load)
    ))
}

fn consumers(need: &Need, it: &Candidate) -> Option<String> {
    let busiest = rate(it.busiest_consumer_mb_per_s);
    match (need.consumers, need.consumer_mb_per_s) {
        (Some(count), _) => Some(format!(
            "Of {count} consumers, {} are idle, and the busiest gets {busiest}.",
            it.idle_consumers
        )),
        (None, Some(_)) => {
            Some(format!("With a consumer for each partition, the busiest gets {busiest}."))
        }
        (None, None) => None,
    }
}

fn disk(plan: &Plan, it: &Candidate) -> Vec<String> {
    let space = it.disk_bytes.map(|bytes| match plan.disk_free_bytes {
        Some(free) if bytes.value > free as f64 => {
            let free = ByteSize(free).display().si();
            format!(
                "One copy of what is retained takes {}, and only {free} is free: {}.",
                size(bytes),
                Resource::DiskSpace.remedy()
            )
        }
        _ => format!("One copy of what is retained takes {}.", size(bytes)),
    });
    space
        .into_iter()
        .chain(it.daily_write_bytes.map(|bytes| format!("The drives write {} a day.", size(bytes))))
        .collect()
}

pub fn check_command(plan: &Plan, need: &Need, partitions: u32, broker_flags: &str) -> String {
    fn name(value: impl ValueEnum) -> String {
        value.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
    }
    let load = &plan.workload;
    let rate = need.planned_mb_per_s() * MB / load.record_bytes as f64;
    let mut flags = vec![
        format!("--partitions {partitions} --rate {rate:.0} --producers {}", load.producers),
        format!("--record-size {} --batch-size {}", load.record_bytes, load.batch_bytes),
        format!(
            "--linger {}us --acks {} --keys {}",
            load.linger.as_micros(),
            name(load.acks),
            name(load.keys)
        ),
    ];
    flags.extend((load.keys != Keys::None).then(|| format!("--key-count {}", load.key_count)));
    flags.extend(
        (load.keys == Keys::Zipf).then(|| format!("--zipf-exponent {}", load.zipf_exponent)),
    );
    flags.push(format!(
        "--compression {} --compressibility {}",
        name(load.compression),
        load.compressibility
    ));
    let replicas = plan.points.first().map(|point| point.replicas).filter(|&it| it > 0);
    flags.extend(
        load.replication_factor
            .and(replicas)
            .map(|factor| format!("--replication-factor {factor}")),
    );
    flags.push(format!("--warmup {}ms --duration 30s", load.warmup.as_millis()));
    format!("corelog bench {} {broker_flags}", flags.join(" ")).trim_end().to_owned()
}
