//! Makes checksums right again after an edit, so that the fuzzer reaches the code behind them.
//! It follows docs/formats.md and shares no code with the broker.

use crc32c::{crc32c, crc32c_append};

const BATCH_HEADER_BYTES: usize = 61;
const FRAME_HEADER_BYTES: usize = 49;
const ENTRY_PREFIX_BYTES: usize = 21;
const BLOCK_BYTES: usize = 4096;

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// Reseals the batch at the front of `bytes`, and gives its size.
pub fn batch(bytes: &mut [u8]) -> Option<usize> {
    let size = number(bytes, 8).map(|length| length + 12)?;
    let batch = bytes.get_mut(..size).filter(|_| size >= BATCH_HEADER_BYTES)?;
    let crc = crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    Some(size)
}

pub fn segment(mut bytes: &mut [u8]) {
    while let Some(size) = batch(bytes) {
        bytes = &mut bytes[size..];
    }
}

/// A manifest or a checkpoint.
pub fn mirrored(bytes: &mut [u8]) {
    if let Some((content, crc)) = bytes.split_last_chunk_mut() {
        *crc = crc32c(content).to_be_bytes();
    }
}

pub fn journal(bytes: &mut [u8], salt: u64, file: u32) {
    for position in (0..bytes.len()).step_by(BLOCK_BYTES) {
        let seed = [salt.to_be_bytes(), (u64::from(file) << 32 | position as u64).to_be_bytes()];
        frame(&mut bytes[position..], crc32c(seed.as_flattened()));
    }
}

fn frame(bytes: &mut [u8], mut crc: u32) -> Option<()> {
    let len = number(bytes, 24).filter(|_| bytes.starts_with(b"CLJF"))?;
    let (header, mut entries) = bytes.get_mut(..len)?.split_at_mut_checked(FRAME_HEADER_BYTES)?;
    while let Some(&kind) = entries.first() {
        let payload = entries.get_mut(ENTRY_PREFIX_BYTES..)?;
        let (covered, size) = match kind {
            1 | 2 => (BATCH_HEADER_BYTES, batch(payload)?),
            3 | 4 => (BATCH_HEADER_BYTES, BATCH_HEADER_BYTES),
            _ => change_size(payload).map(|size| (size, size))?,
        };
        crc = crc32c_append(crc, entries.get(..ENTRY_PREFIX_BYTES + covered)?);
        entries = entries.get_mut(ENTRY_PREFIX_BYTES + size..)?;
    }
    let (fields, stored) = header.split_last_chunk_mut()?;
    *stored = crc32c_append(crc, fields).to_be_bytes();
    Some(())
}

fn change_size(change: &[u8]) -> Option<usize> {
    Some(match change.first()? {
        1 => 13 + number(change, 1)?,
        2 => 2,
        3 | 5 | 7 => 9,
        4 => 29,
        6 => {
            let second_option = 50 + 8 * usize::from(*change.get(49)?);
            second_option + 9 + 4 * usize::from(*change.get(second_option)?)
        }
        _ => 1,
    })
}
