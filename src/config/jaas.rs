//! JAAS's login modules, in which Kafka's settings keep users and passwords.
//!
//! An error never quotes the text.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::PathBuf;
use std::vec::IntoIter;

use super::properties::FILE_BYTES_MAX;
use super::quote;
use crate::io::{Secret, text};

const FORM: &str = r#"is not JAAS: write CLASS required NAME="VALUE" ...;"#;
const KAFKAS_PACKAGE: &str = "org.apache.kafka.common.security.";

/// A class and its options.
pub struct Module {
    class: String,
    options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Mark(char),
}

type Tokens = Peekable<IntoIter<Token>>;

impl Module {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn is_plain(&self) -> bool {
        self.class.ends_with(".PlainLoginModule")
    }

    /// Each name and password of its `user_NAME` options.
    pub fn users(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().filter_map(|(key, value)| Some((key.strip_prefix("user_")?, &**value)))
    }
}

/// The value of `sasl.jaas.config`. The error follows the setting's name.
pub fn parse(text: &str) -> Result<Vec<Module>, &'static str> {
    let mut tokens = tokens(text).ok_or(FORM)?;
    modules(&mut tokens).filter(|_| tokens.peek().is_none()).ok_or(FORM)
}

/// A listener's modules: those of its setting, and those of other classes from the file.
pub fn of_listener(
    name: &str,
    (own, file): &(Secret, Option<PathBuf>),
) -> Result<Vec<Module>, String> {
    let mut found = parse(own.expose())
        .map_err(|problem| format!("sasl.jaas.config of listener {name} {problem}"))?;
    if let Some(path) = file {
        let text = text::read(path, FILE_BYTES_MAX)
            .map_err(|error| format!("cannot read the JAAS file {}: {error}", path.display()))?;
        let mut sections = sections(&text).ok_or_else(|| {
            format!(
                r#"{} is not JAAS: write KafkaServer {{ CLASS required NAME="VALUE" ...; }};"#,
                path.display()
            )
        })?;
        let section = sections.remove(&format!("{}.KafkaServer", name.to_lowercase()));
        let mut section = section.or(sections.remove("KafkaServer")).unwrap_or_default();
        section.retain(|it| found.iter().all(|own| own.class != it.class));
        found.extend(section);
    }
    let is_known = |it: &Module| {
        it.class.starts_with(KAFKAS_PACKAGE) || it.class.ends_with(".Krb5LoginModule")
    };
    match found.iter().find(|it| !is_known(it)) {
        Some(other) => Err(format!(
            "listener {name} has the login module {}, and corelog runs no Java: use Kafka's own",
            quote(&other.class)
        )),
        None => Ok(found),
    }
}

fn sections(text: &str) -> Option<BTreeMap<String, Vec<Module>>> {
    let (mut tokens, mut sections) = (tokens(text)?, BTreeMap::new());
    while tokens.peek().is_some() {
        let name = word(&mut tokens)?;
        tokens.next_if_eq(&Token::Mark('{'))?;
        sections.insert(name, modules(&mut tokens)?);
        tokens.next_if_eq(&Token::Mark('}'))?;
        tokens.next_if_eq(&Token::Mark(';'));
    }
    Some(sections)
}

fn modules(tokens: &mut Tokens) -> Option<Vec<Module>> {
    let mut modules = Vec::new();
    while let Some(class) = word(tokens) {
        let flag = word(tokens)?.to_lowercase();
        ["required", "requisite", "sufficient", "optional"].contains(&&*flag).then_some(())?;
        let mut options = BTreeMap::new();
        while let Some(name) = word(tokens) {
            tokens.next_if_eq(&Token::Mark('='))?;
            options.insert(name, word(tokens)?);
        }
        tokens.next_if_eq(&Token::Mark(';'));
        modules.push(Module { class, options });
    }
    Some(modules)
}

fn word(tokens: &mut Tokens) -> Option<String> {
    match tokens.next_if(|it| matches!(it, Token::Word(_)))? {
        Token::Word(word) => Some(word),
        Token::Mark(_) => None,
    }
}

fn tokens(mut rest: &str) -> Option<Tokens> {
    const MARKS: &str = "=;{}";
    let mut tokens = Vec::new();
    while let Some(first) = rest.trim_start().chars().next() {
        rest = rest.trim_start();
        if rest.starts_with("/*") {
            rest = rest.split_once("*/")?.1;
        } else if first == '/' || (first == '#' && tokens.last() != Some(&Token::Mark('='))) {
            rest = rest.split_once('\n').unwrap_or_default().1;
        } else if MARKS.contains(first) {
            tokens.push(Token::Mark(first));
            rest = &rest[1..];
        } else if first == '"' || first == '\'' {
            let (mut characters, mut word) = (rest[1..].chars(), String::new());
            loop {
                match characters.next()? {
                    '\\' => word.push(match characters.next()? {
                        'n' => '\n',
                        'r' => '\r',
                        't' => '\t',
                        other => other,
                    }),
                    end if end == first => break,
                    other => word.push(other),
                }
            }
            tokens.push(Token::Word(word));
            rest = characters.as_str();
        } else {
            // Quotes that a word processor has curled would become part of a password.
            (!"“”‘’".contains(first)).then_some(())?;
            let end = rest
                .find(|it: char| it.is_whitespace() || MARKS.contains(it))
                .unwrap_or(rest.len());
            tokens.push(Token::Word(rest[..end].to_owned()));
            rest = &rest[end..];
        }
    }
    Some(tokens.into_iter().peekable())
}
