//! Checks the identity files, and works out what a damaged one said.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::InspectError;
use super::reader::Reader;
use crate::io::Disk;
use crate::metadata::Image;
use crate::protocol::Uuid;
use crate::storage::error::Damage;
use crate::storage::identity::{self, IdentityError, Stamp};

/// A directory's stamp, or why it has none and what is left of its text.
pub type Found = Result<Stamp, (Damage, Vec<u8>)>;

/// What each directory says of whose it is.
pub async fn read(drives: &[(Rc<dyn Disk>, PathBuf)]) -> Result<Vec<Found>, InspectError> {
    let mut found = Vec::new();
    for (disk, root) in drives {
        let path = root.join(identity::FILE);
        found.push(match identity::read(&**disk, root).await {
            Ok(Some(stamp)) => Ok(stamp),
            Ok(None) => return Err(InspectError::NotDataDirectory(root.clone())),
            Err(IdentityError::Unmarked { .. }) => {
                Err((Damage::new(path, 0, "it is missing"), Vec::new()))
            }
            Err(IdentityError::Damaged { .. }) => {
                let text = Reader::open(&**disk, &path).await?.read(0, 512).await?;
                Err((Damage::new(path, 0, "its checksum does not match"), text.to_vec()))
            }
            Err(error) => return Err(error.into()),
        });
    }
    let whole = drives.iter().zip(&found);
    let whole: Vec<_> =
        whole.filter_map(|(it, found)| Some((&it.1, *found.as_ref().ok()?))).collect();
    identity::check_together(&whole, whole.first().map_or(0, |(_, stamp)| stamp.node_id))?;
    Ok(found)
}

/// The stamp that a damaged file held, and whether its cluster id had to be made up.
pub fn reconstruct(
    (root, text): (&Path, &[u8]),
    others: &[Found],
    image: &Image,
    new_id: Uuid,
) -> Option<(Stamp, bool)> {
    if let Some(stamp) = Stamp::mend(text) {
        return Some((stamp, false));
    }
    let directories = || {
        image.brokers().flat_map(|broker| broker.directories.iter().map(|it| (broker.node_id, it)))
    };
    let by_path = directories().find(|(_, known)| Path::new(&*known.path) == root);
    let (node_id, known) =
        by_path.or(directories().next().filter(|_| directories().count() == 1))?;
    let cluster_id = others.iter().flatten().next().map(|other| other.cluster_id);
    let cluster_id = cluster_id.or(identity::value(&String::from_utf8_lossy(text), "cluster.id"));
    let stamp = Stamp { cluster_id: cluster_id.unwrap_or(new_id), node_id, directory_id: known.id };
    Some((stamp, cluster_id.is_none()))
}
