//! Snappy: one raw block as librdkafka writes it, or blocks in the framing of Java's xerial library.

use std::io;

use bytes::Bytes;
use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::output::{Failure, Output, invalid, take, take_array};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The framing's version, and the oldest version that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest element turns 3 bytes into 64.
const MAX_RATIO: usize = 22;

pub(super) fn decode(input: &Bytes, output: &mut Output) -> Result<(), Failure> {
    let Some(mut rest) = input.strip_prefix(XERIAL_MAGIC) else {
        return decode_block(input, output);
    };
    if i32::from_be_bytes(take_array(&mut rest)?) < 1 {
        return Err(invalid("the framing's version is below 1"));
    }
    take_array::<4>(&mut rest)?;
    while !rest.is_empty() {
        let len = u32::from_be_bytes(take_array(&mut rest)?);
        decode_block(take(&mut rest, len as usize)?, output)?;
    }
    Ok(())
}

fn decode_block(block: &[u8], output: &mut Output) -> Result<(), Failure> {
    let claimed = decompress_len(block).map_err(invalid)?;
    if claimed > block.len().saturating_mul(MAX_RATIO) {
        return Err(invalid("a block claims more bytes than it can hold"));
    }
    Decoder::new().decompress(block, output.extend(claimed)?).map(drop).map_err(invalid)
}

pub(super) fn encode(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoded = [XERIAL_MAGIC, &XERIAL_VERSIONS].concat();
    let mut encoder = Encoder::new();
    for block in plain.chunks(BLOCK_BYTES) {
        let start = encoded.len() + size_of::<u32>();
        encoded.resize(start + max_compress_len(block.len()), 0);
        let len = encoder.compress(block, &mut encoded[start..])?;
        encoded[start - size_of::<u32>()..start].copy_from_slice(&(len as u32).to_be_bytes());
        encoded.truncate(start + len);
    }
    Ok(encoded)
}
