//! A one-node cluster for tests, which applies whatever its controller decides.

use std::cell::Cell;
use std::path::Path;

use super::controller::{self, Context};
use super::{Image, Record};
use crate::config::Config;
use crate::protocol::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::{ErrorCode, Uuid};

pub const NODE: i32 = 1;

pub struct Cluster {
    pub image: Image,
    pub config: Config,
    pub cores: usize,
    pub directories: Vec<Uuid>,
    /// Every record so far.
    pub log: Vec<Record>,
    ids: Cell<u64>,
}

pub fn topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(name, value): &(&str, &str)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    CreatableTopic {
        name: name.into(),
        num_partitions: partitions,
        replication_factor: -1,
        assignments: Vec::new(),
        configs: settings.iter().map(config).collect(),
    }
}

impl Cluster {
    /// A cluster with two cores and one drive.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let mut config = Config::default();
        settings.iter().for_each(|(key, value)| config.set(key, value).unwrap());
        let image = Image::new(config.settings().topic_defaults.clone());
        let directories = vec![Uuid([1; 16])];
        Self { image, config, cores: 2, directories, log: Vec::new(), ids: Cell::new(0) }
    }

    pub fn ask<T>(&self, question: impl FnOnce(&Image, &Context<'_>) -> T) -> T {
        let new_id = || {
            let mut rng = fastrand::Rng::with_seed(self.ids.replace(self.ids.get() + 1));
            Uuid::from_random(rng.u64(..), rng.u64(..))
        };
        let context = Context {
            node_id: NODE,
            cores: self.cores,
            directories: &self.directories,
            settings: self.config.settings(),
            new_id: &new_id,
        };
        question(&self.image, &context)
    }

    /// Applies a decision's records by way of their stored form, and returns its reply.
    pub fn run<T>(&mut self, decide: impl FnOnce(&Image, &Context<'_>) -> (Vec<Record>, T)) -> T {
        let (records, reply) = self.ask(decide);
        for record in records {
            self.image.apply(&Record::from_bytes(&record.to_bytes()).unwrap()).unwrap();
            self.log.push(record);
        }
        reply
    }

    pub fn start(&mut self) {
        self.run(|image, context| {
            let directories = context.directories.iter().map(|&id| (id, Path::new("/data")));
            (vec![controller::start_broker(image, context, directories)], ())
        });
    }

    pub fn create(&mut self, topic: CreatableTopic) -> ErrorCode {
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        self.run(|image, context| controller::create_topics(image, context, &request)).topics[0]
            .error_code
    }

    pub fn delete(&mut self, name: &str) -> ErrorCode {
        let request = DeleteTopicsRequest { topic_names: vec![name.into()], ..Default::default() };
        self.run(|image, context| controller::delete_topics(image, context, &request, 5)).responses
            [0]
        .error_code
    }

    pub fn id(&self, name: &str) -> Uuid {
        self.image.topic(name).unwrap().id
    }
}
