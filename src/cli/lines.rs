//! Lines of standard input. A thread reads ahead, so the caller can tell when it would have to wait.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::io::text;

/// Kafka's default limit on a whole request.
const LINE_BYTES_MAX: usize = 100 << 20;
const BUFFER_BYTES: usize = 256 << 10;
const RUNS_AHEAD_MAX: usize = 4;

/// Lines that arrived together, without their endings. An error is the last of the input.
type Run = Vec<Result<Vec<u8>>>;

/// The lines of standard input, as bytes.
pub struct Lines(Receiver<Run>);

impl Lines {
    pub fn from_stdin() -> Self {
        let (sender, receiver) = sync_channel(RUNS_AHEAD_MAX);
        thread::spawn(move || {
            let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin());
            let mut run = Run::new();
            let mut is_first = true;
            while let Some(line) = read_line(&mut input, is_first).transpose() {
                let failed = line.is_err();
                match line {
                    Ok((text, false)) if is_first && str::from_utf8(&text).is_ok() => {
                        // The whole input is text without an LF, so any CR in it ends a line.
                        let lines =
                            text.strip_suffix(b"\r").unwrap_or(&text).split(|it| *it == b'\r');
                        run.extend(lines.map(|line| Ok(line.to_vec())));
                    }
                    line => run.push(line.map(|(line, _)| line)),
                }
                is_first = false;
                if !failed && input.buffer().contains(&b'\n') {
                    continue;
                }
                if sender.send(std::mem::take(&mut run)).is_err() || failed {
                    break;
                }
            }
        });
        Self(receiver)
    }

    /// The next lines, or `None` at the end. If none are ready, `before_waiting` is called first.
    pub fn next(&self, before_waiting: impl FnOnce() -> Result<()>) -> Result<Option<Run>> {
        match self.0.try_recv() {
            Err(TryRecvError::Empty) => before_waiting().map(|()| self.0.recv().ok()),
            ready => Ok(ready.ok()),
        }
    }
}

/// It also says whether the line has ended in an LF.
fn read_line(input: &mut impl BufRead, is_first: bool) -> Result<Option<(Vec<u8>, bool)>> {
    let mut line = Vec::new();
    let mut bounded = input.take(LINE_BYTES_MAX as u64 + 1);
    bounded.read_until(b'\n', &mut line).context("cannot read standard input")?;
    ensure!(line.len() <= LINE_BYTES_MAX, "it is longer than {} MiB", LINE_BYTES_MAX >> 20);
    if is_first {
        let mark_len = text::utf8_mark_len(&line)
            .context("the input is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`")?;
        line.drain(..mark_len);
    }
    if line.is_empty() {
        return Ok(None);
    }
    let has_ended = line.pop_if(|last| *last == b'\n').is_some();
    if has_ended {
        line.pop_if(|last| *last == b'\r');
    }
    Ok(Some((line, has_ended)))
}
