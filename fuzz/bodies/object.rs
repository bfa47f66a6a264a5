//! What an object store gives back: keys, and objects whose checksum is right.

use bytes::Bytes;
use corelog::protocol::Message;
use corelog::remote::layout;
use corelog::remote::objects::{Indexes, Manifest, Page, decode, encode};

/// The first byte chooses the kind. What is understood must be written back to the same meaning.
pub fn object(input: &[u8]) {
    let Some((kind, fields)) = input.split_first() else { return };
    let body = [b"CLRS\x01", fields].concat();
    let sealed = Bytes::from([&body[..], &crc32c::crc32c(&body).to_be_bytes()].concat());
    match kind % 4 {
        0 => round_trip::<Manifest>(&sealed),
        1 => round_trip::<Page>(&sealed),
        2 => round_trip::<Indexes>(&sealed),
        _ => {
            if let Some((home, id, Some(kind))) = layout::parse(&String::from_utf8_lossy(fields)) {
                assert_eq!(layout::parse(&home.key(id, kind)), Some((home, id, Some(kind))));
            }
        }
    }
}

fn round_trip<T: Message + PartialEq>(sealed: &Bytes) {
    if let Ok(read) = decode::<T>("", sealed) {
        assert!(decode::<T>("", &encode(&read)).unwrap() == read);
    }
}
