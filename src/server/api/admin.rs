//! Requests that change the metadata. The controller decides them; this only carries them there.

use super::{Answer, Call};
use crate::metadata::controller::{self, Context};
use crate::metadata::{Image, Record};
use crate::protocol::create_topics::CreateTopicsRequest;
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::{ApiError, ErrorCode, Request, Str};

/// Has the controller decide. If its records cannot be stored, `fail` spoils the answer.
async fn decide<R: Request<Response: Send> + Send + 'static>(
    call: &Call,
    request: R,
    decide: impl FnOnce(&Image, &Context<'_>, &R) -> (Vec<Record>, R::Response) + Send + 'static,
    fail: impl FnOnce(&mut R::Response, &ApiError),
) -> Answer<R> {
    let (mut response, stored) =
        call.shard().change_metadata(move |image, context| decide(image, context, &request)).await;
    if let Err(error) = stored {
        fail(&mut response, &error);
    }
    Ok(response)
}

/// Turns a success that could not be stored into its error.
fn spoil(code: &mut ErrorCode, message: &mut Option<Str>, error: &ApiError) {
    if code.is_ok() {
        (*code, *message) = (error.code, Some(error.message.as_str().into()));
    }
}

pub async fn create_topics(
    call: Call,
    request: CreateTopicsRequest,
) -> Answer<CreateTopicsRequest> {
    decide(&call, request, controller::create_topics, |response, error| {
        response
            .topics
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn delete_topics(
    call: Call,
    request: DeleteTopicsRequest,
) -> Answer<DeleteTopicsRequest> {
    let version = call.version();
    let delete = move |image: &Image, context: &Context<'_>, request: &_| {
        controller::delete_topics(image, context, request, version)
    };
    decide(&call, request, delete, |response, error| {
        response
            .responses
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}
