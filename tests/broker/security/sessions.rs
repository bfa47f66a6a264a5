//! Logins that end, and their renewal (KIP-368).

use std::time::Duration;

use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};

use super::{PASSWORD, connect, login, with_users};
use crate::support::{Client, PATIENCE, assert_error, metadata_request};

const SESSION: Duration = Duration::from_millis(800);

fn log_in(client: &mut Client, user: &str, password: &str) -> SaslAuthenticateResponse {
    let handshake = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
    assert_eq!(client.call_version(1, &handshake).error_code, 0);
    let token = format!("\0{user}\0{password}");
    client.call_version(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()))
}

fn is_served(client: &mut Client) -> bool {
    client.send(&metadata_request(&[])).is_ok() && !client.is_closed_by_broker()
}

#[test]
fn a_session_is_served_after_its_end_only_if_its_own_user_renews_it() {
    let broker = with_users("SASL_PLAINTEXT").set("connections.max.reauth.ms", "800").start();
    let [mut idle, mut other, mut wrong] = [(); 3].map(|()| broker.client());
    for client in [&mut idle, &mut other, &mut wrong] {
        assert_eq!(log_in(client, "ann", PASSWORD).session_lifetime_ms, SESSION.as_millis() as i64);
    }
    let mut renewing = connect(broker.address(), &login("ann"));
    std::thread::sleep(SESSION);
    assert!(!is_served(&mut idle));
    assert_error!(log_in(&mut other, "admin", PASSWORD).error_code, SaslAuthenticationFailed);
    assert_error!(log_in(&mut wrong, "ann", "guess").error_code, SaslAuthenticationFailed);
    assert!(!is_served(&mut other) && !is_served(&mut wrong));
    let request = corelog::protocol::metadata::MetadataRequest::default();
    assert_eq!(renewing.call(&request, PATIENCE).unwrap().brokers.len(), 1);
}
