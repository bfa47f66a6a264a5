//! Changes to the metadata. The first core decides them one at a time, makes them durable, and
//! has every core apply them before the next is decided.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use futures_util::future::join_all;

use super::Shard;
use crate::io::sync::Budget;
use crate::metadata::controller::{self, Context};
use crate::metadata::{Image, Record};
use crate::protocol::{ApiError, ErrorCode};
use crate::storage::LogId;
use crate::storage::metadata_log::MetadataLog;

pub(super) struct Controller {
    turn: Rc<Budget>,
    /// Taken by whoever has the turn.
    log: Cell<Option<MetadataLog>>,
}

impl Controller {
    pub fn new(log: MetadataLog) -> Self {
        Self { turn: Budget::new(1), log: Cell::new(Some(log)) }
    }
}

/// The ids that this core may hand out.
#[derive(Default)]
pub(super) struct ProducerIds(RefCell<Range<i64>>);

impl Shard {
    /// Runs a function of the controller's with what it needs to know.
    pub fn with_context<T>(&self, decide: impl FnOnce(&Image, &Context<'_>) -> T) -> T {
        let drives = self.node.storage().drives.iter();
        let directories: Vec<_> =
            drives.filter(|drive| !drive.has_failed()).map(|drive| drive.id).collect();
        let context = Context {
            node_id: self.settings().node_id,
            cores: self.node.cores(),
            directories: &directories,
            settings: self.settings(),
            new_id: &|| self.new_id(),
        };
        decide(&self.image(), &context)
    }

    /// Gives what `decide` answers, and whether its records are durable and applied on every
    /// core. The change goes through even if the caller stops waiting.
    pub async fn change_metadata<T: Send + 'static>(
        self: &Rc<Self>,
        decide: impl FnOnce(&Image, &Context<'_>) -> (Vec<Record>, T) + Send + 'static,
    ) -> (T, Result<(), ApiError>) {
        let change = |shard: &Rc<Shard>| {
            let first = shard.clone();
            shard.detach(async move { first.decide(decide).await })
        };
        self.call(0, change).await
    }

    async fn decide<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&Image, &Context<'_>) -> (Vec<Record>, T),
    ) -> (T, Result<(), ApiError>) {
        let controller = self.controller.get().expect("the first core has the controller");
        let _turn = controller.turn.reserve(1).await;
        let (records, answer) = self.with_context(decide);
        (answer, if records.is_empty() { Ok(()) } else { self.publish(controller, &records).await })
    }

    async fn publish(
        self: &Rc<Self>,
        controller: &Controller,
        records: &[Record],
    ) -> Result<(), ApiError> {
        let stopping = || ApiError::new(ErrorCode::NOT_CONTROLLER, "The broker is stopping.");
        let mut log = controller.log.take().ok_or_else(stopping)?;
        let appended = log.append(records).await;
        controller.log.set(Some(log));
        let image = appended.map_err(|error| {
            tracing::error!("{error}");
            ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, error.to_string())
        })?;
        self.call_all(move |shard| shard.apply_image(image)).await;
        Ok(())
    }

    /// Waits for the change in progress, and refuses any more.
    pub(super) async fn close_controller(&self) {
        if let Some(controller) = self.controller.get() {
            let _turn = controller.turn.reserve(1).await;
            controller.log.take();
        }
    }

    /// Serves the image from now on. The future resolves when deleted topics' names are free.
    fn apply_image(self: &Rc<Self>, image: Image) -> impl Future<Output = ()> + use<> {
        let (image, stores) = (Rc::new(image), self.stores());
        let old = self.image.replace(image.clone());
        let changes = image.changes_since(&old);
        self.update_groups(!changes.deleted.is_empty());
        let logs_of = |store: &Rc<crate::storage::Store>, topic| {
            let count = old.topic_by_id(topic).map_or(0, |topic| topic.partitions.len());
            (0..count as i32)
                .filter_map(|partition| store.find(LogId { topic, partition }))
                .collect::<Vec<_>>()
        };
        let mut deletions = Vec::new();
        for store in stores {
            for topic in changes.changed.iter().filter_map(|id| image.topic_by_id(*id)) {
                logs_of(&store, topic.id)
                    .iter()
                    .for_each(|log| log.set_config(topic.config.clone()));
            }
            let logs: Vec<_> = changes.deleted.iter().flat_map(|id| logs_of(&store, *id)).collect();
            if !logs.is_empty() {
                // An error takes the drive offline, and the next start finishes the deletion.
                deletions.push(async move { drop(store.delete(&logs).await) });
            }
        }
        async move { drop(join_all(deletions).await) }
    }

    /// An id that no producer has had, in this run or any other.
    pub async fn new_producer_id(self: &Rc<Self>) -> Result<i64, ApiError> {
        loop {
            if let Some(id) = self.producer_ids.0.borrow_mut().next() {
                return Ok(id);
            }
            let (block, stored) = self.change_metadata(controller::take_producer_ids).await;
            stored?;
            self.producer_ids.0.replace(block);
        }
    }
}
