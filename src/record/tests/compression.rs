//! The variants of each codec that clients write, and streams that lie about their size.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::super::compression::compress;
use super::*;

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fn decode(compression: Compression, stream: &[u8], limit: usize) -> Result<Bytes, BatchError> {
    let batch = edited(&at_times(&[NOW]), |header, body| {
        (header.attributes, *body) = (compression as i16, stream.to_vec());
    });
    decompress(&batch, limit)
}

fn is_invalid(compression: Compression, stream: &[u8]) -> bool {
    matches!(decode(compression, stream, LIMIT), Err(BatchError::Compressed { .. }))
}

/// Several blocks' worth: half that no codec can shrink, half that all can.
fn sample() -> Vec<u8> {
    let mut bytes = vec![0; 150_000];
    Rng::with_seed(1).fill(&mut bytes[..75_000]);
    bytes
}

fn lz4(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_limit_is_exact_and_a_refusal_does_not_spoil_the_next_batch() {
    let plain = sample();
    for compression in CODECS {
        let stream = compress(compression.into(), plain.clone().into());
        for limit in [0, plain.len() - 1] {
            assert_eq!(decode(compression, &stream, limit), Err(BatchError::Oversized { limit }));
        }
        assert_eq!(decode(compression, &stream, plain.len()).unwrap(), plain, "{compression}");
    }
}

#[test]
fn a_bomb_is_too_large() {
    for compression in CODECS {
        let mut builder = BatchBuilder::new(compression);
        builder.push(NOW, None, Some(&vec![0; 2 * LIMIT]), &[]);
        let bomb = builder.finish();
        assert!(bomb.header.size() < RULES.max_batch_bytes);
        assert_eq!(produce(&bomb, &RULES), Err(ErrorCode::MESSAGE_TOO_LARGE), "{compression}");
    }
}

#[test]
fn a_cut_or_padded_stream_is_refused() {
    let records = read(&at_times(&[NOW, NOW]));
    for compression in CODECS {
        let batch = build(compression, &records);
        for len in (0..batch.body.len() + 9).filter(|&len| len != batch.body.len()) {
            let result = produce(&edited(&batch, |_, body| body.resize(len, 0)), &RULES);
            assert_eq!(result, Err(ErrorCode::INVALID_RECORD), "{compression} at {len} bytes");
        }
    }
}

#[test]
fn gzip_members_and_zstd_frames_may_follow_one_another() {
    for compression in [Compression::Gzip, Compression::Zstd] {
        let parts = [b"one", b"two"].map(|part| compress(compression.into(), part.to_vec().into()));
        assert_eq!(decode(compression, &parts.concat(), LIMIT).unwrap(), "onetwo");
    }
}

#[test]
fn raw_snappy_is_read_but_its_claimed_size_is_not_trusted() {
    let stream = snap::raw::Encoder::new().compress_vec(&sample()).unwrap();
    assert_eq!(decode(Compression::Snappy, &stream, LIMIT).unwrap(), sample());
    assert!(is_invalid(Compression::Snappy, &[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]));
}

#[test]
fn lz4_checksums_are_checked_and_linked_blocks_refused() {
    let plain = sample();
    let small = || FrameInfo::new().block_size(BlockSize::Max64KB);
    let large = FrameInfo::new().block_size(BlockSize::Max4MB).content_size(Some(150_000));
    for frame in [small().block_checksums(true), large.content_checksum(true)] {
        let mut stream = lz4(frame, &plain);
        assert_eq!(decode(Compression::Lz4, &stream, plain.len()).unwrap(), plain);
        stream[1000] ^= 1;
        assert!(is_invalid(Compression::Lz4, &stream));
    }
    assert!(is_invalid(Compression::Lz4, &lz4(small().block_mode(BlockMode::Linked), &plain)));
}

#[test]
fn a_zstd_window_may_exceed_our_limit_but_not_a_consumers() {
    // A frame with a window of 2^`log` bytes and one raw block.
    let frame = |log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 0x09, 0, 0, b'x'];
    assert_eq!(decode(Compression::Zstd, &frame(27), 1).unwrap(), "x");
    assert!(is_invalid(Compression::Zstd, &frame(28)));
}
