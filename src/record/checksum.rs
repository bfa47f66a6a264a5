//! A batch's CRC-32C, and how to carry it across a change of header without reading the body.

use super::BatchHeader;
use super::header::{CHECKED_FROM, HEADER_BYTES};

/// The Castagnoli polynomial. As in a CRC, the top bit is the coefficient of x^0.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Entry `n` is x^(8 * 2^n): what appending 2^n zero bytes multiplies a remainder by.
const ZERO_RUNS: [u32; 31] = {
    let mut powers = [1 << (31 - 8); 31];
    let mut n = 1;
    while n < powers.len() {
        powers[n] = multiply(powers[n - 1], powers[n - 1]);
        n += 1;
    }
    powers
};

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right * (left >> 31);
        right = (right >> 1) ^ (POLYNOMIAL * (right & 1));
        left <<= 1;
    }
    product
}

/// The CRC of some bytes and then `bytes`, given the CRC of the first.
pub fn crc_append(crc: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc, bytes)
}

fn of_header(header: &BatchHeader) -> u32 {
    crc32c::crc32c(&header.to_bytes()[CHECKED_FROM..])
}

pub(super) fn compute(header: &BatchHeader, body: &[u8]) -> u32 {
    crc_append(of_header(header), body)
}

/// The CRC of the batch that `old` heads once `new` heads it instead.
///
/// A CRC is linear, so it changes by the headers' difference shifted past the body. That spares a
/// second pass, and a body damaged since it was checked does not gain a valid CRC.
/// `crc32c_combine` would do, but it builds its matrices anew on every call.
pub(super) fn patch(old: &BatchHeader, new: &BatchHeader) -> u32 {
    let body_bytes = old.size() - HEADER_BYTES;
    let runs = ZERO_RUNS.iter().enumerate().filter(|(n, _)| (body_bytes >> n) & 1 == 1);
    old.crc ^ runs.fold(of_header(old) ^ of_header(new), |crc, (_, &run)| multiply(crc, run))
}
