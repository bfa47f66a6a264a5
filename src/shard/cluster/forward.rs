//! Carries a question to the controller, wherever that is, and the answer back.
//!
//! A question is sent again only when it is known that nothing was decided.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::{Question, Seat, questions};
use crate::client::peer::{Dialer, Peer, PeerError};
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::peer::{self, AutoCreateRequest, ProducerIdsRequest, Verdict, purpose};
use crate::protocol::{ApiError, ErrorCode, Message, Str};
use crate::shard::Shard;

/// How long a client's request waits for there to be a controller.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a controller that has the question may take. Large changes take seconds.
const DECISION_TIME_MAX: Duration = Duration::from_secs(25);
const RETRY: Duration = Duration::from_millis(50);

/// As from [`Shard::decide`]: an error alone if there is no answer.
type Decision<T> = Result<(T, Result<(), ApiError>), ApiError>;

/// Whether the question is on the way of an ordinary client, which had better be told at once that
/// there is no controller: its other requests wait behind this one, and it tries again by itself.
fn is_hurried<Q: Question>() -> bool {
    [AutoCreateRequest::KIND, ProducerIdsRequest::KIND].contains(&Q::KIND)
}

fn no_controller() -> ApiError {
    timed_out("The cluster has no controller; start a majority of its voters.")
}

fn timed_out(message: &str) -> ApiError {
    ApiError::new(ErrorCode::REQUEST_TIMED_OUT, message)
}

impl Shard {
    /// Gives the controller's answer, and whether its records are committed. If they are, this
    /// broker's cores have applied them, unless it has lost touch. If the controller gave no answer,
    /// it is the one that this broker would have given, and the error says so.
    ///
    /// The change goes through even if the caller stops waiting.
    pub async fn ask<Q: Question>(
        self: &Rc<Self>,
        question: Q,
        version: i16,
    ) -> (Q::Answer, Result<(), ApiError>) {
        let ask = move |shard: Rc<Shard>| async move {
            let Seat { forwarded, hurried, .. } = shard.seat();
            let (places, patience) =
                if is_hurried::<Q>() { (hurried, Duration::ZERO) } else { (forwarded, PATIENCE) };
            let place = places.reserve(1).await;
            let (decision, metadata_version) = shard.pursue(&question, version, patience).await;
            drop(place);
            shard.await_published(metadata_version).await;
            // A lone broker has no fail-over to keep waiting, so its answer says that the space is free.
            if Q::KIND == DeleteTopicsRequest::KIND && !shard.is_clustered() {
                shard.await_removals().await;
            }
            decision.unwrap_or_else(|error| {
                (
                    shard.with_context(|image, context| question.decide(image, context, version).1),
                    Err(error),
                )
            })
        };
        self.call(0, move |shard| shard.detach(ask(shard.clone()))).await
    }

    /// Asks on the broker's own behalf. It waits for no client's turn, and not for the cores.
    pub(in crate::shard) async fn consult<Q: Question>(
        self: &Rc<Self>,
        question: Q,
        patience: Duration,
    ) -> Result<Q::Answer, ApiError> {
        let consult = move |shard: Rc<Shard>| async move {
            let (answer, committed) = shard.pursue(&question, 0, patience).await.0?;
            committed.map(|()| answer)
        };
        self.call(0, move |shard| shard.detach(consult(shard.clone()))).await
    }

    /// Gives the decision, and the version of the metadata that has it.
    async fn pursue<Q: Question>(
        &self,
        question: &Q,
        version: i16,
        patience: Duration,
    ) -> (Decision<Q::Answer>, u64) {
        let (quorum, deadline, mut hint) =
            (&self.seat().quorum, self.runtime.now() + patience, None);
        loop {
            let dialer = self.dialer.get().filter(|_| quorum.leading_term().is_none());
            let (decision, metadata_version) = match dialer {
                None => {
                    let decision = self
                        .decide(|image, context| question.decide(image, context, version))
                        .await;
                    (decision, quorum.image_version())
                }
                Some(_) if is_hurried::<Q>() && quorum.controller_address().is_none() => {
                    return (Err(no_controller()), 0);
                }
                Some(dialer) => {
                    let address = quorum
                        .controller_address()
                        .or(hint.take())
                        .unwrap_or_else(|| self.any_voter());
                    let body = question.to_bytes(Q::encoding(version));
                    let asked = peer::Question { kind: Q::KIND, version, body };
                    let verdict = self.send(dialer, &address, asked, is_hurried::<Q>()).await;
                    hint =
                        Some(verdict.controller_address.detached()).filter(|hint| !hint.is_empty());
                    (read::<Q>(&verdict, version), verdict.metadata_version)
                }
            };
            match decision {
                Err(error) if error.code == ErrorCode::NOT_CONTROLLER && self.is_clustered() => {}
                decision => return (decision, metadata_version),
            }
            if self.runtime.now() >= deadline {
                return (Err(no_controller()), 0);
            }
            self.runtime.sleep(RETRY).await;
        }
    }

    fn any_voter(&self) -> Str {
        let voters = &self.node.settings.voters;
        voters[self.runtime.random() as usize % voters.len()].address.to_string().into()
    }

    async fn send(
        &self,
        dialer: &Dialer,
        address: &Str,
        question: peer::Question,
        is_hurried: bool,
    ) -> Verdict {
        let refusal = |error: ApiError| Verdict {
            error_code: error.code,
            error_message: error.message.into(),
            ..Verdict::default()
        };
        let Ok((peer, _)) = dialer.dial(address, purpose::QUESTION, 0).await else {
            return refusal(ApiError::new(ErrorCode::NOT_CONTROLLER, ""));
        };
        let exchange = async {
            peer.send(&question).await?;
            peer.receive::<Verdict>().await
        };
        // A controller that has frozen would otherwise be waited for long after it was replaced.
        let replaced = async {
            let quorum = &self.seat().quorum;
            quorum
                .changed
                .until(|| quorum.controller_address().map_or(is_hurried, |now| now != *address))
                .await;
            self.runtime.sleep(2 * RETRY).await;
        };
        match self.runtime.timeout(DECISION_TIME_MAX, select(pin!(exchange), pin!(replaced))).await
        {
            Some(Either::Left((Ok(verdict), _))) => verdict,
            _ => refusal(timed_out(
                "The controller did not answer, so the change may or may not be made.",
            )),
        }
    }

    /// Serves a link that brings one question.
    pub(super) async fn answer_peer(self: &Rc<Self>, peer: &Peer) -> Result<(), PeerError> {
        let question =
            self.runtime.timeout(PATIENCE, peer.receive()).await.ok_or(PeerError::Silent)??;
        peer.send(&questions::judge(self, question).await).await
    }

    pub(super) async fn judge<Q: Question>(&self, question: peer::Question) -> Verdict {
        let peer::Question { version, body, .. } = question;
        let Ok(asked) = Q::from_bytes(&body, Q::encoding(version)) else {
            return self.verdict(Err(ApiError::new(
                ErrorCode::INVALID_REQUEST,
                "The request is malformed.",
            )));
        };
        match self.decide(|image, context| asked.decide(image, context, version)).await {
            Ok((answer, committed)) => Verdict {
                body: Some(answer.to_bytes(Q::encoding(version))),
                ..self.verdict(committed)
            },
            Err(error) => self.verdict(Err(error)),
        }
    }

    pub(super) fn verdict(&self, outcome: Result<(), ApiError>) -> Verdict {
        let quorum = &self.seat().quorum;
        let (error_code, message) =
            outcome.err().map(|error| (error.code, error.message)).unwrap_or_default();
        Verdict {
            error_code,
            error_message: message.into(),
            controller_address: quorum.controller_address().unwrap_or_default(),
            metadata_version: quorum.image_version(),
            body: None,
        }
    }
}

fn read<Q: Question>(verdict: &Verdict, version: i16) -> Decision<Q::Answer> {
    let error = ApiError::new(verdict.error_code, &*verdict.error_message);
    let Some(body) = &verdict.body else { return Err(error) };
    let answer = Q::Answer::from_bytes(body, Q::encoding(version)).map_err(|error| {
        ApiError::new(
            ErrorCode::UNKNOWN_SERVER_ERROR,
            format!("The controller's answer is malformed: {error}"),
        )
    })?;
    Ok((answer, if error.code.is_ok() { Ok(()) } else { Err(error) }))
}
