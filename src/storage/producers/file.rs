//! The bytes of a file of producers: pages of entries in order of id, each with its own checksum.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::BytesMut;

use super::filter::Filter;
use super::registry::FileRegistry;
use crate::io::{File, Mode};
use crate::partition::{Producer, ProducerFile};
use crate::record::{Offset, crc_append};
use crate::storage::dir::{LogDir, Open};
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::layout::Part;
use crate::storage::format::stored::Stored;
use crate::storage::local::LocalLog;

const MAGIC: [u8; 4] = *b"CLPR";
pub const PAGE_BYTES: usize = 4096;
/// Less the magic, the count and the checksum.
const PAGE_ROOM_BYTES: usize = PAGE_BYTES - 12;
const PAGES_AT_ONCE: u32 = 16;

/// A page of another file, or from another place in this one, does not match.
fn checksum(number: i64, page: u32, content: &[u8]) -> u32 {
    [&number.to_be_bytes()[..], &page.to_be_bytes(), content].into_iter().fold(0, crc_append)
}

fn parse_page(file: &ProducerFile, page: u32, bytes: &[u8]) -> Option<Vec<Producer>> {
    let (content, crc) = bytes.split_last_chunk()?;
    (checksum(file.number, page, content) == u32::from_be_bytes(*crc)).then_some(())?;
    let input = &mut content.strip_prefix(&MAGIC)?;
    let count = u32::get(input)?;
    let entry = |_| {
        let mut producer = Producer::get(input)?;
        producer.decision = Stored::get(input)?;
        file.cut.inspect(|end| producer.cut(*end));
        Some(producer)
    };
    (0..count).map(entry).collect()
}

/// Reads one of a log's files. An [`Error::Damaged`](crate::storage::Error) means that it must be
/// rebuilt, unless the log no longer has it.
pub struct Reader {
    summary: ProducerFile,
    file: Rc<dyn File>,
    path: PathBuf,
    next_page: u32,
    ahead: VecDeque<Producer>,
}

impl Reader {
    /// Opens the file that `summary` describes.
    pub async fn open(
        registry: &FileRegistry,
        log: &LocalLog,
        summary: ProducerFile,
    ) -> Result<Self> {
        let part = (Offset(summary.number), Part::Producers);
        let path = log.files().path(part.0, part.1);
        let file = match log.files().open(part, Mode::Buffered, Open::Existing).await {
            Err(error) if error.is_not_found() => {
                Err(Damage::new(path.clone(), 0, "it is missing"))?
            }
            file => file?,
        };
        if !registry.needs(log, summary.number) {
            log.files().forget(part.0);
        }
        Ok(Self { summary, file, path, next_page: 0, ahead: VecDeque::new() })
    }

    async fn read(&self, first: u32, count: u32) -> Result<Vec<Producer>> {
        let position = |page: u32| u64::from(page) * PAGE_BYTES as u64;
        let bytes = self.file.read(position(first), count as usize * PAGE_BYTES).await;
        let bytes = bytes.doing(Action::Read, || self.path.clone())?;
        let (mut pages, mut producers) = (bytes.chunks_exact(PAGE_BYTES), Vec::new());
        for page in first..first + count {
            let parsed = pages.next().and_then(|bytes| parse_page(&self.summary, page, bytes));
            let cause = "a page of producers fails its checksum";
            producers.extend(
                parsed.ok_or_else(|| Damage::new(self.path.clone(), position(page), cause))?,
            );
        }
        Ok(producers)
    }

    /// The entry of one producer, by a binary search of the pages.
    pub async fn search(&self, id: i64) -> Result<Option<Producer>> {
        let (mut low, mut high) = (0, self.summary.pages);
        while low < high {
            let middle = low + (high - low) / 2;
            let mut page = self.read(middle, 1).await?;
            match page.binary_search_by_key(&id, |producer| producer.id) {
                Ok(index) => return Ok(Some(page.swap_remove(index))),
                Err(0) => high = middle,
                Err(index) if index == page.len() => low = middle + 1,
                Err(_) => break,
            }
        }
        Ok(None)
    }

    /// The id of the next entry, from the file's first on.
    pub async fn peek(&mut self) -> Result<Option<i64>> {
        while self.ahead.is_empty() && self.next_page < self.summary.pages {
            let count = PAGES_AT_ONCE.min(self.summary.pages - self.next_page);
            self.ahead = self.read(self.next_page, count).await?.into();
            self.next_page += count;
        }
        Ok(self.ahead.front().map(|producer| producer.id))
    }

    /// The entry that was peeked at, if it is this producer's.
    pub fn take(&mut self, id: i64) -> Option<Producer> {
        self.ahead.pop_front_if(|producer| producer.id == id)
    }
}

/// A file that is being written. It must end in [`Draft::close`].
pub struct Draft<'a> {
    dir: &'a LogDir,
    registry: &'a FileRegistry,
    log: &'a LocalLog,
    file: Rc<dyn File>,
    summary: ProducerFile,
    filter: Option<Filter>,
    /// The entries of the page that is being filled, and how many they are.
    page: (BytesMut, u32),
    /// Whole pages that have yet to be written.
    pages: BytesMut,
    is_kept: bool,
}

impl<'a> Draft<'a> {
    /// For at most `entries` producers as they stood when the log ended at `end`.
    pub async fn create(
        (dir, registry): (&'a LogDir, &'a FileRegistry),
        log: &'a LocalLog,
        entries: usize,
        end: Offset,
    ) -> Result<Self> {
        let (number, directory) = ((dir.runtime().random() >> 1) as i64, log.files().directory());
        dir.disk().create_dir(&directory).await.doing(Action::Create, || directory)?;
        let path = log.files().path(Offset(number), Part::Producers);
        let file = dir.disk().create(&path, Mode::Buffered).await.doing(Action::Create, || path)?;
        registry.add_draft(number, log.id());
        let summary = ProducerFile {
            number,
            pages: 0,
            entries: 0,
            first_id: i64::MAX,
            last_id: i64::MIN,
            active_ms: i64::MIN,
            start: end,
            end,
            cut: None,
        };
        let (filter, (page, pages)) = (registry.filters().make(entries), Default::default());
        Ok(Self { dir, registry, log, file, summary, filter, page, pages, is_kept: false })
    }

    fn path(&self) -> PathBuf {
        self.log.files().path(Offset(self.summary.number), Part::Producers)
    }

    /// Producers must come in order of id.
    pub async fn push(&mut self, producer: &Producer) -> Result<()> {
        let filled = self.page.0.len();
        producer.put(&mut self.page.0);
        producer.decision.put(&mut self.page.0);
        if self.page.0.len() > PAGE_ROOM_BYTES {
            self.seal_page(filled);
        }
        self.page.1 += 1;
        let summary = &mut self.summary;
        summary.entries = summary.entries.saturating_add(1);
        (summary.first_id, summary.last_id) = (summary.first_id.min(producer.id), producer.id);
        summary.active_ms = summary.active_ms.max(producer.active_ms);
        summary.start =
            producer.batches.iter().map(|it| it.base_offset).fold(summary.start, Ord::min);
        self.filter.iter_mut().for_each(|filter| filter.insert(producer.id));
        if self.pages.len() >= PAGES_AT_ONCE as usize * PAGE_BYTES {
            self.write_pages().await?;
        }
        Ok(())
    }

    fn seal_page(&mut self, len: usize) {
        let start = self.pages.len();
        MAGIC.put(&mut self.pages);
        std::mem::take(&mut self.page.1).put(&mut self.pages);
        self.pages.extend_from_slice(&self.page.0.split_to(len));
        self.pages.resize(start + PAGE_BYTES - size_of::<u32>(), 0);
        checksum(self.summary.number, self.summary.pages, &self.pages[start..])
            .put(&mut self.pages);
        self.summary.pages += 1;
    }

    async fn write_pages(&mut self) -> Result<()> {
        self.log.check_running()?;
        let position = u64::from(self.summary.pages) * PAGE_BYTES as u64 - self.pages.len() as u64;
        self.file
            .write(position, self.pages.split().freeze())
            .await
            .doing(Action::Write, || self.path())
    }

    /// The file's bytes are durable on return, and its name is not.
    pub async fn finish(&mut self) -> Result<()> {
        if self.summary.entries == 0 {
            return Ok(());
        }
        self.seal_page(self.page.0.len());
        self.write_pages().await?;
        self.dir.stats().syncs += 1;
        self.file.sync().await.doing(Action::Sync, || self.path())
    }

    /// `None` if it is empty.
    pub fn summary(&self) -> Option<ProducerFile> {
        Some(self.summary).filter(|summary| summary.entries > 0)
    }

    /// Says that the log's state has taken the summary.
    pub fn keep(&mut self) {
        self.is_kept = self.summary.entries > 0;
        if let Some(filter) = self.filter.take().filter(|_| self.is_kept) {
            self.registry.filters().insert(self.summary.number, filter);
        }
    }

    /// Removes the file unless it has been kept.
    pub async fn close(self) {
        if !self.is_kept {
            remove_file(self.dir, self.log, self.summary.number).await;
        }
        self.registry.remove_draft(self.summary.number);
    }
}

/// The log is untidy, so a file that stays is removed later.
pub async fn remove_file(dir: &LogDir, log: &LocalLog, number: i64) {
    log.files().forget(Offset(number));
    let _ = dir.disk().remove_file(&log.files().path(Offset(number), Part::Producers)).await;
    log.files().forget(Offset(number));
}
