//! The names and the bytes that every part of storage agrees on. `docs/formats.md` describes them.

pub mod address;
pub mod layout;
pub mod manifest;
pub mod mirror;
pub mod stored;
