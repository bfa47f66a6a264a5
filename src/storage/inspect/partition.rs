//! Reads one partition from end to end, and works out what a repair would make of it.
//!
//! A log whose state is exact is held to that state. Any other is taken as its files are found,
//! and its state only says how far it once reached.

use std::path::Path;

use super::indexes::Indexes;
use super::merge::{Context, Item, Merge, Origin, Stretch};
use super::reader;
use super::report::{Offsets, PartitionReport, Problem};
use super::salvage::{self, Copy, Salvaged, Trust};
use super::scan::Beyond;
use super::{Directory, Dumped, Visitor};
use crate::partition::{Epochs, Producers, Transactions};
use crate::record::{LeaderEpoch, Offset};
use crate::storage::error::{Action, Doing, Result};
use crate::storage::format::layout::LogId;
use crate::storage::format::layout::Part;
use crate::storage::log::{LogState, Segment};

/// How far a partition's recovered state can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Knowledge {
    /// Entries or a checkpoint are lost.
    Partial,
    /// The state has the true end, epochs and producers, but may not match the files.
    End,
    /// The state is true, but its journal is damaged, so the files may have more to give.
    Fenced,
    Exact,
}

/// A log, as far as checkpoints and journals tell of it.
pub struct Subject {
    pub id: LogId,
    pub state: LogState,
    pub knowledge: Knowledge,
    pub compacted: bool,
    pub leader_epoch: LeaderEpoch,
    /// What an interrupted repair had found to be lost.
    pub lost: Vec<Offsets>,
}

/// A segment as a repair leaves it.
pub struct Planned {
    pub stretch: Stretch,
    pub segment: Segment,
    pub rewrite: bool,
    pub reindex: bool,
}

/// What is wrong with one partition, and what a repair would write.
pub struct Examined<'a> {
    pub context: Context<'a>,
    pub plan: Vec<Planned>,
    pub producers: Producers,
    pub transactions: Transactions,
    pub report: PartitionReport,
    pub problems: Vec<Problem>,
}

impl Subject {
    /// `TOPIC-N`.
    pub fn name(&self) -> String {
        format!("{}-{}", self.state.topic, self.id.partition)
    }

    fn context<'a>(&self, directory: &'a Directory, salvaged: Option<&Salvaged>) -> Context<'a> {
        let (state, partial) = (&self.state, self.knowledge == Knowledge::Partial);
        let mut copies: Vec<_> = state.unwritten_extents().map(Copy::from).collect();
        let found = salvaged.iter().flat_map(|salvaged| &salvaged.copies);
        copies.extend(found.filter(|copy| partial || copy.next <= state.end));
        salvage::arrange(&mut copies);
        let believed = copies.iter().filter(|copy| copy.trust != Trust::Lone);
        let (none, all) = (Offset(i64::MIN), Offset(i64::MAX));
        let cleaned_below = match (self.compacted, partial) {
            (true, true) => all,
            (true, false) => state.written_end(),
            (false, _) => state.clean_end,
        };
        Context {
            disk: &*directory.disk,
            layout: &directory.layout,
            end: believed.map(|copy| copy.next).fold(state.end, Offset::max),
            copies,
            gaps_below: if self.knowledge == Knowledge::Exact { all } else { cleaned_below },
            cleaned_below,
            epochs: if partial { Epochs::default() } else { state.epochs.clone() },
            epochs_below: if partial { none } else { state.end },
            epoch_max: self.leader_epoch,
            is_final: directory.clean && self.knowledge == Knowledge::Exact && state.unwritten == 0,
            now_ms: directory.runtime.wall_ms(),
        }
    }

    /// The segments that have files, oldest first.
    async fn stretches(&self, directory: &Directory, start: Offset) -> Result<Vec<Stretch>> {
        let (state, exact) = (&self.state, self.knowledge == Knowledge::Exact);
        let home = directory.layout.partition(&state.topic, self.id.partition);
        let names = reader::list(&*directory.disk, &home).await?;
        let files: Vec<_> = names.iter().filter_map(|name| Part::parse(name)).collect();
        let known = |base| state.segments.get(state.segment_of(base)).filter(|it| it.base == base);
        let has_lengths = self.knowledge >= Knowledge::Fenced;
        let mut bases: Vec<_> = match has_lengths {
            true => state.segments.iter().filter(|it| it.written > 0).map(|it| it.base).collect(),
            false => Vec::new(),
        };
        let unvouched = files.iter().filter(|(base, part)| {
            let dropped = state.untidy && *base < state.end && known(*base).is_none();
            let dropped = dropped && self.knowledge != Knowledge::Partial;
            let wanted = !exact || (state.direct && *base >= state.written_end());
            let holds_batches = *part == Part::Log || state.swap == Some(*base);
            holds_batches && base.0 >= 0 && wanted && !dropped
        });
        bases.extend(unvouched.map(|(base, _)| *base));
        bases.sort_unstable();
        bases.dedup();
        bases.drain(..bases.partition_point(|base| *base <= start).saturating_sub(1));

        let stretch = |(index, &base): (usize, &Offset)| {
            let swapping = state.swap == Some(base) && files.contains(&(base, Part::Cleaned));
            let name = if swapping { Part::Cleaned } else { Part::Log }.file_name(base);
            let vouched = known(base).filter(|_| has_lengths).map_or(0, |segment| segment.written);
            let next = bases.get(index + 1).copied();
            let (beyond, end) = match exact {
                false => (Beyond::Salvage, next),
                true if state.direct => (Beyond::Tail, next.filter(|it| *it <= state.end)),
                true => (Beyond::Ignore, next.or(Some(state.written_end().max(base)))),
            };
            Stretch { base, end, file: Some(home.join(name)), vouched, beyond }
        };
        Ok(bases.iter().enumerate().map(stretch).collect())
    }

    /// Reads all of the partition, and changes nothing.
    pub async fn examine<'a>(
        &self,
        directory: &'a Directory,
        salvaged: Option<&Salvaged>,
        visitor: &mut Visitor<'_>,
    ) -> Result<Examined<'a>> {
        let (state, end_known) = (&self.state, self.knowledge != Knowledge::Partial);
        let context = self.context(directory, salvaged);
        let start = state.start.max(salvaged.map_or(state.start, |salvaged| salvaged.start));
        let stretches = self.stretches(directory, start).await?;
        let first = stretches.first().map(|stretch| stretch.base);
        let first = first.or(context.copies.first().map(|copy| copy.base));
        // What is lost may have moved the start, so the log starts where it is first found.
        let is_found = state.end == Offset(0) || !stretches.is_empty();
        let start = first.filter(|_| !end_known && is_found).map_or(start, |it| it.max(start));
        let report = PartitionReport {
            topic: state.topic.to_string(),
            partition: self.id.partition,
            start_offset: start.0,
            end_known,
            lost: self.lost.clone(),
            ..Default::default()
        };
        let known = end_known.then(|| (state.producers.clone(), state.transactions.clone()));
        let (producers, transactions) = known.unwrap_or_default();
        let mut examined = Examined {
            context,
            plan: Vec::new(),
            producers,
            transactions,
            report,
            problems: Vec::new(),
        };

        let mut cursor = first.unwrap_or(start);
        if start < cursor && start >= examined.context.gaps_below {
            examined.report.lost.extend(Offsets::between(start, cursor));
        }
        for stretch in stretches {
            // As at a start, a file after a break in a direct tail is no part of the log.
            if stretch.beyond != Beyond::Tail || stretch.vouched > 0 || stretch.base == cursor {
                cursor = examined.read(self, stretch, visitor).await?;
            }
        }
        cursor = cursor.max(examined.context.first_unwritten(self, start));
        loop {
            let (file, beyond) = (None, Beyond::Ignore);
            let stretch = Stretch { base: cursor, end: None, file, vouched: 0, beyond };
            match examined.read(self, stretch, visitor).await? {
                end if end > cursor => cursor = end,
                _ => break,
            }
        }
        examined.finish(self, cursor);
        Ok(examined)
    }
}

impl Context<'_> {
    /// Where the part of the log that only the journal has can begin.
    fn first_unwritten(&self, subject: &Subject, start: Offset) -> Offset {
        let covering = self.copies.iter().find(|copy| copy.base <= start && start < copy.next);
        let gaps_below = self.gaps_below.min(subject.state.written_end());
        let first = covering.map_or(start, |copy| copy.base);
        match subject.knowledge {
            Knowledge::Exact => gaps_below,
            _ => first.max(gaps_below.min(subject.state.clean_end)),
        }
    }
}

impl Examined<'_> {
    /// Reads one segment, adds it to the plan, and gives the offset that follows it.
    async fn read(
        &mut self,
        subject: &Subject,
        stretch: Stretch,
        visitor: &mut Visitor<'_>,
    ) -> Result<Offset> {
        let (state, base) = (&subject.state, stretch.base);
        let old = state.segments.get(state.segment_of(base)).copied();
        let mut segment = Segment::empty(base, old.map_or(0, |old| old.first_ms));
        let mut merge = Merge::open(&self.context, &stretch).await?;
        let mut indexes = match &stretch.file {
            Some(file) => Some(Indexes::open(self.context.disk, file, base).await?),
            None => None,
        };
        while let Some(item) = merge.next(&mut self.context).await? {
            let header = &item.batch.header;
            segment.size = segment.size.saturating_add(header.size() as u32);
            if header.record_count > 0 {
                segment.peak.observe(header);
                let due_ms = [segment.tombstones_due_ms, header.delete_horizon()];
                segment.tombstones_due_ms = due_ms.into_iter().flatten().min();
            }
            indexes.iter_mut().for_each(|indexes| indexes.observe(item.position, header));
            self.count(subject, &item, merge.file(&item), visitor)?;
        }
        segment.written = segment.size;
        // Without a time of its own, a segment must not expire at once.
        segment.appended_ms = old.map_or(self.context.now_ms, |old| old.appended_ms);
        if old.is_none() {
            segment.first_ms = segment.newest_ms();
        }
        let (rewrite, before) = (merge.differs, self.problems.len());
        let is_last = stretch.end.is_none_or(|end| end >= state.written_end());
        let rewritten_from = (is_last && !self.context.is_final).then_some(merge.cursor);
        let swapping = state.swap == Some(base);
        let checked = indexes.filter(|_| !rewrite && !swapping);
        self.problems.extend(checked.into_iter().flat_map(|it| it.problems(rewritten_from)));
        let reindex = rewrite || swapping || is_last || self.problems.len() > before;
        self.problems.append(&mut merge.problems);
        self.report.lost.append(&mut merge.lost);
        self.report.bytes += u64::from(segment.size);
        if segment.size > 0 {
            self.plan.push(Planned { stretch, segment, rewrite, reindex });
        }
        Ok(merge.cursor)
    }

    fn count(
        &mut self,
        subject: &Subject,
        item: &Item,
        file: Option<&Path>,
        visitor: &mut Visitor<'_>,
    ) -> Result<()> {
        let (header, report) = (&item.batch.header, &mut self.report);
        let Some(file) = file.filter(|_| item.origin != Origin::Lost) else { return Ok(()) };
        if report.end_known && header.base_offset >= subject.state.end {
            let (epochs, now_ms) = (&subject.state.epochs, self.context.now_ms);
            self.producers.observe((header, item.batch.marker()), epochs, now_ms);
        }
        if !report.end_known || header.base_offset >= subject.state.end {
            self.transactions.observe(header, item.batch.marker());
            self.transactions.forget_committed(header.next_offset());
        }
        report.records += header.record_count as u64;
        if let Origin::Journal { confirmed } = item.origin {
            report.journal_batches += 1;
            report.unconfirmed_batches += u64::from(!confirmed);
        }
        let (topic, partition) = (&*subject.state.topic, subject.id.partition);
        visitor(Dumped { topic, partition, file, position: item.position, batch: &item.batch })
            .doing(Action::Print, || file.to_owned())
    }

    fn finish(&mut self, subject: &Subject, end: Offset) {
        let (report, state) = (&mut self.report, &subject.state);
        report.end_offset = end.max(state.end).0.max(report.start_offset);
        report.lost.retain(|lost| lost.last >= report.start_offset);
        report.lost.iter_mut().for_each(|lost| lost.first = lost.first.max(report.start_offset));
        Offsets::join(&mut report.lost);
        // A direct tail that nothing vouched for may have gone with the batches before it.
        let end_is_lost = report.lost.last().is_some_and(|lost| lost.last >= report.end_offset - 1);
        report.end_known &= !(state.direct && end_is_lost);
        let home = self.context.layout.partition(&state.topic, subject.id.partition);
        if self.problems.is_empty() {
            let fenced = state.segments.iter().filter_map(|it| Some((it.base, it.damaged_from?)));
            self.problems.extend(fenced.map(|(base, position)| {
                let cause = "it failed a check in the broker and is fenced, though it is whole now";
                Problem::new(home.join(Part::Log.file_name(base)), position.into(), 0, cause)
            }));
        }
        if self.problems.is_empty() && !report.lost.is_empty() {
            let problem = Problem::new(home, 0, 0, "a part of the log is in no file");
            self.problems.push(Problem { offsets: report.lost.first().copied(), ..problem });
        }
        self.problems.sort_by(|a, b| (&a.file, a.position).cmp(&(&b.file, b.position)));
        self.problems.dedup();
        self.problems.iter_mut().for_each(|problem| problem.partition = Some(subject.name()));
        report.damaged = !self.problems.is_empty() || subject.knowledge != Knowledge::Exact;
    }
}
