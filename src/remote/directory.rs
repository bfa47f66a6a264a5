//! A directory as an object store. In a cluster it must be one that every node has mounted.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::store::{Call, Listing, Reply, Store, is_same};

/// An object that is being written has this after its name. One that is abandoned is listed.
const UNFINISHED: &str = ".new";

/// Each object is a file, named by its key.
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    fn put(&self, key: &str, parts: &[Bytes]) -> io::Result<()> {
        let (path, unfinished) = (self.0.join(key), self.0.join(format!("{key}{UNFINISHED}")));
        let parents = || path.ancestors().skip(1).take_while(|it| it.starts_with(&self.0));
        let parent = parents().next().ok_or(ErrorKind::InvalidInput)?;
        // A root that is missing may be a mount that has failed, so it is never made.
        fs::metadata(&self.0)?;
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&unfinished)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.sync_all()?;
        if !is_same(&fs::read(&unfinished)?, parts) {
            return Err(io::Error::other("it reads back other bytes than were written"));
        }
        fs::rename(&unfinished, &path)?;
        parents().try_for_each(|directory| File::open(directory)?.sync_all())
    }

    fn get(&self, key: &str, range: Option<&std::ops::Range<u64>>) -> io::Result<Vec<u8>> {
        let Some(range) = range else { return fs::read(self.0.join(key)) };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        File::open(self.0.join(key))?.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    }

    fn list(&self, prefix: &str) -> io::Result<Listing> {
        fs::metadata(&self.0)?;
        let (mut keys, mut pending) = (Vec::new(), vec![prefix.to_owned()]);
        while let Some(prefix) = pending.pop() {
            for entry in unless_absent(fs::read_dir(self.0.join(&prefix)))?.into_iter().flatten() {
                let entry = entry?;
                let key = format!("{prefix}{}", entry.file_name().display());
                if entry.file_type()?.is_dir() { pending.push(key + "/") } else { keys.push(key) }
            }
        }
        Ok(Listing { keys, next: None })
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        unless_absent(fs::remove_file(self.0.join(key)))?;
        // A directory goes with its last object.
        let parents = Path::new(key).ancestors().skip(1).filter(|it| it.components().count() > 1);
        let _ = parents.map(|it| self.0.join(it)).try_for_each(fs::remove_dir);
        Ok(())
    }
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Store for Directory {
    fn call(&self, call: &Call) -> io::Result<Reply> {
        let none = Reply::default();
        let reply = match call {
            Call::Put(key, parts) => self.put(key, parts).map(|()| none),
            Call::Get(key, range) => {
                self.get(key, range.as_ref()).map(|it| Reply { bytes: it.into(), ..none })
            }
            Call::List(prefix, _) => self.list(prefix).map(|listing| Reply { listing, ..none }),
            Call::Delete(key) => self.delete(key).map(|()| none),
        };
        reply.map_err(|error| {
            io::Error::new(error.kind(), format!("in {}: {error}", self.0.display()))
        })
    }
}
