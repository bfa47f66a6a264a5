//! A sparse run of bytes, held as shared slices. Holes read as zeros and cost nothing.

use std::collections::BTreeMap;

use bytes::Bytes;

/// Pieces that do not overlap, by position.
#[derive(Clone, Default)]
pub(super) struct Extents(BTreeMap<u64, Bytes>);

impl Extents {
    pub fn write(&mut self, position: u64, bytes: Bytes) {
        let end = position + bytes.len() as u64;
        self.split_at(position);
        self.split_at(end);
        while let Some((&start, _)) = self.0.range(position..end).next() {
            self.0.remove(&start);
        }
        if !bytes.is_empty() {
            self.0.insert(position, bytes);
        }
    }

    /// Drops everything from `position` on.
    pub fn cut(&mut self, position: u64) {
        self.split_at(position);
        self.0.split_off(&position);
    }

    fn split_at(&mut self, position: u64) {
        if let Some((&start, piece)) = self.0.range_mut(..position).next_back()
            && position - start < piece.len() as u64
        {
            let tail = piece.split_off((position - start) as usize);
            self.0.insert(position, tail);
        }
    }

    /// Whether the range has no hole.
    pub fn covers(&self, position: u64, len: usize) -> bool {
        let mut end = position + len as u64;
        for (&start, piece) in self.0.range(..end).rev() {
            if end <= position || start + (piece.len() as u64) < end {
                break;
            }
            end = start;
        }
        end <= position
    }

    pub fn read(&self, position: u64, len: usize) -> Vec<u8> {
        let end = position + len as u64;
        let mut bytes = vec![0; len];
        for (&start, piece) in self.0.range(..end).rev() {
            let (from, to) = (start.max(position), end.min(start + piece.len() as u64));
            if from >= to {
                break;
            }
            bytes[(from - position) as usize..(to - position) as usize]
                .copy_from_slice(&piece[(from - start) as usize..(to - start) as usize]);
        }
        bytes
    }
}
