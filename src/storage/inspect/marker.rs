//! The file that stands for a repair under way. While it is there the segments may not match the
//! checkpoint, so the broker refuses the directory, and a second repair learns what the first knew.

use bytes::BytesMut;

use super::Directory;
use super::partition::{Knowledge, Subject};
use super::report::Offsets;
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::layout::LogId;
use crate::storage::format::mirror;
use crate::storage::format::stored::{Stored, get_all, put_all, stored};

const MAGIC: [u8; 4] = *b"CLRP";

/// A log under repair, and what it has lost.
pub type Noted = (LogId, Vec<Offsets>);

stored!(Offsets: first, last);

/// Says, durably, that a repair has begun and what it will lose.
pub async fn write(directory: &Directory, logs: impl Iterator<Item = Noted>) -> Result<()> {
    let mut bytes = BytesMut::from(&MAGIC[..]);
    for (id, lost) in logs {
        id.put(&mut bytes);
        put_all(lost.iter(), &mut bytes);
    }
    mirror::write(&*directory.disk, &directory.layout.repair(), vec![bytes.freeze()]).await
}

/// What an interrupted repair had noted, if there was one.
pub async fn read(directory: &Directory) -> Result<Option<Vec<Noted>>> {
    let path = directory.layout.repair();
    let Some(bytes) = mirror::read(&*directory.disk, &path).await? else { return Ok(None) };
    let parse = || {
        let (input, mut logs) = (&mut bytes.strip_prefix(&MAGIC)?, Vec::new());
        while !input.is_empty() {
            logs.push((LogId::get(input)?, get_all(input)?));
        }
        Some(logs)
    };
    Ok(Some(parse().ok_or_else(|| Damage::new(path, 0, "it is not the note of a repair"))?))
}

/// `subjects` are in order of id.
pub fn apply(noted: Vec<Noted>, subjects: &mut [Subject]) {
    for (id, lost) in noted {
        if let Ok(index) = subjects.binary_search_by_key(&id, |subject| subject.id) {
            let subject = &mut subjects[index];
            (subject.knowledge, subject.lost) = (subject.knowledge.min(Knowledge::End), lost);
        }
    }
}

/// Says that the repair is complete.
pub async fn remove(directory: &Directory) -> Result<()> {
    for copy in mirror::copies(&directory.layout.repair()) {
        directory.disk.remove_file(&copy).await.doing(Action::Remove, || copy)?;
    }
    let journal = directory.layout.journal();
    directory.disk.sync_dir(&journal).await.doing(Action::Sync, || journal)
}
