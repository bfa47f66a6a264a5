//! Any core's way to the controller. Every request goes through the first core.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use super::forwarder::Forwarder;
use super::host::{ControllerHost, with_context};
use super::progress::PublishProgress;
use super::requests::ControllerRequest;
use crate::metadata::Image;
use crate::metadata::controller::{Context, Standing};
use crate::protocol::ApiError;
use crate::shard::context::CoreContext;

/// Takes requests to the controller, and brings back its answers.
pub struct ControllerChannel {
    core: Rc<CoreContext>,
    /// The first core alone has it.
    forwarder: OnceCell<Rc<Forwarder>>,
}

impl ControllerChannel {
    pub(in crate::shard) fn new(core: Rc<CoreContext>) -> Rc<Self> {
        Rc::new(Self { core, forwarder: OnceCell::new() })
    }

    /// Opens the channel for every core. Call it on the first.
    pub(in crate::shard) fn open(&self, host: Rc<ControllerHost>, progress: Rc<PublishProgress>) {
        let opened = self.forwarder.set(Forwarder::new(self.core.clone(), host, progress));
        assert!(opened.is_ok(), "the channel to the controller was opened twice");
    }

    /// Only the first core has one, and only once the channel is open.
    pub(in crate::shard) fn host(&self) -> Option<&Rc<ControllerHost>> {
        self.forwarder.get().map(|forwarder| forwarder.host())
    }

    /// The Raft term, which rises with each election. Only the first core knows it.
    pub fn metadata_term(&self) -> Option<u64> {
        Some(self.host()?.quorum().ballot().term)
    }

    /// Gives the controller's answer, and whether its records are committed. If they are, this
    /// broker's cores have applied them, unless it has lost touch. If the controller gave no answer,
    /// it is the one that this broker would have given, and the error says so.
    ///
    /// The change goes through even if the caller stops waiting.
    pub async fn forward<Q: ControllerRequest>(
        self: &Rc<Self>,
        request: Q,
        version: i16,
    ) -> (Q::Answer, Result<(), ApiError>) {
        let forward = move |first: Rc<Self>| async move {
            first.forwarder().forward(&request, version).await.unwrap_or_else(|error| {
                let answer =
                    first.run_locally(|image, context| request.decide(image, context, version).1);
                (answer, Err(error))
            })
        };
        self.core.calls.call(self, 0, move |first| first.core.detach(forward(first.clone()))).await
    }

    /// Asks on the broker's own behalf. It waits behind no client's request, and not for the cores.
    pub(in crate::shard) async fn send<Q: ControllerRequest>(
        self: &Rc<Self>,
        request: Q,
        timeout: Duration,
    ) -> Result<Q::Answer, ApiError> {
        let send = move |first: Rc<Self>| async move {
            let (answer, committed) = first.forwarder().submit(&request, 0, timeout).await.0?;
            committed.map(|()| answer)
        };
        self.core.calls.call(self, 0, move |first| first.core.detach(send(first.clone()))).await
    }

    /// Runs a function of the controller's on this core's image, which may be out of date.
    pub fn run_locally<T>(&self, decide: impl FnOnce(&Image, &Context<'_>) -> T) -> T {
        with_context(
            &self.core,
            &self.core.image(),
            (&Standing::default(), &Default::default()),
            decide,
        )
    }

    fn forwarder(&self) -> &Forwarder {
        self.forwarder.get().expect("the channel is opened before any request is taken")
    }
}
