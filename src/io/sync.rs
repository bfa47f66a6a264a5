//! Ways for tasks on one core to wait for each other. They work under any executor.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

/// Tasks waiting for a condition on state that lives elsewhere.
#[derive(Default)]
pub struct Notify(RefCell<SmallVec<[Waker; 1]>>);

impl Notify {
    /// Makes every waiter look again.
    pub fn notify(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }

    pub fn has_waiters(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    pub fn register(&self, waker: &Waker) {
        let mut wakers = self.0.borrow_mut();
        // Looking at the last few keeps a task that is polled again and again from piling up.
        if !wakers.iter().rev().take(8).any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        poll_fn(|context| {
            if condition() {
                return Poll::Ready(());
            }
            self.register(context.waker());
            Poll::Pending
        })
        .await;
    }
}

/// A value that one task hands to another.
pub struct Promise<T> {
    value: Cell<Option<T>>,
    ready: Notify,
}

impl<T> Promise<T> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { value: Cell::new(None), ready: Notify::default() })
    }

    pub fn fulfil(&self, value: T) {
        self.value.set(Some(value));
        self.ready.notify();
    }

    pub async fn take(self: Rc<Self>) -> T {
        poll_fn(|context| {
            self.value.take().map(Poll::Ready).unwrap_or_else(|| {
                self.ready.register(context.waker());
                Poll::Pending
            })
        })
        .await
    }
}

/// A limited quantity, such as bytes of memory, granted in the order in which it was asked for.
pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    next_ticket: Cell<u64>,
    waiting: RefCell<VecDeque<(u64, Waker)>>,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        let (used, next_ticket) = (Cell::new(0), Cell::new(0));
        Rc::new(Self { limit, used, next_ticket, waiting: RefCell::default() })
    }

    /// Waits for `amount`. More than the limit is granted when nothing else is held.
    pub fn reserve(self: &Rc<Self>, amount: usize) -> Reserve {
        Reserve { budget: self.clone(), amount, ticket: None }
    }

    /// Takes as much of `amount` as is free now, which may be none.
    pub fn take_up_to(self: &Rc<Self>, amount: usize) -> Permit {
        self.take(amount.min(self.limit.saturating_sub(self.used.get())))
    }

    /// Counts `amount` that is in use already, past the limit if need be.
    pub fn take(self: &Rc<Self>, amount: usize) -> Permit {
        self.used.set(self.used.get() + amount);
        Permit { budget: self.clone(), amount }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn has_room_for(&self, amount: usize) -> bool {
        self.used.get() + amount <= self.limit && self.waiting.borrow().is_empty()
    }

    pub fn is_contended(&self) -> bool {
        self.used.get() >= self.limit || !self.waiting.borrow().is_empty()
    }

    fn wake_first(&self) {
        if let Some((_, waker)) = self.waiting.borrow().front() {
            waker.wake_by_ref();
        }
    }
}

/// A place in a [`Budget`]'s queue.
pub struct Reserve {
    budget: Rc<Budget>,
    amount: usize,
    ticket: Option<u64>,
}

impl Reserve {
    fn leave(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            let mut waiting = self.budget.waiting.borrow_mut();
            if let Ok(index) = waiting.binary_search_by_key(&ticket, |entry| entry.0) {
                waiting.remove(index);
            }
            drop(waiting);
            self.budget.wake_first();
        }
    }
}

impl Future for Reserve {
    type Output = Permit;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Permit> {
        let budget = self.budget.clone();
        let first = budget.waiting.borrow().front().map(|entry| entry.0);
        let used = budget.used.get();
        if first == self.ticket && (used == 0 || used + self.amount <= budget.limit) {
            self.leave();
            return Poll::Ready(budget.take(self.amount));
        }
        if self.ticket.is_none() {
            let ticket = budget.next_ticket.replace(budget.next_ticket.get() + 1);
            budget.waiting.borrow_mut().push_back((ticket, context.waker().clone()));
            self.ticket = Some(ticket);
        }
        Poll::Pending
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A share of a [`Budget`], given back on drop.
pub struct Permit {
    budget: Rc<Budget>,
    amount: usize,
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn is_contended(&self) -> bool {
        self.budget.is_contended()
    }

    /// Whether anyone is in its budget's queue.
    pub fn is_awaited(&self) -> bool {
        !self.budget.waiting.borrow().is_empty()
    }

    /// Changes the share to what turned out to be needed, past the limit if need be.
    pub fn resize(&mut self, amount: usize) {
        self.budget.used.set(self.budget.used.get() - self.amount + amount);
        if amount < std::mem::replace(&mut self.amount, amount) {
            self.budget.wake_first();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_budget_grants_in_order_and_lets_a_giant_through_alone() {
        let budget = Budget::new(10);
        let held = budget.reserve(6).now_or_never().unwrap();
        let (mut giant, mut small) = (budget.reserve(50), budget.reserve(1));
        assert!((&mut giant).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none(), "it overtook the queue");
        drop(held);
        let giant = (&mut giant).now_or_never().unwrap();
        assert!((&mut small).now_or_never().is_none());
        drop(giant);
        assert_eq!((&mut small).now_or_never().unwrap().amount(), 1);
    }

    #[test]
    fn a_waiter_that_gives_up_frees_its_place() {
        let budget = Budget::new(10);
        let _held = budget.take(6);
        assert!(budget.reserve(8).now_or_never().is_none());
        assert!(budget.reserve(4).now_or_never().is_some());
    }
}
