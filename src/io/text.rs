//! Text as people save it: UTF-8, with or without a byte-order mark, or the marked UTF-16 that
//! PowerShell's `>` and Notepad write. Every file that users write is read through here.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use bytesize::ByteSize;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Why there is no text. It never quotes the source, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over {}", ByteSize(*.limit_bytes))]
    TooLong { limit_bytes: u64 },
    #[error("it is not text: save it as UTF-8")]
    NotText,
}

/// The source without its mark, and in UTF-8 if the mark says UTF-16. Other bytes pass unchecked.
pub fn decode(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// A whole file, whose text may take up to `limit_bytes` in UTF-8. Lines end in LF or CRLF.
pub fn read(path: &Path, limit_bytes: u64) -> Result<String, TextError> {
    read_with(File::open(path)?, limit_bytes, |text, bytes| text.read_to_end(bytes)).map(with_lf)
}

/// The same for Java's files, which are in Latin-1 unless they are UTF-8 or marked.
pub fn read_java(path: &Path, limit_bytes: u64) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    File::open(path)?.take(2 * limit_bytes + 3).read_to_end(&mut bytes)?;
    if Encoding::for_bom(&bytes).is_none() && str::from_utf8(&bytes).is_err() {
        bytes = encoding_rs::mem::decode_latin1(&bytes).into_owned().into_bytes();
    }
    read_with(&bytes[..], limit_bytes, |text, bytes| text.read_to_end(bytes)).map(with_lf)
}

/// The first line, with its ending. What follows it need not be text, nor have arrived.
pub fn first_line(source: impl Read, limit_bytes: u64) -> Result<String, TextError> {
    let text =
        with_lf(read_with(source, limit_bytes, |text, bytes| text.read_until(b'\n', bytes))?);
    Ok(text.split_inclusive('\n').next().unwrap_or_default().to_owned())
}

/// Turns each CR that ends a line by itself into LF.
fn with_lf(text: String) -> String {
    Vec::from_iter(text.split("\r\n").map(|part| part.replace('\r', "\n"))).join("\r\n")
}

/// What to add to a message about `text`, if it has a space that only looks like one.
pub fn odd_space_note(text: &str) -> &'static str {
    match text.contains(['\u{a0}', '\u{2007}', '\u{202f}']) {
        true => " (it has a no-break space: type a plain one)",
        false => "",
    }
}

fn read_with(
    source: impl Read,
    limit_bytes: u64,
    read: impl FnOnce(&mut dyn BufRead, &mut Vec<u8>) -> io::Result<usize>,
) -> Result<String, TextError> {
    let (mut source, mut bytes) = (BufReader::new(source), Vec::new());
    // UTF-8 never has these, and the decoder would wait for three bytes before it gave any.
    if !matches!(source.fill_buf()?.first(), Some(0xfe | 0xff)) {
        read(&mut source.take(limit_bytes + 1), &mut bytes)?;
        return checked(bytes, limit_bytes);
    }
    read(&mut BufReader::new(decode(source).take(limit_bytes + 1)), &mut bytes)?;
    // The decoder puts this for what is not UTF-16, such as a line that `echo >>` has added.
    let text = checked(bytes, limit_bytes)?;
    if text.contains(char::REPLACEMENT_CHARACTER) { Err(TextError::NotText) } else { Ok(text) }
}

fn checked(bytes: Vec<u8>, limit_bytes: u64) -> Result<String, TextError> {
    if bytes.len() as u64 > limit_bytes {
        return Err(TextError::TooLong { limit_bytes });
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    // A tool that takes a mark for text saves it behind a mark of its own.
    Ok(text.ok_or(TextError::NotText)?.trim_start_matches('\u{feff}').to_owned())
}

/// For input that must reach its reader byte for byte: the length of the UTF-8 mark that it starts
/// with, if any. `None` if it is marked as UTF-16.
pub fn utf8_mark_len(start: &[u8]) -> Option<usize> {
    let (encoding, len) = Encoding::for_bom(start).unwrap_or((UTF_8, 0));
    (encoding == UTF_8).then_some(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "a = \"é𝄞\"\r\nb\n";

    fn read_saved(bytes: &[u8], limit_bytes: u64) -> Result<String, TextError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path(), limit_bytes)
    }

    #[test]
    fn text_is_the_same_however_it_was_saved() {
        let marked = format!("\u{feff}{TEXT}");
        for saved in [
            Vec::from(TEXT),
            Vec::from(&*marked),
            Vec::from(format!("\u{feff}{marked}")),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(read_saved(&saved, 100).unwrap(), TEXT, "{saved:x?}");
            assert_eq!(first_line(&saved[..], 100).unwrap(), "a = \"é𝄞\"\r\n", "{saved:x?}");
        }
        for short in ["", "a", "ab"] {
            assert_eq!(read_saved(short.as_bytes(), 100).unwrap(), short);
        }
    }

    #[test]
    fn a_lone_cr_ends_a_line() {
        assert_eq!(read_saved(b"a\rb\r\nc\r", 100).unwrap(), "a\nb\r\nc\n");
        assert_eq!(first_line(&b"a\rb\r"[..], 100).unwrap(), "a\n");
    }

    #[test]
    fn other_encodings_are_refused_and_not_guessed() {
        for saved in [
            &b"caf\xe9"[..],
            b"\xef\xbb\xbfcaf\xe9",
            b"a\0b\0",
            b"\xff\xfe\0\0a\0\0\0",
            b"\xff\xfea\0\n",
        ] {
            assert!(matches!(read_saved(saved, 100), Err(TextError::NotText)), "{saved:x?}");
        }
        assert_eq!(first_line(&b"a\ncaf\xe9"[..], 100).unwrap(), "a\n");
    }

    #[test]
    fn a_short_line_is_given_while_its_pipe_stays_open() {
        let (reader, mut writer) = io::pipe().unwrap();
        io::Write::write_all(&mut writer, b"x\n").unwrap();
        assert_eq!(first_line(reader, 100).unwrap(), "x\n");
    }

    #[test]
    fn the_limit_is_inclusive() {
        assert_eq!(read_saved(b"abcd", 4).unwrap(), "abcd");
        assert!(matches!(read_saved(b"abcde", 4), Err(TextError::TooLong { .. })));
        assert!(matches!(first_line(io::repeat(b'a'), 4), Err(TextError::TooLong { .. })));
    }
}
