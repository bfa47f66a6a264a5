//! Where the keys for S3 come from. No cloud's metadata address is ever asked.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusty_s3::Credentials;

use crate::client::agent_for;
use crate::config::Settings;
use crate::io::text;

/// Keys from a file or a role are got again after this long. A role's last an hour.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// The same, once the store has refused them.
const REFUSED_INTERVAL: Duration = Duration::from_secs(1);
const STS_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT_BYTES_MAX: u64 = 1 << 20;

enum Source {
    Fixed(Credentials),
    File(PathBuf),
    WebIdentity { token_file: PathBuf, role: String, endpoint: String },
}

/// Gives the keys that are in force.
pub struct Provider {
    source: Source,
    last: Mutex<Option<(Instant, Credentials)>>,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn aws_endpoint(service: &str, region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://{service}.{region}.{domain}")
}

impl Provider {
    pub fn new(settings: &Settings, region: &str) -> io::Result<Self> {
        let (id, secret) = (settings.remote_key_id.expose(), settings.remote_secret_key.expose());
        if id.is_empty() != secret.is_empty() {
            return Err(io::Error::other(
                "remote.storage.access.key.id and remote.storage.secret.access.key go together",
            ));
        }
        let from_environment = || {
            let (id, secret) =
                variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"))?;
            Some(Source::Fixed(keys(id, secret, variable("AWS_SESSION_TOKEN"))))
        };
        let web_identity = || {
            let (token_file, role) =
                variable("AWS_WEB_IDENTITY_TOKEN_FILE").zip(variable("AWS_ROLE_ARN"))?;
            let endpoint = variable("AWS_ENDPOINT_URL_STS").unwrap_or(aws_endpoint("sts", region));
            Some(Source::WebIdentity { token_file: token_file.into(), role, endpoint })
        };
        let source = ((!id.is_empty()).then(|| Source::Fixed(Credentials::new(id, secret))))
            .or_else(|| settings.remote_credentials_file.clone().map(Source::File))
            .or_else(from_environment)
            .or_else(web_identity)
            .ok_or_else(|| {
                io::Error::other(
                    "there are no keys: set remote.storage.access.key.id and remote.storage.secret.access.key, \
                     remote.storage.credentials.file, or AWS's variables for keys or a web identity",
                )
            })?;
        if let Source::File(path) = &source {
            read_file(path)?;
        }
        Ok(Self { source, last: Mutex::default() })
    }

    /// If new keys cannot be got, the last ones are tried.
    pub fn get(&self) -> io::Result<Credentials> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, keys)) = last.as_ref().filter(|(due, _)| Instant::now() < *due) {
            return Ok(keys.clone());
        }
        let fresh = match &self.source {
            Source::Fixed(keys) => Ok(keys.clone()),
            Source::File(path) => read_file(path),
            Source::WebIdentity { token_file, role, endpoint } => {
                assume_role(token_file, role, endpoint)
            }
        };
        let (pause, keys) = match (fresh, last.take()) {
            (Ok(keys), _) => (REFRESH_INTERVAL, keys),
            (Err(error), None) => return Err(error),
            (Err(error), Some((_, keys))) => {
                tracing::warn!("keeping the last keys for the object store: {error}");
                (REFRESH_INTERVAL / 10, keys)
            }
        };
        Ok(last.insert((Instant::now() + pause, keys)).1.clone())
    }

    /// Has new keys got soon, since these may have expired or been replaced.
    pub fn note_refusal(&self) {
        if let Some((due, _)) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner) {
            *due = (*due).min(Instant::now() + REFUSED_INTERVAL);
        }
    }
}

fn keys(id: String, secret: String, token: Option<String>) -> Credentials {
    match token {
        Some(token) => Credentials::new_with_token(id, secret, token),
        None => Credentials::new(id, secret),
    }
}

fn read_file(path: &Path) -> io::Result<Credentials> {
    let failed = |cause: &str| {
        io::Error::other(format!("cannot read keys from {}: {cause}", path.display()))
    };
    let text = text::read(path, TEXT_BYTES_MAX).map_err(|error| failed(&error.to_string()))?;
    let file = ini::Ini::load_from_str_noescape(&text)
        .map_err(|error| failed(&format!("line {} is malformed", error.line)))?;
    let profile = variable("AWS_PROFILE").unwrap_or("default".to_owned());
    let section =
        file.section(Some(&profile)).ok_or_else(|| failed(&format!("it has no [{profile}]")))?;
    // No key has a space in it, so what follows one is a comment.
    let value = |name: &str| {
        let (_, text) = section.iter().find(|it| it.0.eq_ignore_ascii_case(name))?;
        text.split_whitespace().next().map(str::to_owned)
    };
    let pair = value("aws_access_key_id").zip(value("aws_secret_access_key"));
    let (id, secret) =
        pair.ok_or_else(|| failed("it needs aws_access_key_id and aws_secret_access_key"))?;
    Ok(keys(id, secret, value("aws_session_token")))
}

fn assume_role(token_file: &Path, role: &str, endpoint: &str) -> io::Result<Credentials> {
    let failed = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!("cannot assume {role} at {endpoint}: {cause}"))
    };
    let token = text::read(token_file, TEXT_BYTES_MAX)
        .map_err(|error| failed(&format!("{}: {error}", token_file.display())))?;
    let session = variable("AWS_ROLE_SESSION_NAME").unwrap_or("corelog".to_owned());
    let form = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", &session),
        ("WebIdentityToken", token.trim()),
    ];
    let sent = agent_for(endpoint, STS_TIMEOUT)?.post(endpoint).send_form(form);
    let (head, body) = sent.map_err(|error| failed(&error))?.into_parts();
    let reply = body
        .into_with_config()
        .limit(TEXT_BYTES_MAX)
        .read_to_string()
        .map_err(|error| failed(&error))?;
    let field = |name| super::s3::xml_text(&reply, name);
    match field("AccessKeyId").zip(field("SecretAccessKey")) {
        Some((id, secret)) if head.status.is_success() => {
            Ok(keys(id, secret, field("SessionToken")))
        }
        _ => Err(failed(&format!(
            "it answers {} {}",
            head.status,
            field("Code").unwrap_or_default()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_soon_after_its_keys_are_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let save = |id: &str| {
            let text = format!("[default]\naws_access_key_id={id}\naws_secret_access_key=secret");
            std::fs::write(&file, text).unwrap();
        };
        save("old");
        let remote_credentials_file = Some(file.path().to_owned());
        let settings = Settings { remote_credentials_file, ..Settings::default() };
        let provider = Provider::new(&settings, "region").unwrap();
        provider.get().unwrap();
        save("");
        assert!(read_file(file.path()).unwrap_err().to_string().contains("aws_access_key_id"));
        save("new  # a comment");
        assert_eq!(provider.get().unwrap().key(), "old");
        provider.note_refusal();
        std::thread::sleep(REFUSED_INTERVAL);
        assert_eq!(provider.get().unwrap().key(), "new");
    }
}
