//! Carries a request to the controller, wherever that is, and the answer back.
//!
//! A request is sent again only when it is known that nothing was decided.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::host::ControllerHost;
use super::progress::PublishProgress;
use super::requests::ControllerRequest;
use crate::client::peer::Dialer;
use crate::io::sync::Budget;
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::peer::{
    self, AutoCreateRequest, EnvelopeResponse, ProducerIdsRequest, purpose,
};
use crate::protocol::{ApiError, ErrorCode, Message, Str};
use crate::shard::context::CoreContext;

/// How long a client's request waits for there to be a controller.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a controller that has the request may take. Large changes take seconds.
const DECISION_TIME_MAX: Duration = Duration::from_secs(25);
const RETRY: Duration = Duration::from_millis(50);

/// How many clients' requests may be on their way to the controller. Each takes a descriptor.
const FORWARDED_MAX: usize = 16;
/// The same for those that do not wait for there to be a controller, and so not behind those that do.
const FAIL_FAST_MAX: usize = 8;

/// As from [`ControllerHost::decide`]: an error alone if there is no answer.
pub type Decision<T> = Result<(T, Result<(), ApiError>), ApiError>;

/// Whether the request is on the way of an ordinary client, which had better be told at once that
/// there is no controller: its other requests wait behind this one, and it tries again by itself.
fn fails_fast<Q: ControllerRequest>() -> bool {
    [AutoCreateRequest::KIND, ProducerIdsRequest::KIND].contains(&Q::KIND)
}

fn no_controller() -> ApiError {
    timed_out("The cluster has no controller; start a majority of its voters.")
}

fn timed_out(message: &str) -> ApiError {
    ApiError::new(ErrorCode::REQUEST_TIMED_OUT, message)
}

/// Sends requests from the first core to the controller, which may be this node's own.
pub struct Forwarder {
    core: Rc<CoreContext>,
    host: Rc<ControllerHost>,
    progress: Rc<PublishProgress>,
    /// The places for clients' requests that wait for a controller, and for those that do not.
    waiting: Rc<Budget>,
    failing_fast: Rc<Budget>,
}

impl Forwarder {
    pub fn new(
        core: Rc<CoreContext>,
        host: Rc<ControllerHost>,
        progress: Rc<PublishProgress>,
    ) -> Rc<Self> {
        let (waiting, failing_fast) = (Budget::new(FORWARDED_MAX), Budget::new(FAIL_FAST_MAX));
        Rc::new(Self { core, host, progress, waiting, failing_fast })
    }

    pub fn host(&self) -> &Rc<ControllerHost> {
        &self.host
    }

    /// Submits a client's request, and waits until this node's cores have applied the outcome.
    pub async fn forward<Q: ControllerRequest>(
        &self,
        request: &Q,
        version: i16,
    ) -> Decision<Q::Answer> {
        let (places, timeout) = match fails_fast::<Q>() {
            true => (&self.failing_fast, Duration::ZERO),
            false => (&self.waiting, TIMEOUT),
        };
        let place = places.reserve(1).await;
        let (decision, metadata_version) = self.submit(request, version, timeout).await;
        drop(place);
        self.progress.await_version(metadata_version).await;
        // A lone broker has no fail-over to keep waiting, so its answer says that the space is free.
        if Q::KIND == DeleteTopicsRequest::KIND && !self.core.is_clustered() {
            self.progress.await_removals().await;
        }
        decision
    }

    /// Gives the decision, and the version of the metadata that has it.
    pub async fn submit<Q: ControllerRequest>(
        &self,
        request: &Q,
        version: i16,
        timeout: Duration,
    ) -> (Decision<Q::Answer>, u64) {
        let (quorum, deadline, mut hint) =
            (self.host.quorum(), self.core.runtime.now() + timeout, None);
        loop {
            let dialer = self.core.dialer().filter(|_| quorum.leading_term().is_none());
            let (decision, metadata_version) = match dialer {
                None => {
                    let decision = self
                        .host
                        .decide(|image, context| request.decide(image, context, version))
                        .await;
                    (decision, quorum.image_version())
                }
                Some(_) if fails_fast::<Q>() && quorum.controller_address().is_none() => {
                    return (Err(no_controller()), 0);
                }
                Some(dialer) => {
                    let address = quorum
                        .controller_address()
                        .or(hint.take())
                        .unwrap_or_else(|| self.any_voter());
                    let body = request.to_bytes(Q::encoding(version));
                    let envelope = peer::EnvelopeRequest { kind: Q::KIND, version, body };
                    let response = self.send(dialer, &address, envelope, fails_fast::<Q>()).await;
                    hint = Some(response.controller_address.detached())
                        .filter(|hint| !hint.is_empty());
                    (read::<Q>(&response, version), response.metadata_version)
                }
            };
            match decision {
                Err(error)
                    if error.code == ErrorCode::NOT_CONTROLLER && self.core.is_clustered() => {}
                decision => return (decision, metadata_version),
            }
            if self.core.runtime.now() >= deadline {
                return (Err(no_controller()), 0);
            }
            self.core.runtime.sleep(RETRY).await;
        }
    }

    fn any_voter(&self) -> Str {
        let voters = &self.core.node.settings.voters;
        voters[self.core.runtime.random() as usize % voters.len()].address.to_string().into()
    }

    async fn send(
        &self,
        dialer: &Dialer,
        address: &Str,
        envelope: peer::EnvelopeRequest,
        fails_fast: bool,
    ) -> EnvelopeResponse {
        let refusal = |error: ApiError| EnvelopeResponse {
            error_code: error.code,
            error_message: error.message.into(),
            ..EnvelopeResponse::default()
        };
        let Ok((peer, _)) = dialer.dial(address, purpose::QUESTION, 0).await else {
            return refusal(ApiError::new(ErrorCode::NOT_CONTROLLER, ""));
        };
        let exchange = async {
            peer.send(&envelope).await?;
            peer.receive::<EnvelopeResponse>().await
        };
        // A controller that has frozen would otherwise be waited for long after it was replaced.
        let replaced = async {
            let quorum = self.host.quorum();
            quorum
                .changed
                .until(|| quorum.controller_address().map_or(fails_fast, |now| now != *address))
                .await;
            self.core.runtime.sleep(2 * RETRY).await;
        };
        match self
            .core
            .runtime
            .timeout(DECISION_TIME_MAX, select(pin!(exchange), pin!(replaced)))
            .await
        {
            Some(Either::Left((Ok(response), _))) => response,
            _ => refusal(timed_out(
                "The controller did not answer, so the change may or may not be made.",
            )),
        }
    }
}

fn read<Q: ControllerRequest>(response: &EnvelopeResponse, version: i16) -> Decision<Q::Answer> {
    let error = ApiError::new(response.error_code, &*response.error_message);
    let Some(body) = &response.body else { return Err(error) };
    let answer = Q::Answer::from_bytes(body, Q::encoding(version)).map_err(|error| {
        ApiError::new(
            ErrorCode::UNKNOWN_SERVER_ERROR,
            format!("The controller's answer is malformed: {error}"),
        )
    })?;
    Ok((answer, if error.code.is_ok() { Ok(()) } else { Err(error) }))
}
