//! Standard output for people and for scripts: lines, tables and JSON.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::os::fd::AsFd;

use anyhow::{Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;

use super::table::{self, Align};

/// What a table shows where there is no value.
pub const ABSENT: &str = "-";

/// Ends a command quietly when nothing reads its output any more.
#[derive(Debug, thiserror::Error)]
#[error("the reader of the output has gone")]
pub struct PipeClosed;

/// Buffered standard output.
pub struct Output(BufWriter<StdoutLock<'static>>);

impl Output {
    pub fn new() -> Self {
        Self(BufWriter::with_capacity(64 << 10, io::stdout().lock()))
    }

    pub fn line(&mut self, line: impl AsRef<[u8]>) -> Result<()> {
        self.0.write_all(line.as_ref()).and_then(|()| self.0.write_all(b"\n")).map_err(failure)
    }

    /// One JSON document on one line.
    pub fn json(&mut self, document: &impl Serialize) -> Result<()> {
        self.line(serde_json::to_vec(document)?)
    }

    /// The answer of a command that changes something.
    pub fn report(&mut self, json: bool, document: &impl Serialize, sentence: &str) -> Result<()> {
        if json { self.json(document) } else { self.line(escape(sentence)) }
    }

    pub fn table<const COLUMNS: usize>(
        &mut self,
        headings: [&str; COLUMNS],
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) -> Result<()> {
        let mut lines = vec![headings.map(str::to_owned)];
        lines.extend(rows.into_iter().map(|row| row.map(escape)));
        table::lines(&lines, Align::Left).try_for_each(|line| self.line(line))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.0.flush().map_err(failure)
    }

    /// Notices a reader that has gone while there is nothing to write, as after `| head -1`.
    pub fn check_reader(&self) -> Result<()> {
        let mut watched = [PollFd::new(self.0.get_ref().as_fd(), PollFlags::empty())];
        // With no event asked for, only an error or a hang-up counts as ready.
        match poll(&mut watched, PollTimeout::ZERO) {
            Ok(1) => Err(PipeClosed.into()),
            _ => Ok(()),
        }
    }
}

fn failure(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::BrokenPipe => PipeClosed.into(),
        _ => anyhow!("cannot write the output: {error}"),
    }
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", escape(message));
}

/// Spells out control characters, changes of writing direction and bytes that are not UTF-8, so
/// that text can neither break a line nor drive the terminal.
pub fn escape(text: impl AsRef<[u8]>) -> String {
    let mut escaped = String::with_capacity(text.as_ref().len());
    for chunk in text.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_ascii_control() {
                escaped.extend((character as u8).escape_ascii().map(char::from));
            } else if character.is_control() || reorders {
                escaped.extend(character.escape_unicode());
            } else {
                escaped.push(character);
            }
        }
        escaped.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    escaped
}

pub fn cell(value: Option<impl Display>) -> String {
    value.map_or(ABSENT.to_owned(), |value| value.to_string())
}

/// A list in one cell.
pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    cell((!items.is_empty()).then(|| items.join(",")))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
