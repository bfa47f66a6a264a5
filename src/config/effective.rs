//! The settings in force on one node: its own, under those that its cluster has stored.

use super::kind::{Description, Source};
use super::{Overrides, Settings, Values};

/// What the cluster has stored for one node. Each layer outweighs those before it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layers {
    /// What the nodes' files have agreed on, once they have. It stands for every shared setting.
    pub agreed: Option<Values>,
    /// What has been set live for all nodes.
    pub cluster: Values,
    /// What has been set live for this node.
    pub node: Values,
    /// How many brokers the cluster has, running or not.
    pub brokers: usize,
}

/// The outcome, and where each value of it came from.
#[derive(Debug)]
pub struct Effective {
    layers: Layers,
    /// The settings as of each layer, before the broker has made its own choices.
    steps: [Settings; 3],
    settings: Settings,
    topic_defaults: Vec<Description>,
}

impl Effective {
    pub fn new(own: &Settings, layers: Layers) -> Self {
        let mut settings = own.clone();
        layers.agreed.iter().for_each(|agreed| agreed.replace_shared(&mut settings));
        let steps = [&Values::default(), &layers.cluster, &layers.node].map(|values| {
            values.apply_to(&mut settings);
            settings.clone()
        });
        if settings.plain(MIN_ISR).is_none() {
            let min_isr = min_isr(layers.brokers).to_string();
            settings.topic_defaults.set(MIN_ISR, &min_isr).expect("it is a valid count");
        }
        let mut effective = Self { layers, steps, settings, topic_defaults: Vec::new() };
        effective.topic_defaults = effective.trace(|it| it.topic_defaults.describe_for_topics());
        effective
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    /// The shared settings that `own` does not get its way on, each with its value there and the one
    /// in force. A live change to what it leaves at the default is no disagreement.
    pub fn outweighed(&self, own: &Settings) -> Vec<(&'static str, [String; 2])> {
        let (own, taken) = (Values::shared(own), Values::shared(&self.steps[2]));
        let is_live = |name| self.layers.cluster.contains(name) || self.layers.node.contains(name);
        let names =
            own.differences(&taken).into_iter().filter(|it| own.contains(it) || !is_live(it));
        let shown =
            |name| [&own, &taken].map(|it| it.or_default(name).unwrap_or_else(|| "auto".into()));
        names.map(|name| (name, shown(name))).collect()
    }

    /// Every setting of the broker.
    pub fn describe(&self) -> Vec<Description> {
        self.trace(Settings::describe)
    }

    /// What has been set live for all nodes.
    pub fn describe_cluster(&self) -> Vec<Description> {
        let all = self.steps[1].describe().into_iter();
        let live = all.filter(|it| self.layers.cluster.contains(it.name)).map(|mut it| {
            it.synonyms.clear();
            it.outweigh(it.name, it.value.clone(), Source::Cluster);
            it
        });
        live.collect()
    }

    /// Every setting of a topic that has these overrides.
    pub fn describe_topic(&self, overrides: &Overrides) -> Vec<Description> {
        overrides.describe(self.topic_defaults.clone())
    }

    /// Describes the first step, and lays over that what each later one has set.
    fn trace(&self, describe: impl Fn(&Settings) -> Vec<Description>) -> Vec<Description> {
        let mut described = describe(&self.steps[0]);
        let live = [(&self.layers.cluster, Source::Cluster), (&self.layers.node, Source::Node)];
        for ((values, source), step) in live.into_iter().zip(&self.steps[1..]) {
            let later = if values.is_empty() { Vec::new() } else { describe(step) };
            for (description, later) in described.iter_mut().zip(later) {
                if Settings::main_name(later.name).is_some_and(|name| values.contains(name)) {
                    description.outweigh(later.synonyms[0].0, later.value, source);
                }
            }
        }
        for description in &mut described {
            let chosen = match description.name {
                MIN_ISR => min_isr(self.layers.brokers),
                "default.replication.factor" => replication_factor(self.layers.brokers),
                _ => continue,
            };
            let values = description.synonyms.iter_mut().map(|synonym| &mut synonym.1);
            for value in values.chain([&mut description.value]) {
                value.get_or_insert_with(|| chosen.to_string());
            }
        }
        described
    }
}

const MIN_ISR: &str = "min.insync.replicas";

/// What `default.replication.factor=auto` gives where so many brokers can take a replica.
pub fn replication_factor(brokers: usize) -> usize {
    brokers.clamp(1, 3)
}

/// With fewer than three brokers, two copies would mean no writes while any broker is away.
fn min_isr(brokers: usize) -> usize {
    if brokers >= 3 { 2 } else { 1 }
}
