//! Asks a broker's metrics port for one page.

use std::time::Duration;

use ureq::http::Response;

use crate::config::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(45);
const REPLY_MAX_BYTES: u64 = 16 << 20;

/// The reply, whatever its status. Only `address` is asked: no proxy, and no redirect's target.
pub fn http_get(address: &Address, target: &str) -> Result<Response<String>, ureq::Error> {
    let request = ureq::get(format!("http://{address}{target}"))
        .config()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(REPLY_TIMEOUT))
        .build();
    let (head, body) = request.header("Connection", "close").call()?.into_parts();
    let text = body.into_with_config().limit(REPLY_MAX_BYTES).lossy_utf8(true).read_to_string()?;
    Ok(Response::from_parts(head, text))
}
