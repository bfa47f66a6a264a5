//! Rebuilds the state of one journal's logs from its checkpoint and the frames after it.
//!
//! | The next frame | Something says it was synced | Outcome |
//! |---|---|---|
//! | is whole | either | it is applied |
//! | has damaged records | yes | their logs are fenced, and replay goes on |
//! | is unreadable | yes | every log of the journal is fenced, and replay goes on at the next whole frame |
//! | is either | no | a torn tail: replay ends before it |

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frames::Frames;
use crate::io::{Disk, Runtime};
use crate::record::{self, HEADER_BYTES, Marker};
use crate::storage::checkpoint::{self, Snapshot};
use crate::storage::entry::{Entry, Frame};
use crate::storage::error::{Damage, Result};
use crate::storage::format::address::Address;
use crate::storage::format::layout::Layout;
use crate::storage::format::layout::LogId;
use crate::storage::format::manifest::Manifest;
use crate::storage::log::{Change, LogState};

/// What one journal and its checkpoint say.
#[derive(Default)]
pub struct Replayed {
    /// The state of each of its logs.
    pub logs: Vec<(LogId, LogState)>,
    /// Frames were lost, and any partition that the journal served may have had entries in them.
    pub lost: Option<Box<Damage>>,
    /// Whether the journal was closed by a clean stop.
    pub clean: bool,
    /// Whether its last frames were begun, and are not whole.
    pub torn: bool,
}

struct Replay<'a> {
    layout: &'a Layout,
    logs: FxHashMap<LogId, (Address, LogState)>,
    lost: Option<Box<Damage>>,
    torn: bool,
}

/// Changes no byte of any file. What it keeps is durable on return.
pub async fn replay(
    runtime: &Rc<dyn Runtime>,
    disk: &Rc<dyn Disk>,
    layout: &Layout,
    journal: (Manifest, usize),
) -> Result<Replayed> {
    replay_with(runtime, disk, layout, journal, true).await
}

/// Without `make_durable` it only reads.
pub async fn replay_with(
    runtime: &Rc<dyn Runtime>,
    disk: &Rc<dyn Disk>,
    layout: &Layout,
    (manifest, shard): (Manifest, usize),
    make_durable: bool,
) -> Result<Replayed> {
    let (header, snapshots) = checkpoint::read(&**disk, layout, &manifest, shard).await?;
    let by_id = |Snapshot { id, head, state }| (id, (head, state));
    let mut replay = Replay {
        layout,
        logs: snapshots.into_iter().map(by_id).collect(),
        lost: None,
        torn: false,
    };
    if !header.clean {
        let mut frames =
            Frames::new(runtime.clone(), disk.clone(), layout.clone(), manifest, &header);
        replay.run(&mut frames).await?;
        if make_durable {
            frames.sync_kept().await?;
        }
    }
    let Replay { logs, lost, torn, .. } = replay;
    let finish = |(id, (_, mut state)): (LogId, (Address, LogState))| {
        state.trim_extents(|_| true);
        if state.topic.is_empty() || !state.is_coherent() {
            let cause = "it has entries of a partition that do not add up to a log";
            state.damage.get_or_insert_with(|| Box::new(Damage::new(layout.journal(), 0, cause)));
        }
        (id, state)
    };
    Ok(Replayed { logs: logs.into_iter().map(finish).collect(), lost, clean: header.clean, torn })
}

impl Replay<'_> {
    async fn run(&mut self, frames: &mut Frames) -> Result<()> {
        loop {
            let (address, bytes) = (frames.address, frames.bytes().await?);
            let frame = frames.parse(&bytes);
            let spoiled = frame.as_ref().map(spoiled_entries);
            if spoiled.as_ref().is_none_or(|spoiled| !spoiled.is_empty()) {
                let later = frames.look_ahead().await?;
                if !later.vouches {
                    self.torn = frames.was_begun(&bytes) || later.next.is_some();
                    if self.torn {
                        let file = self.layout.journal_file(address.file());
                        let (file, position) = (file.display(), address.position());
                        tracing::warn!(%file, position, "dropping a torn tail, which nothing shows to have been acknowledged");
                    }
                    self.lost = self.lost.take().or(frames.lost_file().await?.map(Box::new));
                    return Ok(());
                }
                if frame.is_none() {
                    let cause = format!("frame {} was synced and cannot be read", frames.sequence);
                    self.lost.get_or_insert(self.damage(address, cause));
                    let Some(next) = later.next else { return Ok(()) };
                    (frames.address, frames.sequence) = next;
                    continue;
                }
            }
            let (Some(frame), Some(spoiled)) = (frame, spoiled) else {
                unreachable!("handled above")
            };
            for (at, id, entry) in &frame.entries {
                self.apply(
                    address + *at,
                    *id,
                    entry,
                    (address, frame.header.wall_ms),
                    spoiled.contains(at),
                );
            }
            frames.advance(&frame.header, &bytes);
        }
    }

    fn damage(&self, address: Address, cause: String) -> Box<Damage> {
        Box::new(Damage::new(
            self.layout.journal_file(address.file()),
            address.position() as u64,
            cause,
        ))
    }

    fn apply(
        &mut self,
        address: Address,
        id: LogId,
        entry: &Entry<'_>,
        (frame, now_ms): (Address, i64),
        spoiled: bool,
    ) {
        let (head, state) = self.logs.entry(id).or_default();
        if address < *head {
            return;
        }
        let file = || self.layout.journal_file(address.file());
        let position = address.position() as u64;
        let problem = match entry {
            Entry::Append { header, .. } | Entry::Written { header, .. }
                if header.base_offset < state.end =>
            {
                let (first, last) = (header.base_offset, header.last_offset());
                let cause =
                    format!("the batch of offsets {first} to {last} is behind the end of its log");
                Some(Damage::new(file(), position, cause))
            }
            Entry::Append { roll, header, at, bytes } => {
                let marker = Marker::of(header, &bytes[HEADER_BYTES..]).filter(|_| !spoiled);
                state.append((header, marker), *roll, frame + *at, now_ms);
                let offsets = (header.base_offset, header.last_offset());
                spoiled.then(|| Damage::of_batch(file(), position, offsets))
            }
            Entry::Written { roll, header, marker } => {
                state.append((header, *marker), *roll, Address::STAGED, now_ms);
                state.mark_written(state.unwritten);
                state.trim_extents(|_| true);
                None
            }
            Entry::Change(Change::Delete) => return drop(self.logs.remove(&id)),
            Entry::Change(change) => return state.apply(change),
        };
        if let Some(damage) = problem.map(Box::new) {
            self.logs.entry(id).or_default().1.damage.get_or_insert(damage);
        }
    }
}

/// The positions of the entries whose records fail their CRC.
fn spoiled_entries(frame: &Frame<'_>) -> Vec<usize> {
    let spoiled = |entry: &Entry<'_>| matches!(entry, Entry::Append { bytes, .. } if record::verify(bytes).is_err());
    frame.entries.iter().filter(|(_, _, entry)| spoiled(entry)).map(|(at, ..)| *at).collect()
}
