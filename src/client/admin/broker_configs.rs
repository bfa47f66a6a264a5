//! Admin calls for the settings of brokers, cordons among them.

use crate::client::{ClientError, Cluster, Result, check};
use crate::protocol::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
};
use crate::protocol::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use crate::protocol::{ApiKey, Str};

const BROKER_RESOURCE: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const SUBTRACT: i8 = 3;
const CORDONED: &str = "cordoned.log.dirs";
const EVERY_DIRECTORY: &str = "*";

/// Where on a node no new replicas are put.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cordon {
    Node,
    Directories(Vec<String>),
}

/// Reads and changes brokers' settings while they run.
pub struct BrokerConfigAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> BrokerConfigAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// The cordon of a running node.
    pub fn cordon(&mut self, node: i32) -> Result<Cordon> {
        let settings = self.describe_broker(node, Some(vec![CORDONED.into()]))?;
        Ok(match &*settings.into_iter().find_map(|it| it.value).unwrap_or_default() {
            EVERY_DIRECTORY => Cordon::Node,
            list => Cordon::Directories(
                list.split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect(),
            ),
        })
    }

    /// Every setting that is in force on a running node.
    pub fn describe(&mut self, node: i32) -> Result<Vec<DescribeConfigsResourceResult>> {
        self.describe_broker(node, None)
    }

    fn describe_broker(
        &mut self,
        node: i32,
        configuration_keys: Option<Vec<Str>>,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let resources = vec![DescribeConfigsResource {
            resource_type: BROKER_RESOURCE,
            resource_name: node.to_string().into(),
            configuration_keys,
        }];
        let mut reply =
            self.cluster.call(node, &DescribeConfigsRequest { resources, ..Default::default() })?;
        let result = reply.results.pop().ok_or(ClientError::Incomplete(ApiKey::DescribeConfigs))?;
        check(result.error_code, result.error_message.as_deref()).map(|()| result.configs)
    }

    /// For one node or for all, sets each setting that has a value and resets each that has none.
    pub fn alter(&mut self, node: Option<i32>, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let configs = changes.iter().map(|&(name, value)| AlterableConfig {
            name: name.into(),
            config_operation: if value.is_some() { SET } else { DELETE },
            value: value.map(Into::into),
        });
        self.edit_brokers(node, configs.collect())
    }

    pub fn set_cordon(&mut self, node: i32, cordon: &Cordon) -> Result<()> {
        match cordon {
            Cordon::Node => self.edit_cordon(node, SET, EVERY_DIRECTORY),
            Cordon::Directories(paths) => self.edit_cordon(node, SET, &paths.join(",")),
        }
    }

    /// Lifts the cordon of a whole node, and leaves those of single directories.
    pub fn uncordon_node(&mut self, node: i32) -> Result<()> {
        self.edit_cordon(node, SUBTRACT, EVERY_DIRECTORY)
    }

    fn edit_cordon(&mut self, node: i32, config_operation: i8, directories: &str) -> Result<()> {
        let value = Some(directories.into());
        let configs = vec![AlterableConfig { name: CORDONED.into(), config_operation, value }];
        self.edit_brokers(Some(node), configs)
    }

    fn edit_brokers(&mut self, node: Option<i32>, configs: Vec<AlterableConfig>) -> Result<()> {
        let resources = vec![AlterConfigsResource {
            resource_type: BROKER_RESOURCE,
            resource_name: node.map(|node| node.to_string()).unwrap_or_default().into(),
            configs,
        }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        self.cluster.retry(|cluster| {
            let result = cluster.call_controller(&request)?.responses.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::IncrementalAlterConfigs))?;
            check(result.error_code, result.error_message.as_deref())
        })
    }
}
