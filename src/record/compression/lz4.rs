//! LZ4: one frame of independent blocks, which is all that Java's consumer reads.
//!
//! The frame is parsed here because `lz4_flex`'s reader allocates by the block size that a frame
//! claims, and accepts frames that Java cannot read: legacy, linked, or without an end mark.

use std::io::{self, Write};

use bytes::Bytes;
use lz4_flex::block::{DecompressError, decompress_into};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::output::{Failure, Output, invalid, take, take_array};

const MAGIC: u32 = 0x184d_2204;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// The other flags: version 1, independent blocks, no dictionary.
const REQUIRED_FLAGS: u8 = 0x60;
/// Marks, in its length, a block that is not compressed.
const STORED: u32 = 1 << 31;

struct Descriptor {
    flags: u8,
    max_block_bytes: usize,
    content_bytes: Option<u64>,
}

fn read_descriptor(input: &mut &[u8]) -> Result<Descriptor, Failure> {
    if u32::from_le_bytes(take_array(input)?) != MAGIC {
        return Err(invalid("it does not start with a frame"));
    }
    let start = *input;
    let [flags, block_size] = take_array(input)?;
    if flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) != REQUIRED_FLAGS {
        return Err(invalid("the frame must be version 1, of independent blocks, no dictionary"));
    }
    if !matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70) {
        return Err(invalid("the frame's block size is unknown"));
    }
    let content_bytes = match flags & CONTENT_SIZE {
        0 => None,
        _ => Some(u64::from_le_bytes(take_array(input)?)),
    };
    let hash = XxHash32::oneshot(0, &start[..start.len() - input.len()]);
    if take_array(input)? != [(hash >> 8) as u8] {
        return Err(invalid("the frame descriptor's checksum is wrong"));
    }
    Ok(Descriptor { flags, max_block_bytes: 1 << (8 + 2 * (block_size >> 4)), content_bytes })
}

pub(super) fn decode(input: &Bytes, output: &mut Output) -> Result<(), Failure> {
    let input = &mut &input[..];
    let Descriptor { flags, max_block_bytes, content_bytes } = read_descriptor(input)?;
    loop {
        let word = u32::from_le_bytes(take_array(input)?);
        if word == 0 {
            break;
        }
        let block = take(input, (word & !STORED) as usize)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            check_hash(input, block)?;
        }
        let before = output.filled().len();
        if word & STORED == 0 {
            decode_block(block, output)?;
        } else {
            output.extend(block.len())?.copy_from_slice(block);
        }
        // Java takes an empty block for the end mark.
        if block.is_empty() || block.len().max(output.filled().len() - before) > max_block_bytes {
            return Err(invalid("a block is empty or larger than its frame allows"));
        }
    }
    if flags & CONTENT_CHECKSUM != 0 {
        check_hash(input, output.filled())?;
    }
    if content_bytes.is_some_and(|bytes| bytes != output.filled().len() as u64) {
        return Err(invalid("the frame's content size is wrong"));
    }
    if !input.is_empty() {
        return Err(invalid("bytes follow the frame"));
    }
    Ok(())
}

fn decode_block(block: &[u8], output: &mut Output) -> Result<(), Failure> {
    loop {
        match decompress_into(block, output.room()) {
            Ok(bytes) => {
                output.advance(bytes);
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) => output.grow()?,
            Err(error) => return Err(invalid(error)),
        }
    }
}

fn check_hash(input: &mut &[u8], covered: &[u8]) -> Result<(), Failure> {
    if u32::from_le_bytes(take_array(input)?) != XxHash32::oneshot(0, covered) {
        return Err(invalid("a checksum is wrong"));
    }
    Ok(())
}

/// Kafka gives its default level to the fast encoder, and any other to the thorough one.
pub(super) const FAST_LEVEL: i32 = 9;

pub(super) fn encode(plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    if level != FAST_LEVEL {
        let mut encoder = ::lz4::EncoderBuilder::new()
            .level(level as u32)
            .block_size(::lz4::BlockSize::Max64KB)
            .block_mode(::lz4::BlockMode::Independent)
            .block_checksum(::lz4::liblz4::BlockChecksum::NoBlockChecksum)
            .checksum(::lz4::ContentChecksum::NoChecksum)
            .build(Vec::new())?;
        encoder.write_all(plain)?;
        let (encoded, outcome) = encoder.finish();
        return outcome.map(|()| encoded);
    }
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}
