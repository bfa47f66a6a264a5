//! Decides which replicas go to which directory.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use crate::client::{Drive, Replica};
use crate::protocol::Str;

/// The most that a broker keeps free by default.
const RESERVE_BYTES: u64 = 1 << 30;

/// Replicas, each with the directory that it is to move to.
pub type Moves = Vec<(Replica, Str)>;

fn key(replica: &Replica) -> (Str, i32) {
    (replica.topic.clone(), replica.partition)
}

/// Refuses moves that cannot fit. The broker needs its reserve too, so passing is no promise.
pub fn check_room(drives: &[Drive], moves: &Moves) -> Result<()> {
    for drive in drives {
        let there = HashSet::<_>::from_iter(drive.replicas.iter().chain(&drive.arriving).map(key));
        let new =
            moves.iter().filter(|(it, path)| *path == drive.path && !there.contains(&key(it)));
        let (needed, free) =
            (new.map(|(it, _)| it.bytes).sum(), drive.free_bytes.unwrap_or(u64::MAX));
        ensure!(
            needed <= free,
            "{} would get {} and has {} free; make room, or add a directory",
            drive.path,
            ByteSize(needed),
            ByteSize(free)
        );
    }
    Ok(())
}

/// An empty replica weighs a little too, so that those spread by their number.
fn weight(replica: &Replica) -> u64 {
    replica.bytes.saturating_add(4096)
}

fn loads(drives: &[Drive]) -> Vec<u64> {
    drives.iter().map(|drive| drive.replicas.iter().map(weight).sum()).collect()
}

/// The largest first, each to the emptiest drive that has room. One that is already on its way goes on.
pub fn plan_drain(drives: &[Drive], leaving: usize) -> Result<Moves> {
    let source = drives
        .get(leaving)
        .filter(|it| it.is_online)
        .context("the directory is offline, so nothing can be read from it")?;
    let open = Vec::from_iter(
        (0..drives.len())
            .filter(|&it| it != leaving && drives[it].is_online && !drives[it].is_cordoned),
    );
    ensure!(!open.is_empty(), "the node has no other open directory; add one with --data-dir");
    let arriving: Vec<HashSet<_>> =
        drives.iter().map(|it| it.arriving.iter().map(key).collect()).collect();
    let (mut loads, mut replicas, mut moves) =
        (loads(drives), source.replicas.clone(), Moves::new());
    replicas.sort_by_key(|it| Reverse(it.bytes));
    let mut free = Vec::from_iter(drives.iter().map(|it| it.free_bytes.unwrap_or(u64::MAX)));
    for replica in replicas {
        let rank = |&it: &usize| {
            let lack = replica.bytes.saturating_add(RESERVE_BYTES).saturating_sub(free[it]);
            (!arriving[it].contains(&key(&replica)), lack, loads[it])
        };
        let heir = open.iter().copied().min_by_key(rank).unwrap_or(open[0]);
        loads[heir] += weight(&replica);
        free[heir] = free[heir].saturating_sub(replica.bytes);
        moves.push((replica, drives[heir].path.clone()));
    }
    // Sending a replica to where it is calls off its move to the drive.
    let homes = drives
        .iter()
        .flat_map(|drive| drive.replicas.iter().map(|it| (it.clone(), drive.path.clone())));
    moves.extend(homes.filter(|(replica, _)| arriving[leaving].contains(&key(replica))));
    Ok(moves)
}

/// Takes from the fullest drive, the largest first, while that leaves the giver no emptier.
/// Those that are already on their way go on.
pub fn plan_fill(drives: &[Drive], filling: usize) -> Moves {
    let (mut loads, mut moves) = (loads(drives), Moves::new());
    let mut offers = Vec::from_iter(drives.iter().map(|it| it.replicas.clone()));
    offers.iter_mut().for_each(|replicas| replicas.sort_by_key(|it| it.bytes));
    offers[filling].clear();
    let arriving = HashSet::<_>::from_iter(drives[filling].arriving.iter().map(key));
    for (giver, replicas) in offers.iter_mut().enumerate() {
        for replica in replicas.extract_if(.., |it| arriving.contains(&key(it))) {
            loads[giver] -= weight(&replica);
            loads[filling] += weight(&replica);
            moves.push((replica, drives[filling].path.clone()));
        }
    }
    while let Some(giver) =
        (0..drives.len()).filter(|it| !offers[*it].is_empty()).max_by_key(|it| loads[*it])
    {
        if let Some(replica) = offers[giver]
            .pop()
            .filter(|it| loads[giver] - weight(it) >= loads[filling] + weight(it))
        {
            (loads[giver], loads[filling]) =
                (loads[giver] - weight(&replica), loads[filling] + weight(&replica));
            moves.push((replica, drives[filling].path.clone()));
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drives(sizes: &[&[u64]]) -> Vec<Drive> {
        let drive = |(index, sizes): (usize, &&[u64])| {
            let replica = |(&mib, partition): (&u64, i32)| Replica {
                topic: index.to_string().into(),
                partition,
                bytes: mib << 20,
            };
            let replicas = sizes.iter().zip(0..).map(replica).collect();
            Drive {
                path: format!("/{index}").into(),
                is_online: true,
                replicas,
                ..Drive::default()
            }
        };
        sizes.iter().enumerate().map(drive).collect()
    }

    fn outline(moves: Moves) -> Vec<String> {
        moves.iter().map(|(it, path)| format!("{}{path}", it.bytes >> 20)).collect()
    }

    #[test]
    fn a_drain_evens_out_the_other_drives() {
        assert_eq!(
            outline(plan_drain(&drives(&[&[1, 5, 3], &[4], &[]]), 0).unwrap()),
            ["5/2", "3/1", "1/2"]
        );
        assert!(plan_drain(&drives(&[&[1]]), 0).is_err());
    }

    #[test]
    fn a_drain_passes_over_a_drive_without_room_and_is_refused_if_none_has_any() {
        let mut drives = drives(&[&[5, 3], &[9], &[]]);
        drives[2].free_bytes = Some(RESERVE_BYTES + (4 << 20));
        let moves = plan_drain(&drives, 0).unwrap();
        assert!(check_room(&drives, &moves).is_ok());
        assert_eq!(outline(moves), ["5/1", "3/2"]);
        drives.iter_mut().for_each(|it| it.free_bytes = Some(4 << 20));
        let refusal = check_room(&drives, &plan_drain(&drives, 0).unwrap()).unwrap_err();
        assert!(
            refusal.to_string().contains("would get 5.0 MiB and has 4.0 MiB free"),
            "{refusal}"
        );
    }

    #[test]
    fn a_fill_that_is_run_again_counts_what_is_on_its_way() {
        let mut drives = drives(&[&[3, 2, 1], &[]]);
        drives[1].arriving = vec![Replica { bytes: 0, ..drives[0].replicas[1].clone() }];
        assert_eq!(outline(plan_fill(&drives, 1)), ["2/1"]);
    }

    #[test]
    fn a_fill_stops_at_an_even_share() {
        assert_eq!(outline(plan_fill(&drives(&[&[2, 2, 2], &[2, 2, 2], &[]]), 2)), ["2/2", "2/2"]);
        assert_eq!(outline(plan_fill(&drives(&[&[9, 1], &[]]), 1)), ["1/1"]);
    }
}
