//! One segment's batches in order, from its file and from the journal.
//!
//! Lost offsets come out as an empty batch that spans them, like one that compaction leaves. So
//! the offsets after them keep their place, and the segment itself records how far it reaches.

use std::path::{Path, PathBuf};

use super::reader::Reader;
use super::report::{Offsets, Problem};
use super::salvage::{Copy, Trust};
use super::scan::{Beyond, Scan};
use crate::io::Disk;
use crate::partition::Epochs;
use crate::record::{Batch, BatchBuilder, Compression, LeaderEpoch, Offset};
use crate::storage::error::Result;
use crate::storage::format::layout::Layout;

/// The most that a segment made from the journal alone is given.
const NEW_SEGMENT_BYTES: u64 = 1 << 30;

/// Where to find one segment.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub base: Offset,
    /// Where the next segment starts, or the last is known to end.
    pub end: Option<Offset>,
    /// `None` if only the journal has it.
    pub file: Option<PathBuf>,
    pub vouched: u32,
    pub beyond: Beyond,
}

/// What is known of the log that a stretch belongs to.
pub struct Context<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    pub copies: Vec<Copy>,
    /// The log reaches at least this far.
    pub end: Offset,
    /// Below this offset, a gap between whole batches is no loss.
    pub gaps_below: Offset,
    /// Below this one compaction may have run, so an old copy must not be brought back.
    pub cleaned_below: Offset,
    /// The epochs of the offsets below `epochs_below`, and the most that a later one may be.
    pub epochs: Epochs,
    pub epochs_below: Offset,
    pub epoch_max: LeaderEpoch,
    /// Whether a clean stop has left nothing to write again.
    pub is_final: bool,
    pub now_ms: i64,
}

/// Which kind of file had a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Segment,
    Journal { confirmed: bool },
    Lost,
}

/// A whole batch, and where it was found.
pub struct Item {
    pub batch: Batch,
    pub origin: Origin,
    pub position: u64,
    journal_file: Option<PathBuf>,
}

/// Gives the batches of one stretch of a log in order, from its segment or else the journal.
pub struct Merge {
    stretch: Stretch,
    scan: Option<Scan>,
    /// The file's next batch, which waits while the gap before it is filled.
    waiting: Option<(u64, Batch)>,
    /// The file's damage has taken everything from the cursor up to this offset.
    damaged_below: Offset,
    journal: Option<Reader>,
    bytes: u64,
    pub cursor: Offset,
    pub problems: Vec<Problem>,
    /// Whether the file lacks anything that has come out, or holds anything that has not.
    pub differs: bool,
    pub lost: Vec<Offsets>,
}

impl Merge {
    /// Starts at the front of the stretch.
    pub async fn open(context: &Context<'_>, stretch: &Stretch) -> Result<Self> {
        let mut merge = Self {
            stretch: stretch.clone(),
            scan: None,
            waiting: None,
            damaged_below: stretch.base,
            journal: None,
            bytes: 0,
            cursor: stretch.base,
            problems: Vec::new(),
            differs: stretch.file.is_none(),
            lost: Vec::new(),
        };
        if let Some(path) = &stretch.file {
            let reader = Reader::open(context.disk, path).await?;
            let offsets = (stretch.base, merge.limit(), stretch.end.or(Some(context.end)));
            merge.scan = Some(Scan::new(reader, (stretch.vouched, stretch.beyond), offsets));
        }
        Ok(merge)
    }

    /// An index entry has four bytes for an offset.
    fn limit(&self) -> Offset {
        let most = Offset(self.stretch.base.0.saturating_add(1 << 31));
        self.stretch.end.map_or(most, |end| end.min(most))
    }

    /// The file that `item` was read from.
    pub fn file<'a>(&'a self, item: &'a Item) -> Option<&'a Path> {
        item.journal_file.as_deref().or(self.stretch.file.as_deref())
    }

    /// The next whole batch. What it passes over is noted in `context`.
    pub async fn next(&mut self, context: &mut Context<'_>) -> Result<Option<Item>> {
        if self.waiting.is_none() {
            self.read_file(context).await?;
        }
        let until = match (&self.waiting, self.stretch.end, &self.stretch.file) {
            (Some((_, batch)), ..) => batch.header.base_offset,
            (None, Some(end), _) => end,
            (None, None, Some(_)) if self.stretch.beyond == Beyond::Tail => self.damaged_below,
            (None, None, Some(_)) => self.cursor,
            (None, None, None) if self.bytes >= NEW_SEGMENT_BYTES => self.cursor,
            (None, None, None) => Offset(i64::MAX),
        };
        let item = match self.fill(context, until).await? {
            Some(item) => Some(item),
            None => self.waiting.take().map(|(position, batch)| Item {
                batch,
                origin: Origin::Segment,
                position,
                journal_file: None,
            }),
        };
        let Some(mut item) = item else { return Ok(None) };
        self.resolve_epoch(context, &mut item);
        self.differs |= item.origin != Origin::Segment;
        self.cursor = item.batch.header.next_offset();
        self.bytes += item.batch.header.size() as u64;
        Ok(Some(item))
    }

    async fn read_file(&mut self, context: &Context<'_>) -> Result<()> {
        let Some(scan) = &mut self.scan else { return Ok(()) };
        self.waiting = scan.next().await?;
        if scan.problems.is_empty() {
            return Ok(());
        }
        let header = self.waiting.as_ref().map(|(_, batch)| batch.header);
        let below = header.map(|header| header.base_offset).or(self.stretch.end);
        self.damaged_below = below.unwrap_or(context.end);
        // With no gap, the problem was the batch's own offset.
        let offsets = Offsets::between(self.cursor, self.damaged_below)
            .or_else(|| Offsets::between(self.cursor, header?.next_offset()));
        self.problems.extend(scan.problems.drain(..).map(|it| Problem { offsets, ..it }));
        self.differs = true;
        Ok(())
    }

    /// The next thing that belongs between the cursor and `until`.
    async fn fill(&mut self, context: &Context<'_>, until: Offset) -> Result<Option<Item>> {
        if self.cursor >= until {
            return Ok(None);
        }
        let in_file = self.stretch.file.is_some();
        if in_file && self.cursor >= self.damaged_below && self.cursor < context.gaps_below {
            return Ok(None);
        }
        let from = if in_file { self.cursor.max(context.cleaned_below) } else { self.cursor };
        let found = self.find_copy(context, from, until).await?;
        let gap_end = match found {
            Some(item) if item.batch.header.base_offset == self.cursor => {
                return Ok(Some(item).filter(|it| it.batch.header.next_offset() <= self.limit()));
            }
            Some(item) => item.batch.header.base_offset,
            None if in_file => until,
            None => context.end,
        };
        let Some(lost) = Offsets::between(self.cursor, gap_end) else { return Ok(None) };
        self.lost.push(lost);
        if gap_end > self.limit() {
            // Too wide for this segment, so it stays a gap between two.
            self.cursor = gap_end;
            return Ok(None);
        }
        let mut builder = BatchBuilder::new(Compression::None);
        builder.span((lost.last - lost.first) as i32);
        let mut batch = builder.finish();
        batch.header.base_offset = self.cursor;
        batch.header.leader_epoch = context.epochs.at(Offset(lost.last)).unwrap_or_default();
        Ok(Some(Item { batch, origin: Origin::Lost, position: 0, journal_file: None }))
    }

    /// The first copy within `from..until` that can be believed and is whole.
    async fn find_copy(
        &mut self,
        context: &Context<'_>,
        from: Offset,
        until: Offset,
    ) -> Result<Option<Item>> {
        let rest = &context.copies[context.copies.partition_point(|copy| copy.base < from)..];
        for rivals in rest.chunk_by(|a, b| a.base == b.base).take_while(|it| it[0].base < until) {
            let mut found: Option<Item> = None;
            for copy in rivals {
                let believed = (copy.trust != Trust::Lone || copy.base == self.cursor)
                    && (copy.trust == Trust::Confirmed || rivals[0].trust != Trust::Confirmed);
                if !believed || copy.next > until {
                    continue;
                }
                match (self.read_copy(context, copy).await?, &found) {
                    (Some(item), _) if copy.trust == Trust::Confirmed => return Ok(Some(item)),
                    (Some(item), None) => found = Some(item),
                    // One of the two is not what it claims, and nothing says which.
                    (Some(item), Some(other)) if item.batch != other.batch => {
                        found = None;
                        break;
                    }
                    _ => {}
                }
            }
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    async fn read_copy(&mut self, context: &Context<'_>, copy: &Copy) -> Result<Option<Item>> {
        let Some(address) = copy.address else { return Ok(None) };
        let path = context.layout.journal_file(address.file());
        let reader = match &mut self.journal {
            Some(reader) if reader.path == path => reader,
            other => other.insert(Reader::open(context.disk, &path).await?),
        };
        let (position, len) = (address.position() as u64, u64::from(copy.len));
        let batch = Batch::from_bytes(reader.read_ahead(position, len, 0).await?);
        let confirmed = copy.trust == Trust::Confirmed;
        let cause = match batch {
            Ok(batch)
                if (batch.header.base_offset, batch.header.next_offset())
                    == (copy.base, copy.next) =>
            {
                let origin = Origin::Journal { confirmed };
                return Ok(Some(Item { batch, origin, position, journal_file: Some(path) }));
            }
            Ok(batch) => format!("a batch claims offset {}", batch.header.base_offset),
            Err(_) if reader.is_missing() => "it is missing".to_owned(),
            Err(error) => error.to_string(),
        };
        let offsets = Offsets::between(copy.base, copy.next);
        self.problems.push(Problem { offsets, ..Problem::new(path, position, len, cause) });
        Ok(None)
    }

    /// No checksum covers a batch's epoch either. As in the broker, that of its last offset counts,
    /// since the log may start inside the batch, and lost offsets may span several epochs.
    fn resolve_epoch(&mut self, context: &mut Context<'_>, item: &mut Item) {
        let header = item.batch.header;
        let (claimed, known) = (header.leader_epoch, context.epochs.at(header.last_offset()));
        let least = known.unwrap_or_default();
        let epoch = match header.base_offset < context.epochs_below {
            true => known.unwrap_or(claimed),
            false if (least..=context.epoch_max).contains(&claimed) => claimed,
            false => least,
        };
        if header.base_offset >= context.epochs_below {
            context.epochs.observe(epoch, header.base_offset);
        }
        item.batch.header.leader_epoch = epoch;
        if let Some(file) =
            self.file(item).filter(|_| epoch != claimed && item.origin != Origin::Lost)
        {
            let cause = format!("a batch claims leader epoch {claimed}");
            let problem = Problem::new(file.into(), item.position, header.size() as u64, cause);
            let offsets = Offsets::between(header.base_offset, header.next_offset());
            self.problems.push(Problem { offsets, ..problem });
            self.differs = true;
        }
    }
}
