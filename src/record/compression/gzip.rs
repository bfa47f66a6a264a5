//! gzip: one member or several in a row, as Java reads it.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::output::{Failure, Output, invalid};

type Decoder = GzDecoder<Reader<Bytes>>;

thread_local! {
    static DECODER: RefCell<Decoder> = RefCell::new(GzDecoder::new(Bytes::new().reader()));
}

pub(super) fn decode(input: &Bytes, output: &mut Output) -> Result<(), Failure> {
    DECODER.with_borrow_mut(|decoder| {
        let mut rest = input.clone();
        loop {
            decoder.reset(rest.reader());
            let result = decode_member(decoder, output);
            // Taken back even on failure, or the decoder would keep the request's buffer alive.
            rest = std::mem::take(decoder.get_mut().get_mut());
            if result.is_err() || rest.is_empty() {
                return result;
            }
        }
    })
}

fn decode_member(decoder: &mut Decoder, output: &mut Output) -> Result<(), Failure> {
    loop {
        if output.room().is_empty() && output.grow().is_err() {
            // Ending exactly at the limit is allowed.
            let more = decoder.read(&mut [0]).map_err(invalid)?;
            return if more == 0 { Ok(()) } else { Err(Failure::Limit) };
        }
        match decoder.read(output.room()).map_err(invalid)? {
            0 => return Ok(()),
            bytes => output.advance(bytes),
        }
    }
}

pub(super) fn encode(plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let level = u32::try_from(level).map(flate2::Compression::new).unwrap_or_default();
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(plain)?;
    encoder.finish()
}
