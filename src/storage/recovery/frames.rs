//! A cursor over the frames of one journal, which reads a file ahead of its parser.

use std::rc::Rc;

use bytes::Bytes;

use crate::io::sync::Promise;
use crate::io::{Disk, Mode, Priority, Runtime, buffer};
use crate::storage::checkpoint;
use crate::storage::entry::Frame;
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::address::Address;
use crate::storage::format::layout::Layout;
use crate::storage::format::manifest::FIRST_FILE_BYTES;
use crate::storage::format::manifest::Manifest;
use crate::storage::journal::format::FrameHeader;

/// A search ends after this many missing files in a row, whatever a frame says is the newest.
const MISSING_FILES_MAX: usize = 1024;

/// A file's content, or `None` if there is no such file.
type Content = Option<Bytes>;

/// Reads the frames after a checkpoint in order, and learns from each what had been synced.
pub struct Frames {
    runtime: Rc<dyn Runtime>,
    disk: Rc<dyn Disk>,
    layout: Layout,
    manifest: Manifest,
    /// The frame that is expected next.
    pub address: Address,
    pub sequence: u64,
    /// Every frame up to this sequence is known to have been synced.
    synced: u64,
    newest_file: u64,
    /// The file of the last frame read, and the size that it was given.
    sized: (u64, usize),
    /// The frames that have been read and that nothing vouches for, with their sequences.
    unvouched: Vec<(u64, Address, Bytes)>,
    current: Option<(u64, Content)>,
    ahead: Option<(u64, Rc<Promise<Result<Content>>>)>,
}

/// What lies after a frame that cannot be used.
pub struct Later {
    /// Whether something says that the frame was synced.
    pub vouches: bool,
    /// The first whole frame after it.
    pub next: Option<(Address, u64)>,
}

impl Frames {
    /// It expects the frame that the checkpoint names.
    pub fn new(
        runtime: Rc<dyn Runtime>,
        disk: Rc<dyn Disk>,
        layout: Layout,
        manifest: Manifest,
        checkpoint: &checkpoint::Header,
    ) -> Self {
        let checkpoint::Header { address, sequence, synced, .. } = *checkpoint;
        // A journal's first file is made before its first checkpoint. A later one is made before
        // its first frame, but a checkpoint may name it sooner.
        let exists = address.position() > 0 || sequence == 1;
        Self {
            newest_file: if exists { address.file() } else { 0 },
            sized: (0, 0),
            unvouched: Vec::new(),
            current: None,
            ahead: None,
            runtime,
            disk,
            layout,
            manifest,
            address,
            sequence,
            synced,
        }
    }

    fn file_after(&self, file: u64) -> u64 {
        file.saturating_add(self.manifest.shards.into())
    }

    fn start_reading(&self, id: u64) -> Rc<Promise<Result<Content>>> {
        let (disk, path, content) =
            (self.disk.clone(), self.layout.journal_file(id), Promise::new());
        let read = async move {
            let at = || path.clone();
            let file = match disk.open(&path, Mode::Direct).await.doing(Action::Open, at) {
                Err(error) if error.is_not_found() => return Ok(None),
                file => file?,
            };
            let size = file.size().await.doing(Action::Measure, at)?.min(u32::MAX.into()) as usize;
            file.read(0, size.next_multiple_of(disk.block_size()))
                .await
                .doing(Action::Read, at)
                .map(Some)
        };
        let promise = content.clone();
        self.runtime
            .spawn(Priority::Foreground, Box::pin(async move { promise.fulfil(read.await) }));
        content
    }

    async fn content(&mut self, id: u64) -> Result<Content> {
        if let Some((_, content)) = self.current.as_ref().filter(|current| current.0 == id) {
            return Ok(content.clone());
        }
        self.current = None;
        let reading = self.ahead.take().filter(|ahead| ahead.0 == id).map(|ahead| ahead.1);
        let content = reading.unwrap_or_else(|| self.start_reading(id)).take().await?;
        if content.is_some() {
            self.ahead = Some((self.file_after(id), self.start_reading(self.file_after(id))));
        }
        self.current = Some((id, content.clone()));
        Ok(content)
    }

    /// The rest of the file from the expected frame on.
    pub async fn bytes(&mut self) -> Result<Bytes> {
        let content = self.content(self.address.file()).await?.unwrap_or_default();
        Ok(content.slice(self.address.position().min(content.len())..))
    }

    /// The expected frame, from [`Frames::bytes`].
    pub fn parse<'a>(&self, bytes: &'a [u8]) -> Option<Frame<'a>> {
        Frame::parse(bytes, self.manifest.salt, self.address)
            .filter(|frame| frame.header.sequence == self.sequence)
    }

    /// Whether a write of the expected frame had begun.
    pub fn was_begun(&self, bytes: &[u8]) -> bool {
        let expected = (self.manifest.generation, self.sequence);
        FrameHeader::peek(bytes)
            .is_some_and(|header| (header.generation, header.sequence) == expected)
    }

    fn learn(&mut self, header: &FrameHeader, file: u64) {
        self.synced = self.synced.max(header.synced);
        self.newest_file = self.newest_file.max(header.newest_file_near(file));
    }

    fn padded(&self, header: &FrameHeader) -> usize {
        (header.len as usize).next_multiple_of(self.manifest.block_bytes as usize)
    }

    /// Moves past the frame at the front of `bytes`.
    pub fn advance(&mut self, header: &FrameHeader, bytes: &Bytes) {
        self.learn(header, self.address.file());
        self.sized = (self.address.file(), header.file_bytes as usize);
        self.unvouched.retain(|(sequence, ..)| *sequence > self.synced);
        self.unvouched.push((self.sequence, self.address, bytes.slice(..header.len as usize)));
        self.sequence += 1;
        self.address = match header.last {
            true => Address::journal(self.file_after(self.address.file()), 0),
            false => self.address + self.padded(header),
        };
    }

    /// Looks at every block after the expected frame, until one vouches for it.
    pub async fn look_ahead(&mut self) -> Result<Later> {
        let block = self.manifest.block_bytes as usize;
        let (mut file, mut from, mut next) =
            (self.address.file(), self.address.position() + block, None);
        let mut missing = 0;
        loop {
            let content = self.content(file).await?;
            missing = if content.is_none() { missing + 1 } else { 0 };
            // One missing file may be the damage itself.
            let is_past_newest = file > self.newest_file.max(self.address.file());
            if content.is_none() && (is_past_newest || missing > MISSING_FILES_MAX) {
                return Ok(Later { vouches: self.synced >= self.sequence, next });
            }
            let content = content.unwrap_or_default();
            for position in (from..content.len()).step_by(block) {
                let address = Address::journal(file, position as u32);
                let Some(frame) = Frame::parse(&content[position..], self.manifest.salt, address)
                else {
                    continue;
                };
                self.learn(&frame.header, file);
                next = next.or(Some((address, frame.header.sequence)));
                if self.synced >= self.sequence {
                    return Ok(Later { vouches: true, next });
                }
            }
            (file, from) = (self.file_after(file), 0);
        }
    }

    /// At the end of the journal: whether the file that would hold more is missing or cut short.
    pub async fn lost_file(&self) -> Result<Option<Damage>> {
        let id = self.address.file();
        if id > self.newest_file && self.sized.0 != id {
            return Ok(None);
        }
        let at = || self.layout.journal_file(id);
        let size = match self.disk.open(&at(), Mode::Direct).await.doing(Action::Open, at) {
            Err(error) if error.is_not_found() => {
                return Ok(Some(Damage::new(at(), 0, "it is missing")));
            }
            file => file?.size().await.doing(Action::Measure, at)?,
        };
        let given = if self.sized.0 == id { self.sized.1 } else { FIRST_FILE_BYTES };
        Ok((size < given as u64)
            .then(|| Damage::new(at(), size, format!("it has been cut short of {given} bytes"))))
    }

    /// After `kill -9`, a frame can be read that a power cut would still take away. After a failed
    /// sync it may even pass for clean, so it is written again, with the bytes that it has.
    pub async fn sync_kept(&self) -> Result<()> {
        let block = self.disk.block_size();
        for frames in self.unvouched.chunk_by(|a, b| a.1.file() == b.1.file()) {
            let at = || self.layout.journal_file(frames[0].1.file());
            let file = self.disk.open(&at(), Mode::Direct).await.doing(Action::Open, at)?;
            // A copy on a drive with other blocks has been written since any failed sync.
            for (_, address, bytes) in
                frames.iter().filter(|_| block == self.manifest.block_bytes as usize)
            {
                let mut frame = buffer::aligned(bytes.len().next_multiple_of(block));
                frame.extend_from_slice(bytes);
                buffer::pad(&mut frame, block);
                file.write(address.position() as u64, frame.freeze())
                    .await
                    .doing(Action::Write, at)?;
            }
            file.sync().await.doing(Action::Sync, at)?;
        }
        Ok(())
    }
}
