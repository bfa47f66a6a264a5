//! Zstandard: one frame or several in a row.
//!
//! A frame is decoded in one call, which uses the output as its window, so the window size that a
//! frame claims allocates nothing.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use zstd::zstd_safe::{CCtx, DCtx, compress_bound, find_frame_compressed_size, get_error_name};

use super::output::{Failure, Output, invalid, take};

/// `ZSTD_error_dstSize_tooSmall` as the library returns it. Codes below 100 are stable.
const OUTPUT_TOO_SMALL: usize = 70_usize.wrapping_neg();
const SINGLE_SEGMENT: u8 = 0x20;
/// The descriptor of a 128 MiB window, the most that consumers' streaming decoders accept.
const MAX_WINDOW: u8 = (27 - 10) << 3;

thread_local! {
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

pub(super) fn decode(input: &Bytes, output: &mut Output) -> Result<(), Failure> {
    let mut rest = &input[..];
    while !rest.is_empty() {
        let [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] = *rest else {
            return Err(invalid("it holds something other than frames"));
        };
        if flags & SINGLE_SEGMENT == 0 && window > MAX_WINDOW {
            return Err(invalid("a frame's window is over 128 MiB"));
        }
        let len = find_frame_compressed_size(rest).map_err(|code| invalid(get_error_name(code)))?;
        decode_frame(take(&mut rest, len)?, output)?;
    }
    Ok(())
}

/// Starts over whenever the buffer has to double, which at most doubles the work.
fn decode_frame(frame: &[u8], output: &mut Output) -> Result<(), Failure> {
    loop {
        match DECODER.with_borrow_mut(|decoder| decoder.decompress(output.room(), frame)) {
            Ok(bytes) => {
                output.advance(bytes);
                return Ok(());
            }
            Err(OUTPUT_TOO_SMALL) => output.grow()?,
            Err(code) => return Err(invalid(get_error_name(code))),
        }
    }
}

pub(super) fn encode(plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoded = Vec::with_capacity(compress_bound(plain.len()));
    ENCODER
        .with_borrow_mut(|encoder| encoder.compress(&mut encoded, plain, level))
        .map_err(|code| io::Error::other(get_error_name(code)))?;
    encoded.shrink_to_fit();
    Ok(encoded)
}
