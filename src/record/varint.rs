//! The zigzag varints and length-prefixed fields inside a record. Readers advance their input.

#[inline(always)]
pub(super) fn read_long(input: &mut &[u8]) -> Option<i64> {
    read::<10>(input)
}

#[inline(always)]
pub(super) fn read_int(input: &mut &[u8]) -> Option<i32> {
    read::<5>(input)?.try_into().ok()
}

#[inline(always)]
fn read<const MAX_BYTES: usize>(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for index in 0..MAX_BYTES {
        let byte = *input.get(index)?;
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

/// Reads a length and that many bytes. The inner `None` is a null field.
///
/// Only -1 means null: Java takes any negative length so, but librdkafka does not.
#[inline(always)]
pub(super) fn read_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let len = read_int(input)?;
    if len == -1 {
        return Some(None);
    }
    let (field, rest) = input.split_at_checked(usize::try_from(len).ok()?)?;
    *input = rest;
    Some(Some(field))
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline]
pub(super) fn write(output: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        output.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    output.push(rest as u8);
}

#[inline]
pub(super) fn write_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    write(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}
