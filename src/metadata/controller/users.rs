//! AlterUserScramCredentials and DescribeUserScramCredentials.

use std::collections::BTreeMap;

use super::{Context, Draft, check_entries, code_and_message, distinct};
use crate::config::quote;
use crate::metadata::{Image, Record};
use crate::protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult, ScramCredentialUpsertion,
};
use crate::protocol::describe_user_scram_credentials::{
    CredentialInfo, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
};
use crate::protocol::{ApiError, ErrorCode, Str};
use crate::security::scram::{Credential, Hash, ITERATIONS};
use crate::security::{NAME_BYTES_MAX, User};

const SALT_BYTES_MAX: usize = 256;

/// A mechanism, and its new credential unless it is to go.
type Change<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

fn repeated() -> ApiError {
    ApiError::new(ErrorCode::DUPLICATE_RESOURCE, "the request names this user more than once")
}

fn unknown(name: &str) -> ApiError {
    ApiError::new(
        ErrorCode::RESOURCE_NOT_FOUND,
        format!("user {} has no such credential", quote(name)),
    )
}

pub fn alter_users(
    image: &Image,
    _: &Context<'_>,
    request: &AlterUserScramCredentialsRequest,
) -> (Vec<Record>, AlterUserScramCredentialsResponse) {
    let (mut draft, mut by_user) = (Draft::new(image), BTreeMap::<_, Vec<Change<'_>>>::new());
    for it in &request.deletions {
        by_user.entry(&it.name).or_default().push((it.mechanism, None));
    }
    for it in &request.upsertions {
        by_user.entry(&it.name).or_default().push((it.mechanism, Some(it)));
    }
    let results = by_user.into_iter().map(|(name, changes)| {
        let (error_code, error_message) = code_and_message(&alter(&mut draft, name, &changes));
        AlterUserScramCredentialsResult { user: name.clone(), error_code, error_message }
    });
    let response =
        AlterUserScramCredentialsResponse { throttle_time_ms: 0, results: results.collect() };
    (draft.records, response)
}

/// Makes all of one user's changes, or none.
fn alter(draft: &mut Draft, name: &Str, changes: &[Change<'_>]) -> Result<(), ApiError> {
    let unacceptable = |message| ApiError::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, message);
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        return Err(unacceptable("a user's name has 1 to 1024 bytes"));
    }
    let users = &draft.image.policy().users;
    let mut credentials = users.credentials(name).unwrap_or_default().to_vec();
    let is_new = credentials.is_empty();
    let sets_password = changes.iter().any(|(_, new)| new.is_some());
    credentials.iter_mut().for_each(|it| it.is_superseded |= sets_password);
    for (&(mechanism, new), unique) in distinct(changes, |change| change.0) {
        unique.or(Err(repeated()))?;
        let hash = Hash::from_code(mechanism).ok_or_else(|| {
            ApiError::new(
                ErrorCode::UNSUPPORTED_SASL_MECHANISM,
                "use SCRAM-SHA-256 or SCRAM-SHA-512",
            )
        })?;
        let had = credentials.extract_if(.., |it| it.hash == mechanism).count() > 0;
        match new {
            None if had => {}
            None => return Err(unknown(name)),
            Some(new) if !ITERATIONS.contains(&new.iterations) => {
                return Err(unacceptable("use from 4096 to 16384 iterations"));
            }
            Some(new) if new.salt.len() > SALT_BYTES_MAX || new.salted_password.is_empty() => {
                return Err(unacceptable("give a salted password, and at most 256 bytes of salt"));
            }
            Some(new) => credentials.push(Credential::new(
                hash,
                &new.salted_password,
                &new.salt,
                new.iterations,
            )),
        }
    }
    if is_new {
        check_entries(users.count(), "users")?;
    }
    credentials.sort_by_key(|it| it.hash);
    draft.push(Record::UserChanged(User { name: name.clone(), credentials }))
}

pub fn describe_users(
    image: &Image,
    request: &DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let users = &image.policy().users;
    let names: Vec<_> = match request.users.as_deref() {
        None | Some([]) => users.all().map(|user| user.name).collect(),
        Some(named) => named.iter().map(|user| user.name.clone()).collect(),
    };
    let results = distinct(&names, |name| name).map(|(name, unique)| {
        let found =
            unique.or(Err(repeated())).and(users.credentials(name).ok_or_else(|| unknown(name)));
        let (error_code, error_message) = code_and_message(&found);
        let info =
            |it: &Credential| CredentialInfo { mechanism: it.hash, iterations: it.iterations };
        let credential_infos = found.unwrap_or_default().iter().map(info).collect();
        DescribeUserScramCredentialsResult {
            user: name.clone(),
            error_code,
            error_message,
            credential_infos,
        }
    });
    DescribeUserScramCredentialsResponse {
        error_message: None,
        results: results.collect(),
        ..Default::default()
    }
}
