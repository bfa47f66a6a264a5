//! Sizes a cluster for a need. Each figure comes with its formula, so that it can be checked by hand.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::advice::{Basis, DAY_SECONDS, LOAD_MAX, Resource};
use super::cautions::{Topic, cautions};
use super::model::{Costs, representative};
use super::verdict::partitions;
use super::{Need, Plan, Point};
use crate::bench::MB;
use crate::bench::page::number;

/// Beyond this, the balancer moves partitions off a node.
const FULL_MAX: f64 = 0.75;
/// A consumer that is behind reads at this many times the rate of writing.
const CATCH_UP: f64 = 2.0;
const GIB: f64 = (1 << 30) as f64;

/// How the data is kept and read, and the machines that can be had.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    /// `None` for as many as the measured brokers gave.
    pub replication_factor: Option<u32>,
    pub subscriptions: u32,
    /// The nodes that may be down at once. `None` is one, if there are replicas.
    pub failures: Option<u32>,
    /// With tiered storage, how long records stay on the drives.
    #[serde(with = "humantime_serde")]
    pub local_retention: Option<Duration>,
    pub drive_bytes: u64,
    pub drives_per_node_max: u32,
    pub cores_per_node_max: u32,
    /// In each direction.
    pub network_mb_per_s: f64,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            replication_factor: None,
            subscriptions: 1,
            failures: None,
            local_retention: None,
            drive_bytes: 7_680_000_000_000,
            drives_per_node_max: 8,
            cores_per_node_max: 32,
            network_mb_per_s: 3125.0,
        }
    }
}

/// One step of the reckoning.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub name: &'static str,
    pub value: f64,
    pub unit: &'static str,
    pub basis: Basis,
    pub formula: String,
}

/// The cluster that a need calls for. Cores, memory and wear are known only from a local broker.
#[derive(Clone, Debug, Serialize)]
pub struct ClusterAdvice {
    pub nodes: u64,
    pub drives_per_node: u64,
    pub cores_per_node: Option<u64>,
    pub memory_bytes_per_node: Option<u64>,
    /// In the busier direction, with the failures and a consumer that is catching up.
    pub network_mb_per_s_per_node: f64,
    pub partitions: u64,
    /// Of all replicas, before headroom. `None` without a retention.
    pub disk_bytes: Option<f64>,
    /// In the object store, with a local retention.
    pub remote_bytes: Option<f64>,
    /// What each drive is written in a day, as a share of its size.
    pub drive_writes_per_day: Option<f64>,
    /// The resource that asks for the most nodes.
    pub binds_first: Resource,
    /// The same in sentences, the answer first.
    pub verdict: Vec<String>,
    /// Why that cluster may not meet the need all the same. They end the verdict too.
    pub cautions: Vec<String>,
    pub figures: Vec<Step>,
}

/// A need in numbers, and the steps so far.
struct Reckoning<'a> {
    need: &'a Need,
    point: &'a Point,
    costs: Option<Costs>,
    rate: f64,
    replicas: f64,
    subscriptions: f64,
    failures: f64,
    stored: f64,
    steps: Vec<Step>,
}

/// What the nodes that are up must have together, with headroom.
struct Demand {
    disk_bytes: Option<f64>,
    drives_for_space: f64,
    drives_for_speed: f64,
    cores: Option<f64>,
    /// Of the measured kind, where nothing says what limits them.
    whole_nodes: f64,
    /// Without headroom.
    network_mb_per_s: f64,
}

pub fn advise(plan: &Plan, need: &Need, hottest_key_share: f64) -> Option<ClusterAdvice> {
    let (topology, series) = (&need.topology, plan.first_series());
    let replicas = topology.replication_factor.unwrap_or(series.first()?.replicas.max(1) as u32);
    let point = representative(series, replicas)?;
    let mut reckoning = Reckoning {
        need,
        point,
        costs: Costs::of(point),
        rate: need.planned_mb_per_s(),
        replicas: replicas.into(),
        subscriptions: topology.subscriptions.into(),
        failures: topology.failures.unwrap_or(u32::from(replicas > 1)).into(),
        stored: point
            .stored_per_byte
            .or(point.at_need.as_ref().map(|it| it.stored_per_byte))
            .unwrap_or(1.0),
        steps: Vec::new(),
    };
    let demand = reckoning.demand();
    let one_partition =
        series.first().filter(|it| it.shape.partitions == 1 && it.mb_per_s.median > 0.0);
    let mut advice = reckoning.size(&demand, one_partition);
    advice.verdict = reckoning.sentences(&advice);
    advice.verdict.extend(plan.model_check.as_ref().map(|check| check.sentence()));
    let topic =
        Topic { replicas: reckoning.replicas, failures: reckoning.failures, hottest_key_share };
    advice.cautions = cautions(plan, need, (point, one_partition), &topic, &advice);
    advice.verdict.extend_from_slice(&advice.cautions);
    advice.figures = reckoning.steps;
    Some(advice)
}

fn size(bytes: f64) -> String {
    ByteSize(bytes as u64).display().si().to_string()
}

impl Reckoning<'_> {
    fn measured(&mut self, name: &'static str, value: f64, unit: &'static str) -> f64 {
        let formula = format!("at {}", partitions(self.point.shape.partitions));
        self.steps.push(Step { name, value, unit, basis: Basis::Measured, formula });
        value
    }

    /// Each `{}` in the formula takes one of the `terms`.
    fn reckoned(
        &mut self,
        (name, unit): (&'static str, &'static str),
        value: f64,
        formula: &str,
        terms: &[f64],
    ) -> f64 {
        let formula = terms
            .iter()
            .fold(formula.to_owned(), |text, &term| text.replacen("{}", &number(term), 1));
        self.steps.push(Step { name, value, unit, basis: Basis::Reckoned, formula });
        value
    }

    fn demand(&mut self) -> Demand {
        let Self { rate, replicas, subscriptions, stored, .. } = *self;
        let (need, topology) = (self.need, &self.need.topology);
        self.measured("Bytes stored for each byte of values", stored, "times");
        let kept = [need.retention, topology.local_retention].into_iter().flatten().min();
        let terabytes = kept.map(|kept| {
            let terms = [rate, stored, kept.as_secs_f64(), replicas];
            let formula = "{} MB/s × {} stored × {} s × {} replicas";
            self.reckoned(
                ("Data on the drives", "TB"),
                terms.iter().product::<f64>() / 1e6,
                formula,
                &terms,
            )
        });
        let drive = topology.drive_bytes as f64 / 1e12;
        let drives_for_space = terabytes.map_or(0.0, |data| {
            let formula = "{} TB ÷ ({} TB × {} full)";
            self.reckoned(
                ("Drives for space", "drives"),
                data / drive / FULL_MAX,
                formula,
                &[data, drive, FULL_MAX],
            )
        });
        let uploads = f64::from(topology.local_retention.is_some());
        let sent = (replicas - 1.0 + subscriptions + CATCH_UP - 1.0 + uploads).max(replicas);
        let network_mb_per_s = self.reckoned(
            ("Traffic out of all nodes", "MB/s"),
            rate * stored * sent,
            "{} MB/s × {} stored × ({} followers + {} subscriptions + {} for one that catches up + {} for uploads)",
            &[rate, stored, replicas - 1.0, subscriptions, CATCH_UP - 1.0, uploads],
        );
        let disk_bytes = terabytes.map(|it| it * 1e12);
        let mut demand = Demand {
            disk_bytes,
            drives_for_space,
            drives_for_speed: 0.0,
            cores: None,
            whole_nodes: 0.0,
            network_mb_per_s,
        };
        match self.costs {
            Some(costs) => {
                (demand.drives_for_speed, demand.cores) =
                    (self.drives_for_speed(costs), Some(self.cores(costs)))
            }
            None => demand.whole_nodes = self.whole_nodes(),
        }
        demand
    }

    fn drives_for_speed(&mut self, costs: Costs) -> f64 {
        let Self { rate, replicas, .. } = *self;
        let write = self.measured("Writes that one drive took", costs.write_mb_per_s, "MB/s");
        let read = self.point.with_consumers.as_ref().and_then(|it| it.catch_up_mb_per_s);
        let read =
            read.map_or(write, |it| self.measured("Catch-up reads from it", it.median, "MB/s"));
        self.reckoned(
            ("Drives for speed", "drives"),
            (rate * replicas / write + rate * CATCH_UP / read) / LOAD_MAX,
            "({} MB/s × {} replicas ÷ {} + {} MB/s of catching up ÷ {}) ÷ {} busy",
            &[rate, replicas, write, rate * CATCH_UP, read, LOAD_MAX],
        )
    }

    fn cores(&mut self, costs: Costs) -> f64 {
        let (gigabytes, replicas, readers) =
            (self.rate / 1e3, self.replicas, self.subscriptions + CATCH_UP - 1.0);
        let write = self.measured("CPU for a write", costs.write_cpu_seconds_per_gb, "s/GB");
        let read = match &self.point.with_consumers {
            Some(_) => self.measured("CPU for a read", costs.read_cpu_seconds_per_gb, "s/GB"),
            None => self.reckoned(
                ("CPU for a read", "s/GB"),
                write,
                "as for a write, since no consumer ran",
                &[],
            ),
        };
        self.reckoned(
            ("Cores in all", "cores"),
            gigabytes * costs.cpu_seconds_per_gb(replicas, readers) / LOAD_MAX,
            "{} GB/s × ({} replicas × {} + {} followers and consumers × {}) ÷ {} busy",
            &[gigabytes, replicas, write, replicas - 1.0 + readers, read, LOAD_MAX],
        )
    }

    fn whole_nodes(&mut self) -> f64 {
        let point = self.point;
        let followed = point.with_consumers.as_ref();
        let reached = followed.map_or(point.mb_per_s.median, |it| it.mb_per_s.median);
        let reached = self.measured("What the measured brokers took", reached, "MB/s");
        let (brokers, had) = (point.brokers.max(1) as f64, point.replicas.max(1) as f64);
        let had_read = f64::from(followed.map_or(0, |it| it.subscriptions));
        let (work, work_measured) =
            (2.0 * self.replicas + self.subscriptions, 2.0 * had - 1.0 + had_read);
        let more = (work / work_measured).max(self.replicas / had);
        self.reckoned(
            ("Nodes like those", "nodes"),
            brokers * self.rate / reached * more / LOAD_MAX,
            "{} brokers × {} ÷ {} MB/s × {} times the writes and reads of each byte ÷ {} busy",
            &[brokers, self.rate, reached, more, LOAD_MAX],
        )
    }

    /// The fewest nodes that hold the demand when the failed ones are away.
    fn nodes(&mut self, demand: &Demand) -> (f64, Resource) {
        let (topology, failures, replicas) = (&self.need.topology, self.failures, self.replicas);
        let (drives, cores) =
            (f64::from(topology.drives_per_node_max), f64::from(topology.cores_per_node_max));
        let wants = [
            (Resource::DiskSpace, demand.drives_for_space / drives),
            (Resource::Drive, demand.drives_for_speed / drives),
            (Resource::BrokerCpu, demand.cores.unwrap_or(0.0) / cores),
            (Resource::Broker, demand.whole_nodes),
            (Resource::Network, demand.network_mb_per_s / LOAD_MAX / topology.network_mb_per_s),
        ];
        let (resource, most) =
            wants.into_iter().fold(wants[0], |a, b| if b.1 > a.1 { b } else { a });
        let formula = format!(
            "the largest of {{}} for space and {{}} for speed at {drives} drives each, {{}} at {cores} cores each, \
             {{}} for the throughput of a measured node, and {{}} at {} MB/s of network each",
            number(topology.network_mb_per_s)
        );
        let up = self.reckoned(
            ("Nodes that must be up", "nodes"),
            most.ceil().max(1.0),
            &formula,
            &wants.map(|it| it.1),
        );
        let nodes = (up + failures).max(replicas).max(2.0 * failures + 1.0);
        let formula = "the largest of {} + {} down, {} replicas, and {} for a majority of voters";
        (
            self.reckoned(
                ("Nodes", "nodes"),
                nodes,
                formula,
                &[up, failures, replicas, 2.0 * failures + 1.0],
            ),
            if nodes > up + failures { Resource::Replicas } else { resource },
        )
    }

    fn size(&mut self, demand: &Demand, one_partition: Option<&Point>) -> ClusterAdvice {
        let ((nodes, binds_first), topology) = (self.nodes(demand), &self.need.topology);
        let up = nodes - self.failures;
        let mut each = |name, total: f64| {
            self.reckoned(
                name,
                (total / up).ceil().max(1.0),
                "{} ÷ {} nodes that are up, rounded up",
                &[total, up],
            )
        };
        let drives = each(
            ("Drives for each node", "drives"),
            demand.drives_for_space.max(demand.drives_for_speed),
        );
        let cores = demand.cores.map(|total| each(("Cores for each node", "cores"), total));
        let network = each(("Network for each node", "MB/s"), demand.network_mb_per_s);
        let peak = self
            .point
            .peak_memory_bytes
            .zip(self.costs)
            .map(|(peak, it)| peak.max / it.cores as f64);
        let memory = peak.zip(cores).map(|(peak, cores)| {
            let peak = self.measured("Peak memory for each core", peak / GIB, "GiB");
            let least = (2.0 * peak * cores + 2.0).log2().ceil().exp2();
            let formula = "2 × {} GiB × {} cores + 2 for the system, up to a power of two";
            self.reckoned(("Memory for each node", "GiB"), least, formula, &[peak, cores]) * GIB
        });
        let amplification = self.point.write_amplification.filter(|_| self.costs.is_some());
        let wear = amplification.map(|it| {
            let times = self.measured("Bytes written for each byte stored", it.median, "times");
            let daily = self.rate * self.stored * self.replicas * DAY_SECONDS / 1e6;
            let (all, drive) = (nodes * drives, topology.drive_bytes as f64 / 1e12);
            let formula = "{} TB a day × {} ÷ ({} drives × {} TB)";
            self.reckoned(
                ("Wear", "drive writes a day"),
                daily * times / (all * drive),
                formula,
                &[daily, times, all, drive],
            )
        });
        let remote_bytes =
            self.need.retention.filter(|_| topology.local_retention.is_some()).map(|kept| {
                let terms = [self.rate, self.stored, kept.as_secs_f64()];
                let terabytes = terms.iter().product::<f64>() / 1e6;
                self.reckoned(
                    ("Data in the object store", "TB"),
                    terabytes,
                    "{} MB/s × {} stored × {} s",
                    &terms,
                ) * 1e12
            });
        ClusterAdvice {
            nodes: nodes as u64,
            drives_per_node: drives as u64,
            cores_per_node: cores.map(|it| it as u64),
            memory_bytes_per_node: memory.map(|it| it as u64),
            network_mb_per_s_per_node: network,
            partitions: self.partitions(nodes, cores.unwrap_or(1.0).max(drives), one_partition)
                as u64,
            disk_bytes: demand.disk_bytes,
            remote_bytes,
            drive_writes_per_day: wear,
            binds_first,
            verdict: Vec::new(),
            cautions: Vec::new(),
            figures: Vec::new(),
        }
    }

    fn partitions(&mut self, nodes: f64, each: f64, one_partition: Option<&Point>) -> f64 {
        let limits = [one_partition.map(|it| it.mb_per_s.median), self.need.consumer_mb_per_s];
        let by_rate = limits
            .into_iter()
            .flatten()
            .map(|most| self.rate / most / LOAD_MAX)
            .fold(1.0, f64::max);
        let consumers = f64::from(self.need.consumers.unwrap_or(1));
        let count = ((nodes * each).max(by_rate).max(consumers) / nodes).ceil() * nodes;
        let formula = "the largest of {} for every core and drive, {} for the rate and {} for the consumers, \
                       up to a multiple of the nodes";
        self.reckoned(
            ("Partitions", "partitions"),
            count,
            formula,
            &[nodes * each, by_rate, consumers],
        )
    }

    fn sentences(&self, it: &ClusterAdvice) -> Vec<String> {
        let counted =
            |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let drive = number(self.need.topology.drive_bytes as f64 / 1e12);
        let drives = format!("{} of {drive} TB", counted(it.drives_per_node, "drive"));
        let machine = match it.cores_per_node.zip(it.memory_bytes_per_node) {
            Some((cores, memory)) => {
                format!(", each with {}, {} GiB and {drives}", counted(cores, "core"), memory >> 30)
            }
            None => format!(" like those measured, each with {drives}"),
        };
        let mut lines = vec![
            format!(
                "Use {}{machine}, and {}.",
                counted(it.nodes, "node"),
                counted(it.partitions, "partition")
            ),
            format!(
                "That carries {} MB/s in {}, read by {}, with {} down and a consumer catching up.",
                number(self.rate),
                counted(self.replicas as u64, "replica"),
                counted(self.subscriptions as u64, "subscription"),
                counted(self.failures as u64, "node")
            ),
            format!("What runs out first is {}.", it.binds_first.name()),
            format!(
                "Each node needs {} Gbit/s of network, with headroom.",
                number((it.network_mb_per_s_per_node / LOAD_MAX * 8.0 * MB / 1e8).ceil() / 10.0)
            ),
        ];
        lines.push(match it.disk_bytes {
            Some(bytes) => format!(
                "The replicas take {} in all, and fill no drive past {}%.",
                size(bytes),
                FULL_MAX * 100.0
            ),
            None => "Add --retention to size the drives by what they must hold.".to_owned(),
        });
        lines.extend(
            it.remote_bytes.map(|bytes| format!("The object store holds {}.", size(bytes))),
        );
        lines.extend(
            it.drive_writes_per_day.map(|wear| {
                format!("Each drive is written {} times its size a day.", number(wear))
            }),
        );
        lines
    }
}
