//! S3, and the stores that speak its API. Every object is small enough for one PUT, so there are no
//! multipart uploads to abandon.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, S3Action, UrlStyle};
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body, SendBody};

use super::credentials::{Provider, aws_endpoint, variable};
use super::store::{Call, Listing, Reply, Store, is_same};
use crate::client::agent_for;
use crate::config::Settings;
use crate::record::crc_append;

const CHECKSUM_HEADER: &str = "x-amz-checksum-crc32c";
/// How long a signature holds. It allows for a clock that is behind.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
const TRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Above the largest batch, which is the most by which a segment passes its size.
const OBJECT_BYTES_MAX: u64 = 3 << 30;
const TEXT_BYTES_MAX: u64 = 16 << 20;

/// A prefix in a bucket.
pub struct S3 {
    bucket: Bucket,
    /// Empty, or ends in a slash.
    prefix: String,
    credentials: Provider,
    agent: Agent,
}

impl S3 {
    /// `path` is the bucket's name, and then the prefix.
    pub fn new(path: &str, settings: &Settings) -> io::Result<Self> {
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        let parts = || prefix.split('/').filter(|part| !part.is_empty());
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if name.is_empty()
            || !name.chars().all(is_plain)
            || parts().any(|part| part == "." || part == "..")
        {
            return Err(io::Error::other(
                "expected s3://BUCKET/PREFIX, with no keys, port or dots for a part",
            ));
        }
        let given = Some(settings.remote_region.clone()).filter(|it| !it.is_empty());
        let region = given
            .or(variable("AWS_REGION"))
            .or(variable("AWS_DEFAULT_REGION"))
            .unwrap_or("us-east-1".to_owned());
        let aws = aws_endpoint("s3", &region);
        let (endpoint, style) = match settings.remote_endpoint.as_str() {
            // AWS's certificate does not cover a name with dots in it.
            "" if name.contains('.') => (aws, UrlStyle::Path),
            "" => (aws, UrlStyle::VirtualHost),
            endpoint => (endpoint.to_owned(), UrlStyle::Path),
        };
        let bucket = endpoint
            .parse()
            .ok()
            .and_then(|url| Bucket::new(url, style, name.to_owned(), region.clone()).ok());
        Ok(Self {
            bucket: bucket.ok_or(io::Error::other(
                "remote.storage.endpoint takes https://HOST:PORT or http://HOST:PORT",
            ))?,
            prefix: parts().map(|part| format!("{part}/")).collect(),
            credentials: Provider::new(settings, &region)?,
            agent: agent_for(&endpoint, settings.remote_timeout)?,
        })
    }

    fn put(&self, key: &str, parts: &[Bytes]) -> io::Result<()> {
        let crc = parts.iter().fold(0, |crc, part| crc_append(crc, part));
        let (checksum, keys) = (BASE64_STANDARD.encode(crc.to_be_bytes()), self.credentials.get()?);
        let path = format!("{}{key}", self.prefix);
        let mut action = self.bucket.put_object(Some(&keys), &path);
        action.headers_mut().insert(CHECKSUM_HEADER, checksum.as_str());
        let request = (self.agent.put(action.sign(SIGNATURE_LIFE).as_str()))
            .header(CHECKSUM_HEADER, &checksum)
            .header("content-length", parts.iter().map(Bytes::len).sum::<usize>());
        let reply = checked(request.send(SendBody::from_reader(&mut Parts(parts, Bytes::new()))))?;
        let is_confirmed = reply.headers().get(CHECKSUM_HEADER).is_some_and(|it| it == &checksum);
        // A store that does not repeat the checksum may have ignored it.
        if is_confirmed || is_same(&self.get(key, None)?, parts) {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::Interrupted, "it reads back other bytes than were written"))
    }

    fn get(&self, key: &str, range: Option<&Range<u64>>) -> io::Result<Bytes> {
        let (keys, path) = (self.credentials.get()?, format!("{}{key}", self.prefix));
        let mut request = self
            .agent
            .get(self.bucket.get_object(Some(&keys), &path).sign(SIGNATURE_LIFE).as_str());
        if let Some(range) = range {
            request = request.header("range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        let reply = checked(request.call())?;
        if range.is_some_and(|it| it.start > 0) && reply.status() != StatusCode::PARTIAL_CONTENT {
            return Err(io::Error::other("it does not serve ranges"));
        }
        let wanted = range.map(|it| it.end - it.start);
        let mut bytes = Vec::with_capacity(wanted.unwrap_or(0) as usize);
        reply
            .into_body()
            .into_reader()
            .take(wanted.unwrap_or(OBJECT_BYTES_MAX))
            .read_to_end(&mut bytes)
            .map_err(broken)?;
        Ok(bytes.into())
    }

    fn list(&self, prefix: &str, next: Option<&str>) -> io::Result<Listing> {
        let keys = self.credentials.get()?;
        let mut action = self.bucket.list_objects_v2(Some(&keys));
        action.with_prefix(format!("{}{prefix}", self.prefix));
        next.into_iter().for_each(|token| action.with_continuation_token(token));
        let reply = checked(self.agent.get(action.sign(SIGNATURE_LIFE).as_str()).call())?;
        let page =
            ListObjectsV2::parse_response(&text_of(reply).map_err(broken)?).map_err(|error| {
                broken(io::Error::other(format!("its listing is malformed: {error}")))
            })?;
        let keys = page.contents.iter().filter_map(|it| it.key.strip_prefix(&self.prefix));
        Ok(Listing {
            keys: keys.filter(|it| it.starts_with(prefix)).map(str::to_owned).collect(),
            next: page.next_continuation_token,
        })
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        let (keys, path) = (self.credentials.get()?, format!("{}{key}", self.prefix));
        let url = self.bucket.delete_object(Some(&keys), &path).sign(SIGNATURE_LIFE);
        match checked(self.agent.delete(url.as_str()).call()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            reply => reply.map(drop),
        }
    }

    fn try_once(&self, call: &Call) -> io::Result<Reply> {
        let none = Reply::default();
        match call {
            Call::Put(key, parts) => self.put(key, parts).map(|()| none),
            Call::Get(key, range) => {
                self.get(key, range.as_ref()).map(|bytes| Reply { bytes, ..none })
            }
            Call::List(prefix, next) => {
                self.list(prefix, next.as_deref()).map(|listing| Reply { listing, ..none })
            }
            Call::Delete(key) => self.delete(key).map(|()| none),
        }
    }
}

impl Store for S3 {
    /// A failure of kind `Interrupted` may pass, and is tried again after a random, growing pause.
    fn call(&self, call: &Call) -> io::Result<Reply> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.try_once(call) {
                Err(error) if error.kind() == ErrorKind::Interrupted && tries < TRIES => {
                    std::thread::sleep(
                        (RETRY_PAUSE * 4_u32.pow(tries - 1)).mul_f64(0.5 + fastrand::f64()),
                    );
                }
                Err(error) => {
                    if error.kind() == ErrorKind::PermissionDenied {
                        self.credentials.note_refusal();
                    }
                    return Err(io::Error::new(
                        error.kind(),
                        format!("bucket {}: {error}", self.bucket.name()),
                    ));
                }
                reply => return reply,
            }
        }
    }
}

/// The parts of an object, one after another, and what is left of the present one.
struct Parts<'a>(&'a [Bytes], Bytes);

impl Read for Parts<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty()
            && let Some(next) = self.0.split_off_first()
        {
            self.1 = next.clone();
        }
        (&mut self.1).reader().read(buffer)
    }
}

fn broken(error: io::Error) -> io::Error {
    let may_pass = error.kind() != ErrorKind::TimedOut;
    io::Error::new(
        if may_pass { ErrorKind::Interrupted } else { ErrorKind::TimedOut },
        error.to_string(),
    )
}

fn text_of(reply: Response<Body>) -> io::Result<String> {
    reply
        .into_body()
        .into_with_config()
        .limit(TEXT_BYTES_MAX)
        .read_to_string()
        .map_err(ureq::Error::into_io)
}

/// The text of the first element with this name.
pub(super) fn xml_text(document: &str, name: &str) -> Option<String> {
    let document = roxmltree::Document::parse(document).ok()?;
    Some(document.descendants().find(|it| it.tag_name().name() == name)?.text()?.trim().to_owned())
}

/// Of a refusal only the code is told, because the rest can quote the key and the signature.
fn checked(reply: Result<Response<Body>, ureq::Error>) -> io::Result<Response<Body>> {
    let reply = reply.map_err(|error| match error {
        ureq::Error::Timeout(_) => io::Error::new(ErrorKind::TimedOut, "it did not answer in time"),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            io::Error::other("the object's address is malformed")
        }
        error => broken(error.into_io()),
    })?;
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let code = text_of(reply).ok().and_then(|text| xml_text(&text, "Code")).unwrap_or_default();
    let code: String = code.chars().filter(char::is_ascii_alphanumeric).take(64).collect();
    let (kind, remedy) = match (status.as_u16(), code.as_str()) {
        (_, "NoSuchBucket") => (ErrorKind::Other, "; create it, or correct remote.storage.url"),
        (_, "RequestTimeTooSkewed") => (ErrorKind::Other, "; set this machine's clock"),
        (301 | 307, _) | (_, "AuthorizationQueryParametersError") => {
            (ErrorKind::Other, "; check remote.storage.region")
        }
        (404, _) => (ErrorKind::NotFound, ""),
        (401 | 403, _) | (_, "ExpiredToken") => {
            (ErrorKind::PermissionDenied, "; check the keys and their rights")
        }
        (408 | 409 | 429 | 500 | 502..=504, _)
        | (_, "RequestTimeout" | "BadDigest" | "IncompleteBody") => (ErrorKind::Interrupted, ""),
        _ => (ErrorKind::Other, ""),
    };
    Err(io::Error::new(kind, format!("it answers {} {code}{remedy}", status.as_u16())))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::io::Secret;

    /// Makes a call to a server that gives these replies in turn, each a status with any headers, and a body.
    fn exchange(call: &Call, replies: &[(&str, &str)]) -> io::Result<Reply> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let settings = Settings {
            remote_endpoint: format!("http://{}", listener.local_addr().unwrap()),
            remote_key_id: Secret::new("id"),
            remote_secret_key: Secret::new("secret"),
            ..Settings::default()
        };
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for (head, body) in replies {
                    let mut socket = BufReader::new(listener.accept().unwrap().0);
                    socket.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
                    let length = body.len();
                    let reply = format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
                    socket.get_mut().write_all(reply.as_bytes()).unwrap();
                    io::copy(&mut socket, &mut io::sink()).unwrap_or_default();
                }
            });
            S3::new("bucket/prefix", &settings).unwrap().call(call)
        })
    }

    #[test]
    fn a_slow_down_is_tried_again_and_a_refusal_tells_only_its_code() {
        let (get, slow) =
            (Call::Get("key".into(), None), ("503 No", "<Error><Code>SlowDown</Code></Error>"));
        assert_eq!(exchange(&get, &[slow, slow, ("200 OK", "bytes")]).unwrap().bytes, "bytes");
        assert!(exchange(&get, &[slow; 3]).unwrap_err().to_string().ends_with("503 SlowDown"));
        let refusal = (
            "403 No",
            "<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>AKIA</AWSAccessKeyId></Error>",
        );
        let error = exchange(&get, &[refusal]).unwrap_err().to_string();
        assert!(error.contains("InvalidAccessKeyId") && !error.contains("AKIA"), "{error}");
    }

    #[test]
    fn an_upload_counts_only_if_its_checksum_is_repeated_or_it_reads_back() {
        let put = Call::Put("key".into(), vec!["1234".into(), "".into(), "56789".into()]);
        exchange(&put, &[("200 OK\r\nx-amz-checksum-crc32c: 4waSgw==", "")]).unwrap();
        exchange(&put, &[("200 OK", ""), ("200 OK", "123456789")]).unwrap();
        let garbled = [("200 OK", ""), ("200 OK", "123456780")].repeat(3);
        assert!(exchange(&put, &garbled).unwrap_err().to_string().contains("other bytes"));
    }

    #[test]
    fn a_whole_object_is_not_taken_for_a_range() {
        let error =
            exchange(&Call::Get("key".into(), Some(2..4)), &[("200 OK", "bytes")]).unwrap_err();
        assert!(error.to_string().contains("ranges"), "{error}");
    }
}
