//! What an import brings beside topics.

use super::{Context, Draft};
use crate::metadata::{Record, record, settings};
use crate::protocol::peer::ImportRequest;

/// A user or a quota that is here already stays as it is, so a second run undoes no later change.
pub(super) fn add_settings_and_security(
    draft: &mut Draft,
    context: &Context<'_>,
    request: &ImportRequest,
) {
    if let Some(old) = draft.image.shared_settings() {
        let (mut new, carried) = (old.clone(), settings::parse(&request.settings));
        carried.iter().for_each(|(name, _)| new.cluster.adopt(name, &carried));
        let record = (new != *old).then(|| new.to_record());
        draft.reconfigure(context, record.into_iter().collect());
    }
    for record in record::unpack(request.security.clone()).flatten() {
        let policy = draft.image.policy();
        let is_new = match &record {
            Record::UserChanged(user) => policy.users.credentials(&user.name).is_none(),
            Record::QuotaChanged(it) => {
                policy.quotas.rates(&(it.user.clone(), it.client_id.clone())) == [0; 3]
            }
            Record::AclsChanged(it) => it.added.iter().all(|acl| acl.check().is_ok()),
            _ => false,
        };
        if is_new {
            draft.add(record);
        }
    }
}
