//! Finds chunks through manifests, pages and indexes. Objects never change, so those that were read
//! last are kept by their names.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;

use super::client::RemoteClient;
use crate::protocol::Message;
use crate::protocol::remote::{ObjectId, RemoteLog, RemoteSegment};
use crate::remote::layout::Kind;
use crate::remote::manifest::reaching;
use crate::remote::objects::{Extent, Indexes, Manifest, Page, decode};
use crate::storage::LogId;

/// An object, and its size.
type Kept = (Rc<dyn Any>, usize);

/// Reads what says where a partition's remote records are.
pub struct Catalog {
    client: Rc<RemoteClient>,
    /// The least recently used first.
    kept: RefCell<LinkedHashMap<String, Kept, FxBuildHasher>>,
    bytes: Cell<usize>,
    limit_bytes: usize,
}

impl Catalog {
    pub(super) fn new(client: Rc<RemoteClient>, limit_bytes: usize) -> Rc<Self> {
        Rc::new(Self { client, kept: RefCell::default(), bytes: Cell::new(0), limit_bytes })
    }

    async fn object<T: Message + 'static>(
        &self,
        log: LogId,
        id: ObjectId,
        kind: Kind,
    ) -> io::Result<Rc<T>> {
        let key = self.client.home(log).key(id, kind);
        if let Some(kept) =
            self.kept.borrow_mut().to_back(&key).and_then(|it| it.0.clone().downcast().ok())
        {
            return Ok(kept);
        }
        let stored = self.client.get(&key, None).await?;
        let object = Rc::new(decode::<T>(&key, &stored).map_err(|it| self.client.count_error(it))?);
        // It may keep its bytes alive beside its fields.
        let (mut kept, size) = (self.kept.borrow_mut(), 2 * (stored.len() + key.len()));
        let replaced = kept.insert(key, (object.clone(), size)).map_or(0, |it| it.1);
        self.bytes.update(|bytes| bytes + size - replaced);
        while self.bytes.get() > self.limit_bytes && kept.len() > 3 {
            self.bytes.update(|bytes| bytes - kept.pop_front().map_or(0, |it| it.1.1));
        }
        Ok(object)
    }

    /// It is empty if the log has none.
    pub async fn manifest(&self, log: LogId, remote: &RemoteLog) -> io::Result<Rc<Manifest>> {
        match remote.manifest {
            Some(id) => self.object(log, id, Kind::Manifest).await,
            None => Ok(Rc::default()),
        }
    }

    /// One of a manifest's pages.
    pub async fn page(&self, log: LogId, id: ObjectId) -> io::Result<Rc<Page>> {
        self.object(log, id, Kind::Page).await
    }

    /// The first segment that ends after `offset` and has a record at `timestamp` or later.
    pub async fn segment(
        &self,
        log: LogId,
        manifest: &Manifest,
        (offset, timestamp): (i64, i64),
    ) -> io::Result<Option<RemoteSegment>> {
        let matching = |segments| {
            reaching(segments, offset)
                .iter()
                .filter(move |it: &&RemoteSegment| it.peak_ms >= timestamp)
        };
        for page in matching(&manifest.pages) {
            let page = self.page(log, page.id).await?;
            if let Some(found) =
                reaching(&page.segments, offset).iter().find(|it| it.peak_ms >= timestamp)
            {
                return Ok(Some(*found));
            }
        }
        Ok(matching(&manifest.segments).next().copied())
    }

    /// The first chunk like that, with its segment's indexes.
    pub(super) async fn chunk(
        &self,
        log: LogId,
        remote: &RemoteLog,
        (mut offset, timestamp): (i64, i64),
    ) -> io::Result<Option<(Extent, Rc<Indexes>)>> {
        let manifest = self.manifest(log, remote).await?;
        while let Some(segment) = self.segment(log, &manifest, (offset, timestamp)).await? {
            let indexes: Rc<Indexes> = self.object(log, segment.id, Kind::Indexes).await?;
            let found = indexes
                .extents(segment.id)
                .find(|it| it.offsets.end > offset && it.chunk.peak_ms >= timestamp);
            if let Some(extent) = found {
                return Ok(Some((extent, indexes)));
            }
            offset = segment.end;
        }
        Ok(None)
    }
}
