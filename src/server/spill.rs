//! Unnamed files that take a slow client's request or reply out of memory, so that it can go on at
//! its own pace while others have the memory. They are never synced, and a crash leaves none.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::api::Client;
use super::blocking::Work;
use super::connection::Close;
use super::resources;
use crate::io::sync::{Budget, Permit};
use crate::io::{ByteStream, LocalFuture, Op, buffer};
use crate::shard::Shard;

/// A core's files together take at most one part in this many of a drive's free space.
const SPACE_DIVISOR: u64 = 8;
/// How much of a spilled request is in memory on its way to the file.
const PIECE_BYTES: usize = 64 << 10;

thread_local! {
    /// They only count. The limits follow from the descriptors and from the free space.
    static FILES: Rc<Budget> = Budget::new(0);
    static BYTES: Rc<Budget> = Budget::new(0);
}

/// One file's share of the descriptors and of a drive, to be kept for as long as the file is open.
pub struct SpillPermit {
    _file: Permit,
    _bytes: Permit,
}

/// A file that has taken a slow client's bytes, and its share of the limits.
pub type Stored = (Arc<OwnedFd>, SpillPermit);

/// An empty file that may grow to `len` bytes.
pub async fn create(client: Rc<Client>, len: usize) -> io::Result<(File, SpillPermit)> {
    let shard = &client.shard;
    if FILES.with(|files| files.used()) >= resources::spill_files(shard.node.files) {
        return Err(io::Error::other("too many clients are slow"));
    }
    let permit =
        SpillPermit { _file: FILES.with(|it| it.take(1)), _bytes: BYTES.with(|it| it.take(len)) };
    let (wanted, full) =
        (BYTES.with(|it| it.used()) as u64 * SPACE_DIVISOR, shard.stores().full_drives());
    for (index, drive) in shard.node.storage().drives.iter().enumerate() {
        let is_usable = !drive.has_failed() && !full.contains(&index);
        if is_usable && shard.disks[index].space().await.is_ok_and(|it| it.available >= wanted) {
            let directory = client.endpoint.spill_directories[index].clone();
            return Ok((
                Work::Spilling.run(shard, || tempfile::tempfile_in(directory)).await?,
                permit,
            ));
        }
    }
    Err(io::Error::other("no drive has room"))
}

/// A file that holds `pieces`, one after another.
pub async fn store(client: Rc<Client>, pieces: Vec<Bytes>) -> io::Result<Stored> {
    let (file, permit) = create(client.clone(), pieces.iter().map(Bytes::len).sum()).await?;
    let write = move || {
        let mut writer = io::BufWriter::with_capacity(PIECE_BYTES, file);
        pieces.iter().try_for_each(|piece| writer.write_all(piece))?;
        Ok(Arc::new(writer.into_inner()?.into()))
    };
    Ok((Work::Spilling.run(&client.shard, write).await?, permit))
}

/// A request that gathers in a file, and takes memory again only when it is whole.
pub struct SpilledRequest {
    shard: Rc<Shard>,
    file: Arc<File>,
    _permit: SpillPermit,
    len: usize,
    received: usize,
    writing: Option<Op<()>>,
    loading: Option<LocalFuture<io::Result<(Bytes, Permit)>>>,
}

impl SpilledRequest {
    /// `start` is what has come of its `len` bytes, and `memory` is given back once that is written.
    pub fn new(
        shard: Rc<Shard>,
        (file, _permit): (File, SpillPermit),
        len: usize,
        (start, memory): (Bytes, Permit),
    ) -> Self {
        let file = Arc::new(file);
        let mut request =
            Self { shard, file, _permit, len, received: 0, writing: None, loading: None };
        request.write(start, memory);
        request
    }

    /// How much has come, if it is the client's turn to send more.
    pub fn progress(&self) -> Option<usize> {
        (self.writing.is_none() && self.received < self.len).then_some(self.received)
    }

    /// The whole request, with `cost` bytes of `budget`.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut impl ByteStream,
        (budget, cost): (&Rc<Budget>, usize),
    ) -> Poll<Result<(Bytes, Permit), Close>> {
        loop {
            if let Some(writing) = &mut self.writing {
                ready!(writing.as_mut().poll(context))?;
                self.writing = None;
            }
            let limit @ 1.. = PIECE_BYTES.min(self.len - self.received) else { break };
            ready!(socket.poll_readable(context))?;
            let mut piece = buffer::plain(limit);
            match socket.try_read(&mut piece, limit)? {
                Some(0) => return Poll::Ready(Err(Close::ByPeer)),
                Some(_) => self.write(piece.freeze(), self.shard.memory.arriving.take(limit)),
                None => {}
            }
        }
        let loading = self.loading.get_or_insert_with(|| {
            let (shard, file, len) = (self.shard.clone(), self.file.clone(), self.len);
            let reserve = budget.reserve(cost);
            Box::pin(async move {
                let (memory, mut frame) = (reserve.await, buffer::plain(len));
                let read = move || {
                    frame.resize(len, 0);
                    file.read_exact_at(&mut frame, 0).map(|()| frame.freeze())
                };
                Ok((Work::Spilling.run(&shard, read).await?, memory))
            })
        });
        loading.as_mut().poll(context).map_err(Close::from)
    }

    fn write(&mut self, piece: Bytes, memory: Permit) {
        let (shard, file, position) = (self.shard.clone(), self.file.clone(), self.received as u64);
        self.received += piece.len();
        self.writing = Some(Box::pin(async move {
            let _memory = memory;
            Work::Spilling.run(&shard, move || file.write_all_at(&piece, position)).await
        }));
    }
}
