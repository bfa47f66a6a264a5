//! What each API asks of a client's ACLs, as in Kafka. No request is routed unless it has a rule here.

mod cluster;
mod groups;
mod topics;
mod transactions;

use super::Call;
use crate::protocol::{ErrorCode, Request, Str, Uuid};
use crate::security::{Operation, Resource};

const TOPIC_DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
const GROUP_DENIED: ErrorCode = ErrorCode::GROUP_AUTHORIZATION_FAILED;
const CLUSTER_DENIED: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
const DENIED: Option<Str> = Some(Str::from_static("No ACL allows this."));

/// What the ACLs make of a request.
pub enum Verdict<T> {
    Pass,
    /// What is left of the request goes on, and this then completes or filters its response.
    Amend(Box<dyn FnOnce(&mut T)>),
    Refuse(T),
}

/// A request that has a rule for who may send it.
pub trait Guarded: Request {
    /// Takes out of the request whatever its client may not do.
    fn screen(&mut self, call: &Call) -> Verdict<Self::Response>;
}

/// Implements [`Guarded`] for each of some requests.
macro_rules! rules {
    ($($request:ident => |$own:pat_param, $call:pat_param| $verdict:expr;)+) => {$(
        impl $crate::server::api::guard::Guarded for $request {
            fn screen(&mut self, call: &Call) -> Verdict<Self::Response> {
                let ($own, $call) = (self, call);
                $verdict
            }
        }
    )+};
}
use rules;

/// Refuses with the response's own error code, unless the check has passed.
macro_rules! whole {
    ($check:expr) => {
        $crate::server::api::guard::unless($check, |error_code| {
            type Response<R> = <R as $crate::protocol::Request>::Response;
            Response::<Self> { error_code, ..Default::default() }
        })
    };
}
use whole;

fn unless<T>(check: Result<(), ErrorCode>, refusal: impl FnOnce(ErrorCode) -> T) -> Verdict<T> {
    check.map_or_else(|code| Verdict::Refuse(refusal(code)), |()| Verdict::Pass)
}

/// Takes out the items that are not allowed, and gives the refusal of each.
fn withhold<I, R>(
    items: &mut Vec<I>,
    is_allowed: impl Fn(&I) -> bool,
    refusal: impl FnMut(I) -> R,
) -> Vec<R> {
    items.extract_if(.., |item| !is_allowed(item)).map(refusal).collect()
}

/// Adds refusals to a list of the response's.
fn adding<T: 'static, R: 'static>(refusals: Vec<R>, list: fn(&mut T) -> &mut Vec<R>) -> Verdict<T> {
    Verdict::Amend(Box::new(move |response| list(response).extend(refusals)))
}

/// Lets `amend` look at the response with the client's rights at hand.
fn amending<T>(call: &Call, amend: impl FnOnce(&Call, &mut T) + 'static) -> Verdict<T> {
    let call = Call { client: call.client.clone(), header: Default::default() };
    Verdict::Amend(Box::new(move |response| amend(&call, response)))
}

impl Call {
    fn may_on_topic(&self, operation: Operation, name: &str) -> bool {
        self.client.may(operation, Resource::Topic, name)
    }

    /// For a topic that goes by its name or its id. An id that is not known here is not allowed,
    /// because the core or the controller that handles the request may know it already.
    fn may_on_either(&self, operation: Operation, name: &str, id: Uuid) -> bool {
        let may = |name: &str| self.may_on_topic(operation, name);
        match id {
            Uuid::ZERO => may(name),
            id => self.shard().image().topic_by_id(id).is_some_and(|it| may(&it.name)),
        }
    }

    fn is_unknown(&self, id: Uuid) -> bool {
        id != Uuid::ZERO && self.shard().image().topic_by_id(id).is_none()
    }

    /// The code for a topic that [`Call::may_on_either`] has not allowed.
    fn denial(&self, id: Uuid) -> ErrorCode {
        if self.is_unknown(id) { ErrorCode::UNKNOWN_TOPIC_ID } else { TOPIC_DENIED }
    }
}
