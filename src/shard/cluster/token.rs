//! Who has the cluster's join token, and when nodes must show it.
//!
//! A node has it from its metadata. Before it has any, it has it from `join.token.file`, or from a
//! voter: as a voter of a cluster that is still forming, or by what would make it a node to Kafka.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;

use super::error::ClusterError;
use crate::client::peer::{Dialer, Peer, PeerError};
use crate::client::peer_login::Ticket;
use crate::config::{JoinToken, Settings, Voter};
use crate::io::{Disk, Mode};
use crate::metadata::{Broker, Image};
use crate::protocol::ErrorCode;
use crate::protocol::peer::{Hello, purpose};
use crate::security::PrincipalRules;
use crate::shard::context::CoreContext;

const FILE: &str = "join.token";
const STAGED_FILE: &str = "join.token.new";
/// It slows the guessing of the nodes' password.
const WRONG_SECRET_DELAY: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(50);

/// Refuses to serve with a listener that asks for no login, where another node's of that name does.
pub(super) fn check_listeners(own: &Settings, image: &Image) -> Result<(), ClusterError> {
    let listeners = own.listeners().unwrap_or_default().into_iter();
    for open in listeners.filter(|it| !it.authenticates() && !own.login_mismatch) {
        let asks = |broker: &&Broker| {
            broker.settings.iter().flat_map(|it| &it.login_listeners).any(|it| *it == *open.name)
        };
        if let Some(other) = image.brokers().filter(|it| it.node_id != own.node_id).find(asks) {
            let setting = open.setting("security.protocol");
            return Err(ClusterError::NoLogins { node_id: other.node_id, setting });
        }
    }
    Ok(())
}

/// Gets the token for a node that has no metadata, or checks the one that it was given. `None`
/// means that the cluster lets it in without. It waits until a voter answers.
pub async fn obtain(
    core: &CoreContext,
    dialer: &Dialer,
    show_ticket_hash: impl FnOnce(Bytes),
) -> Result<Option<JoinToken>, ClusterError> {
    let ticket = Ticket::new().map_err(|error| ClusterError::Refused(error.to_string()))?;
    show_ticket_hash(Ticket::hash(&ticket.secret()));
    let own = &core.node.settings;
    for voter in own.voters.iter().filter(|it| it.node_id != own.node_id).cycle() {
        let secret = own.kraft.node_secret.iter().flat_map(JoinToken::as_bytes).copied().collect();
        let hello =
            Hello { purpose: purpose::TOKEN, ticket: ticket.secret(), secret, ..Hello::default() };
        match dialer.greet(&voter.address.to_string(), hello).await {
            Ok((_, welcome)) => {
                return Ok(JoinToken::from_bytes(&welcome.join_token).or(dialer.login.token()));
            }
            Err(PeerError::WrongToken) => return Err(ClusterError::WrongToken),
            Err(PeerError::Refused(it)) => match it.error_code {
                ErrorCode::CLUSTER_AUTHORIZATION_FAILED => return Err(ClusterError::NoToken),
                // That voter's release has no logins.
                ErrorCode::UNSUPPORTED_VERSION => return Ok(None),
                _ => {}
            },
            Err(_) => {}
        }
        core.runtime.sleep(RETRY).await;
    }
    Ok(None)
}

/// What to tell a caller that asks for the token and has not logged in.
pub(super) enum Grant {
    Token(Bytes),
    /// It may be entitled, but could not be called back.
    Later,
    Nothing,
}

/// Whether the caller has a node's name and password, or a certificate that the controller's
/// listener asks for and that no ACL binds.
fn is_known_as_node(core: &CoreContext, hello: &Hello, subject: Option<String>) -> bool {
    let (image, settings) = (core.image(), core.settings());
    let hash = JoinToken::from_bytes(&hello.secret).as_ref().map(JoinToken::hash);
    let mut known = image.brokers().flat_map(|it| &it.settings).map(|it| &it.secret_hash);
    let rules = PrincipalRules::parse(&settings.kraft.peer_principal_rules).ok();
    let asks_only_for_that =
        settings.kraft.controller_listener.as_ref().is_some_and(|(_, it)| it.name() == "SSL");
    let name = subject
        .zip(rules)
        .filter(|_| asks_only_for_that)
        .and_then(|(subject, rules)| rules.name(&subject));
    hash.is_some_and(|hash| known.any(|it| *it == hash))
        || name.is_some_and(|name| {
            !settings.acl_enable || settings.super_users.contains(&format!("User:{name}"))
        })
}

pub(super) async fn grant(
    core: &CoreContext,
    dialer: &Dialer,
    (peer, hello): (&Peer, &Hello),
) -> Grant {
    let Some(token) = dialer.login.token() else { return Grant::Nothing };
    // An open cluster takes any node, and this one may be about to close it.
    let is_first = !hello.secret.is_empty() && !dialer.login.is_required();
    if is_first || is_known_as_node(core, hello, peer.link.subject()) {
        return Grant::Token(Bytes::copy_from_slice(token.as_bytes()));
    } else if !hello.secret.is_empty() {
        core.runtime.sleep(WRONG_SECRET_DELAY).await;
    }
    let is_forming = core.image().shared_settings().is_some_and(|it| it.is_forming());
    let mut voters = core.node.settings.voters.iter().filter(|_| is_forming);
    let Some(Voter { address, .. }) = voters.find(|it| it.is(hello.node_id, &hello.address)) else {
        return Grant::Nothing;
    };
    match dialer.dial(&address.to_string(), purpose::PROBE, 0).await {
        Ok((_, it)) if it.ticket_hash == Ticket::hash(&hello.ticket) => {
            Grant::Token(Bytes::copy_from_slice(token.as_bytes()))
        }
        Ok(_) => Grant::Nothing,
        Err(_) => Grant::Later,
    }
}

/// Leaves the token in each data directory, for the operator to copy to a new node.
pub(super) async fn save(core: &CoreContext, key: &[u8]) {
    let text = Bytes::from(JoinToken::of(key).to_text());
    let drives = core.disks.iter().zip(&core.node.storage().drives);
    for (disk, drive) in drives.filter(|(_, drive)| !drive.has_failed()) {
        if let Err(error) = replace(&**disk, drive.layout().root(), text.clone()).await {
            let file = drive.layout().root().join(FILE);
            tracing::warn!(file = %file.display(), "the join token could not be saved: {error}");
        }
    }
}

/// It needs no sync, because every start writes it again.
async fn replace(disk: &dyn Disk, root: &Path, text: Bytes) -> io::Result<()> {
    let staged = root.join(STAGED_FILE);
    disk.remove_file(&staged).await?;
    disk.create(&staged, Mode::Buffered).await?.write(0, text).await?;
    disk.rename(&staged, &root.join(FILE)).await
}
