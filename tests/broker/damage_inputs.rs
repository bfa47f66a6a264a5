//! The fuzz targets on a few seeded inputs, and on those that once failed.

#[path = "../../fuzz/bodies/mod.rs"]
mod bodies;

fn run(target: fn(&[u8]), count: usize, shape: impl Fn(&mut fastrand::Rng) -> Vec<u8>) {
    let seed = std::env::var("CORELOG_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..count {
        let input = shape(&mut random);
        let outcome = std::panic::catch_unwind(|| target(&input));
        assert!(outcome.is_ok(), "the input was {input:?}");
    }
}

/// Mostly zeros, as lengths and counts that fit are.
fn sparse(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| if random.u8(..16) == 0 { random.u8(..) } else { 0 }).collect()
}

fn one_edit(random: &mut fastrand::Rng) -> Vec<u8> {
    (0..9).map(|_| random.u8(..)).collect()
}

#[test]
fn odd_requests_and_batches_are_refused_or_understood() {
    run(bodies::request, 2000, |random| {
        [vec![0, random.u8(..48), 0, random.u8(..10)], sparse(random, 60)].concat()
    });
    run(bodies::batch, 2000, |random| {
        [vec![random.u8(..), random.u8(..)], sparse(random, 24)].concat()
    });
}

#[test]
fn odd_files_and_objects_are_refused_or_understood() {
    const WORDS: &str = "listeners|memory|topics|name|RULE:|keys|a|1|-1|9999999999999999999|é|=|: |\n|\r| |\"|\\|,|;|/|$|[|]|{|}|#";
    run(bodies::text, 2000, |random| {
        let words = Vec::from_iter(WORDS.split('|'));
        let text: String =
            (0..random.u8(..12)).map(|_| words[random.usize(..words.len())]).collect();
        [&[random.u8(..)], text.as_bytes()].concat()
    });
    run(bodies::object, 2000, |random| {
        let length = random.usize(..60);
        let ones = sparse(random, length).into_iter().map(|it| it.max(u8::from(random.bool())));
        Vec::from_iter(ones)
    });
}

#[test]
fn an_edited_journal_is_recovered_reported_or_repaired() {
    run(bodies::journal, 100, one_edit);
}

#[test]
fn an_edited_segment_is_recovered_reported_or_repaired() {
    run(bodies::segment, 100, one_edit);
}

#[test]
fn a_frame_that_names_a_far_away_newest_file_does_not_hang_the_start() {
    bodies::journal(&[101, 148, 154, 65, 96, 67, 97, 177, 120]);
}

#[test]
fn a_manifest_that_claims_millions_of_journals_does_not_hang_an_inspection() {
    bodies::journal(&[0x93, 0x93, 0x8a, 0x93, 0x09, 0x7a, 0x00, 0x7a, 0x93, 0x93]);
}

#[test]
fn a_repair_can_be_interrupted_anywhere() {
    for interruption in 0..64 {
        let flags = interruption << 2 | 2;
        bodies::segment(&[flags, 3, 1, 1, 0, 0, 0, 0, 0]);
        bodies::journal(&[flags, 0, interruption % 2, 0, 0, 0, 0, 0, 0]);
    }
}

#[test]
fn a_log_that_starts_inside_a_lost_segment_serves_after_a_repair() {
    bodies::segment(&[2, 0, 1, 0, 0, 0, 0, 0, 0]);
}
