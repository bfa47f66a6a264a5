//! The progress line on standard error. Progress that cannot be shown is no reason to stop, so
//! nothing here fails.

use std::io::{self, IsTerminal, Write};

const ERASE_LINE: &str = "\r\x1b[K";

/// Rewrites the line on a terminal, and elsewhere adds one.
pub fn show(text: &str) {
    if io::stderr().is_terminal() {
        refresh(text);
    } else {
        let _ = writeln!(io::stderr(), "{text}");
    }
}

/// Rewrites the line on a terminal, with a change that is not worth a line of a log.
pub fn refresh(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "{ERASE_LINE}{text}");
    }
}

pub fn clear() {
    refresh("");
}
