//! Plans moves between the drives of one node, or between its cores. Both are called places here.

use std::cmp::Reverse;

use super::{Reason, is_within};

/// A drive that is this full sheds replicas. A node sheds sooner, so some drive of its has room.
const FULL_PERCENT: u64 = 80;
const FILLED_PERCENT: u64 = 77;
/// So that one measurement cannot start a storm.
const TRAFFIC_MOVES_MAX: usize = 16;

/// A replica, as far as its node's own plans care.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    /// An index into the capacities.
    pub place: usize,
    pub bytes: u64,
    pub rate: u64,
    pub is_movable: bool,
}

/// Gives residents' indexes with their new places. A place with no capacity takes no part.
pub fn spread(
    capacities: &[Option<u64>],
    residents: &[Resident],
    rate_floor: u64,
) -> Vec<(usize, usize, Reason)> {
    let mut places = Places::new(capacities, residents);
    (0..capacities.len()).for_each(|place| places.free_space(place));
    for _ in 0..TRAFFIC_MOVES_MAX {
        let Some((index, to)) = places.find_relief(rate_floor) else { break };
        places.send(index, to, Reason::Traffic);
    }
    places.moves
}

struct Places<'a> {
    capacities: &'a [Option<u64>],
    residents: Vec<Resident>,
    bytes: Vec<u64>,
    rates: Vec<u64>,
    moves: Vec<(usize, usize, Reason)>,
}

impl<'a> Places<'a> {
    fn new(capacities: &'a [Option<u64>], residents: &[Resident]) -> Self {
        let (mut bytes, mut rates) = (vec![0; capacities.len()], vec![0; capacities.len()]);
        for resident in residents {
            bytes[resident.place] += resident.bytes;
            rates[resident.place] += resident.rate;
        }
        Self { capacities, residents: residents.to_vec(), bytes, rates, moves: Vec::new() }
    }

    fn open(&self) -> impl Iterator<Item = usize> + use<'a> {
        let capacities = self.capacities;
        (0..capacities.len()).filter(|place| capacities[*place].is_some())
    }

    fn is_within(&self, place: usize, more_bytes: u64, percent: u64) -> bool {
        self.capacities[place]
            .is_none_or(|it| is_within(self.bytes[place] + more_bytes, percent, it))
    }

    fn movable_in(&self, place: usize) -> impl Iterator<Item = usize> {
        let is_there = move |it: &Resident| it.place == place && it.is_movable;
        (0..self.residents.len()).filter(move |index| is_there(&self.residents[*index]))
    }

    /// A resident moves at most once in a plan.
    fn send(&mut self, index: usize, to: usize, reason: Reason) {
        let Resident { place, bytes, rate, .. } = self.residents[index];
        (self.bytes[place], self.rates[place]) =
            (self.bytes[place] - bytes, self.rates[place] - rate);
        (self.bytes[to], self.rates[to]) = (self.bytes[to] + bytes, self.rates[to] + rate);
        self.residents[index] = Resident { place: to, bytes, rate, is_movable: false };
        self.moves.push((index, to, reason));
    }

    fn free_space(&mut self, from: usize) {
        if self.is_within(from, 0, FULL_PERCENT) {
            return;
        }
        let mut held: Vec<_> = self.movable_in(from).collect();
        held.sort_by_key(|index| Reverse(self.residents[*index].bytes));
        for index in held {
            let bytes = self.residents[index].bytes;
            if bytes == 0 || self.is_within(from, 0, FILLED_PERCENT) {
                return;
            }
            let roomy = self.open().filter(|to| self.is_within(*to, bytes, FILLED_PERCENT));
            let free = |to: &usize| self.capacities[*to].unwrap_or(0) - self.bytes[*to];
            if let Some(to) = roomy.max_by_key(free) {
                self.send(index, to, Reason::Space);
            }
        }
    }

    /// The move that does most for the busiest place that any move helps.
    fn find_relief(&self, rate_floor: u64) -> Option<(usize, usize)> {
        let mut order: Vec<_> = self.open().collect();
        order.sort_by_key(|place| self.rates[*place]);
        order.iter().rev().find_map(|&from| {
            let rate = self.rates[from];
            let margin = rate_floor.max(rate / 8);
            let mut quiet =
                order.iter().take_while(|to| self.rates[**to] + 2 * margin <= rate).peekable();
            quiet.peek()?;
            let there = self.residents.iter().filter(|it| it.place == from);
            // If one resident is nearly all of it, nothing helps.
            there.map(|it| it.rate).max().filter(|most| most + margin <= rate)?;
            quiet.find_map(|&to| {
                let gap = rate - self.rates[to];
                let helps = |index: &usize| {
                    let Resident { rate, bytes, .. } = self.residents[*index];
                    ((gap / 1000).max(1)..=gap - margin).contains(&rate)
                        && self.is_within(to, bytes, FILLED_PERCENT)
                };
                let distance = |index: &usize| self.residents[*index].rate.abs_diff(gap / 2);
                Some((self.movable_in(from).filter(helps).min_by_key(distance)?, to))
            })
        })
    }
}
