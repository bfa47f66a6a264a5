//! A cluster for tests, of one node at first, which applies whatever its controller decides.

use std::cell::Cell;

use super::controller::{self, Context, Standing};
use super::{Image, Record};
use crate::config::Config;
use crate::protocol::balance::Plan;
use crate::protocol::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::peer::{JoinRequest, OpenDirectory, RegisterRequest};
use crate::protocol::{ErrorCode, Uuid};

pub const NODE: i32 = 1;

/// An image and the controller's context, for tests that need no broker.
pub struct Cluster {
    pub image: Image,
    pub config: Config,
    pub cores: usize,
    pub directories: Vec<Uuid>,
    pub standing: Standing,
    pub plan: Plan,
    /// The records since the first broker started.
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
    /// A started broker with two cores and one drive.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::empty(settings);
        cluster.start();
        cluster.log.clear();
        cluster
    }

    pub fn empty(settings: &[(&str, &str)]) -> Self {
        let mut config = Config::default();
        settings.iter().for_each(|(key, value)| config.set(key, value).unwrap());
        let image = Image::new(config.settings().clone().into());
        let directories = vec![Uuid([1; 16])];
        Self {
            image,
            config,
            cores: 2,
            directories,
            standing: Standing::default(),
            plan: Plan::default(),
            log: Vec::new(),
            ids: Cell::new(0),
        }
    }

    pub fn ask<T>(&self, question: impl FnOnce(&Image, &Context<'_>) -> T) -> T {
        let new_id = || {
            let mut rng = fastrand::Rng::with_seed(self.ids.replace(self.ids.get() + 1));
            Uuid::from_random(rng.u64(..), rng.u64(..))
        };
        let context = Context {
            node_id: NODE,
            failed_directories: &[],
            quorum: &self.standing,
            plan: &self.plan,
            settings: self.image.effective_settings().settings(),
            new_id: &new_id,
            new_key: &|| [7; 32],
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

    /// Starts the first node, as after a crash.
    pub fn start(&mut self) {
        self.register(self.registration(NODE, &self.directories));
    }

    pub fn registration(&self, node_id: i32, directories: &[Uuid]) -> RegisterRequest {
        let directories =
            directories.iter().map(|&id| OpenDirectory { id, path: "/data".into() }).collect();
        let (member_id, incarnation, cores) =
            (node_id as u64, self.image.version() + 1, self.cores as u32);
        RegisterRequest {
            settings: Some(super::own_settings(self.config.settings(), true)),
            member_id,
            node_id,
            incarnation,
            stopped_epoch: -1,
            cores,
            directories,
            ..Default::default()
        }
    }

    pub fn register(&mut self, request: RegisterRequest) {
        let RegisterRequest { member_id, node_id, .. } = request;
        let join = JoinRequest {
            member_id,
            node_id,
            address: format!("node{node_id}:9093").into(),
            wants_vote: true,
        };
        assert!(
            self.run(|image, context| controller::join(image, context, &join)).error_code.is_ok()
        );
        assert!(
            self.run(|image, context| controller::register(image, context, &request))
                .error_code
                .is_ok()
        );
    }

    pub fn create(&mut self, topic: CreatableTopic) -> ErrorCode {
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        self.run(|image, context| controller::create_topics(image, context, &request)).topics[0]
            .error_code
    }

    pub fn create_internal_topics(&mut self) {
        let request = crate::protocol::peer::AutoCreateRequest {
            names: vec![super::OFFSETS_TOPIC.into(), super::TRANSACTIONS_TOPIC.into()],
            internal: true,
        };
        assert_eq!(
            self.run(|image, context| controller::auto_create_topics(image, context, &request))
                .topics,
            []
        );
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
