//! Reads Java's properties files.

use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::Problems;
use super::entry::Entry;
use crate::io::text;

pub(super) const FILE_BYTES_MAX: u64 = 1 << 20;

/// Each key and value in a file, in order.
pub fn read(path: &Path, problems: &mut Problems) -> Vec<Entry> {
    let (name, text) = (path.display(), text::read_java(path, FILE_BYTES_MAX));
    let text = problems
        .note(text.map_err(|error| format!("cannot read the settings file {name}: {error}")));
    parse(&text.unwrap_or_default(), |line| format!("{name}:{line}"), problems)
}

pub(super) fn parse(
    text: &str,
    origin: impl Fn(usize) -> String,
    problems: &mut Problems,
) -> Vec<Entry> {
    // The library would drop a last line that ends in a backslash.
    let (text, mut entries) = (format!("{text}\n\n"), Vec::new());
    let lines = Vec::from_iter(text.lines());
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(|line| (line.line_number(), line.consume_content())) {
            Ok((number, LineContent::KVPair(key, value))) => {
                entries.push(Entry::new(key, value, origin(number)))
            }
            Ok(_) => {}
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                // It also looks for escapes in comments, which Java does not.
                if !lines.get(number - 1).is_some_and(|it| it.trim_start().starts_with(['#', '!']))
                {
                    problems.add(format!(
                        "{}: \\u must be followed by a character's four hexadecimal digits; write \\\\ for a backslash",
                        origin(number)
                    ));
                }
            }
        }
    }
    entries
}
