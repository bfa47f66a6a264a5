//! One pinned thread of the generator: an event loop over its share of the producers and consumers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use serde::{Deserialize, Serialize};

use super::checker::Findings;
use super::consumer::Consumer;
use super::context::{Context, NODE_BITS};
use super::generator::Shared;
use super::job::Plan;
use super::producer::Producer;
use super::tally::Tally;
use super::{SECOND_NS, unix_ms};
use crate::io::process::{Alarm, thread_cpu_time};

/// How often a thread looks for the start or the end of the run while it waits for either.
const PAUSE: Duration = Duration::from_millis(1);
const ALARM: Token = Token(usize::MAX);
/// How often the loop looks at its orders and the routes.
const TICK_NS: u64 = 10_000_000;
/// How often every client is given a turn, so that it notices a reply that is overdue.
const SWEEP_NS: u64 = 500_000_000;

/// What a thread tells the one that leads the run. Times are from the epoch.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It is connected, and its consumers' groups have formed.
    Ready,
    /// With no producers: the records and bytes read since it last said.
    Read(u64, u64),
    /// A second is over.
    Second(i64, Box<Tally>),
    /// Its producers have finished.
    Sent(u64),
    /// Its consumers have read what was there at the start.
    Drained(u64),
    Ended(Box<Summary>),
    Failed(String),
}

/// What a thread reports as it ends.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// The second that the end cut short, and its tally.
    pub last_second: (i64, Tally),
    pub ended_ns: u64,
    pub unsent: u64,
    pub findings: Findings,
    /// These two leave out the warm-up.
    pub cpu: Duration,
    pub busy_share: f64,
}

/// One thread's event loop, which gives its producers and consumers their turns.
pub struct EventLoop<'a> {
    poll: Poll,
    alarm: Alarm,
    alarm_ns: u64,
    context: Context<'a>,
    /// Clients are numbered through the producers and then the consumers.
    producers: Vec<Producer<'a>>,
    consumers: Vec<Consumer>,
    timers: BinaryHeap<Reverse<(u64, usize)>>,
    /// The earliest entry that each client has in `timers`.
    wakes_ns: Vec<u64>,
    reports: Sender<Report>,
    second: i64,
    tick_ns: u64,
    sweep_ns: u64,
    has_sent: bool,
    is_draining: bool,
    /// The records and bytes of this second that it has reported as read.
    read: (u64, u64),
    waited_ns: u64,
    warm_cpu: Duration,
}

impl<'a> EventLoop<'a> {
    /// Connects every `threads`th producer, starting from `thread`.
    pub fn connect(
        plan: &'a Plan<'a>,
        shared: &'a Shared,
        (thread, threads): (usize, usize),
        reports: Sender<Report>,
    ) -> anyhow::Result<Self> {
        let (poll, alarm) = (Poll::new()?, Alarm::new()?);
        poll.registry().register(&mut SourceFd(&alarm.as_raw_fd()), ALARM, Interest::READABLE)?;
        let mut context = Context::new(plan, shared, thread, poll.registry().try_clone()?);
        let (mut producers, mut consumers) = (Vec::new(), Vec::new());
        let count = plan.identities.len();
        let total = plan.workload.record_limit().unwrap_or(1 << 60);
        for turn in (thread..plan.clients).step_by(threads) {
            let client = producers.len() + consumers.len();
            if turn < count {
                producers.push(Producer::connect(client, turn, &mut context)?);
                context.quota += (total + turn as u64) / count as u64;
            } else {
                consumers.push(Consumer::new(client, turn - count, &context));
            }
        }
        context.goal = plan.backlog_ends;
        consumers.iter_mut().for_each(|consumer| consumer.aim(&context));
        Ok(Self {
            poll,
            alarm,
            alarm_ns: 0,
            wakes_ns: vec![u64::MAX; producers.len() + consumers.len()],
            context,
            producers,
            consumers,
            timers: BinaryHeap::new(),
            reports,
            second: plan.first_second(),
            tick_ns: 0,
            sweep_ns: 0,
            has_sent: false,
            is_draining: plan.backlog_ends.is_some(),
            read: (0, 0),
            waited_ns: 0,
            warm_cpu: Duration::ZERO,
        })
    }

    pub fn run(mut self, cpu: usize) {
        let result = crate::io::cpu::pin(cpu).map_err(Into::into).and_then(|()| {
            self.context.epoch = self.await_start()?;
            std::thread::sleep(self.context.epoch.saturating_duration_since(Instant::now()));
            self.serve()
        });
        let report = match result {
            Ok(()) => Report::Ended(Box::new(self.summary())),
            Err(error) => Report::Failed(format!("{error:#}")),
        };
        self.report(report);
        // A member that left before the others had finished would make them rebalance.
        while self.context.plan.workload.groups && self.context.shared.end.check().is_ok() {
            if self.keep_memberships().is_err() {
                break;
            }
        }
        self.consumers.iter_mut().for_each(|consumer| consumer.leave(&mut self.context));
    }

    fn await_start(&mut self) -> anyhow::Result<Instant> {
        let mut is_ready = false;
        loop {
            if !is_ready && self.consumers.iter().all(Consumer::is_ready) {
                is_ready = true;
                self.report(Report::Ready);
            }
            self.context.shared.end.check()?;
            if let Some(epoch) = self.context.shared.epoch.get() {
                return Ok(*epoch);
            }
            self.keep_memberships()?;
        }
    }

    /// Waits a moment, in which only the coordinators are talked to.
    fn keep_memberships(&mut self) -> anyhow::Result<()> {
        let mut events = Events::with_capacity(1024);
        match self.poll.poll(&mut events, Some(PAUSE)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            polled => polled?,
        }
        events.iter().filter(|event| event.token() != ALARM).for_each(|event| _ = self.note(event));
        let context = &mut self.context;
        self.consumers.iter_mut().try_for_each(|it| it.keep_membership(context).map(drop))
    }

    /// Tells a link of its event, and gives its client.
    fn note(&mut self, event: &Event) -> usize {
        let (client, node) = (event.token().0 >> NODE_BITS, event.token().0 % (1 << NODE_BITS));
        let link = match client.checked_sub(self.producers.len()) {
            None => self.producers[client].link(node),
            Some(consumer) => self.consumers[consumer].link(node),
        };
        link.into_iter().for_each(|link| link.note(event));
        client
    }

    fn report(&self, report: Report) {
        // If the leader has gone, it has ordered the thread to end.
        let _ = self.reports.send(report);
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        let mut events = Events::with_capacity(1024);
        let mut due = Vec::new();
        loop {
            self.context.read_clock();
            self.close_seconds();
            if self.context.now_ns >= self.tick_ns {
                self.tick()?;
            }
            while let Some(&Reverse((wake_ns, client))) = self.timers.peek()
                && wake_ns <= self.context.now_ns
            {
                self.timers.pop();
                if self.wakes_ns[client] == wake_ns {
                    self.wakes_ns[client] = u64::MAX;
                    due.push(client);
                }
            }
            due.drain(..).try_for_each(|client| self.advance(client))?;
            if self.has_ended() {
                return Ok(());
            }
            self.wait(&mut events)?;
            for event in events.iter().filter(|event| event.token() != ALARM) {
                let client = self.note(event);
                self.advance(client)?;
            }
        }
    }

    fn advance(&mut self, client: usize) -> anyhow::Result<()> {
        self.context.read_clock();
        let wake_ns = match client.checked_sub(self.producers.len()) {
            None => self.producers[client].advance(&mut self.context)?,
            Some(consumer) => self.consumers[consumer].advance(&mut self.context)?,
        };
        if let Some(wake_ns) = wake_ns.filter(|&wake_ns| wake_ns < self.wakes_ns[client]) {
            self.wakes_ns[client] = wake_ns;
            self.timers.push(Reverse((wake_ns, client)));
        }
        Ok(())
    }

    fn wait(&mut self, events: &mut Events) -> anyhow::Result<()> {
        self.context.read_clock();
        let before_ns = self.context.now_ns;
        let next_ns = self.timers.peek().map_or(u64::MAX, |timer| timer.0.0);
        let next_ns = next_ns.min(self.tick_ns).min(self.second_end_ns());
        let timeout = (next_ns <= before_ns).then_some(Duration::ZERO);
        if timeout.is_none() && next_ns != self.alarm_ns {
            self.alarm.set(Duration::from_nanos(next_ns - before_ns))?;
            self.alarm_ns = next_ns;
        }
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => events.clear(),
            polled => polled?,
        }
        self.context.read_clock();
        if timeout.is_none() {
            self.waited_ns += self.context.now_ns - before_ns;
        }
        self.close_seconds();
        Ok(())
    }

    fn second_end_ns(&self) -> u64 {
        self.context.plan.warmup_ns.saturating_add_signed((self.second + 1) * SECOND_NS as i64)
    }

    fn close_seconds(&mut self) {
        while self.context.now_ns >= self.second_end_ns() {
            self.report_reading();
            self.read = (0, 0);
            let tally = std::mem::take(&mut self.context.tally);
            self.report(Report::Second(self.second, Box::new(tally)));
            self.second += 1;
            if self.second == 0 {
                (self.waited_ns, self.warm_cpu) = (0, thread_cpu_time());
            }
        }
    }

    fn report_reading(&mut self) {
        let now = (self.context.tally.records_consumed, self.context.tally.bytes_consumed);
        if now != self.read && !self.context.plan.workload.mode.produces() {
            let before = std::mem::replace(&mut self.read, now);
            self.report(Report::Read(now.0 - before.0, now.1 - before.1));
        }
    }

    fn tick(&mut self) -> anyhow::Result<()> {
        self.report_reading();
        let context = &mut self.context;
        let (now_ns, shared) = (context.now_ns, context.shared);
        self.tick_ns = now_ns + TICK_NS;
        context.routes = shared.router.routes();
        context.writer.unix_ms = unix_ms() as i64;
        if now_ns < context.end_ns && shared.stop_sending.load(Ordering::Relaxed) {
            context.end_ns = now_ns;
            self.producers.iter_mut().for_each(|producer| producer.cut_short(now_ns));
        }
        if now_ns >= self.sweep_ns {
            self.sweep_ns = now_ns + SWEEP_NS;
            (0..self.wakes_ns.len()).try_for_each(|client| self.advance(client))?;
        }
        Ok(())
    }

    /// Reports the stages that are over, and says whether the last is.
    fn has_ended(&mut self) -> bool {
        let (now_ns, shared) = (self.context.now_ns, self.context.shared);
        if !self.has_sent && self.producers.iter().all(|it| it.is_done(&self.context)) {
            self.has_sent = true;
            self.report(Report::Sent(now_ns));
        }
        if self.is_draining && !self.consumers.iter().any(Consumer::is_behind) {
            (self.is_draining, self.context.goal) = (false, None);
            self.report(Report::Drained(now_ns));
        }
        if self.context.goal.is_none() && shared.final_ends.get().is_some() {
            self.context.goal = shared.final_ends.get();
            self.consumers.iter_mut().for_each(|consumer| consumer.aim(&self.context));
        }
        let has_read = match self.context.goal {
            _ if self.consumers.is_empty() => true,
            Some(_) => !self.consumers.iter().any(Consumer::is_behind),
            None => !self.context.plan.workload.mode.produces(),
        };
        let has_committed = || self.consumers.iter().all(Consumer::has_committed);
        (self.has_sent && has_read && has_committed()) || shared.end.check().is_err()
    }

    fn summary(&mut self) -> Summary {
        let ended_ns = self.context.now_ns;
        let measured_ns = ended_ns.saturating_sub(self.context.plan.warmup_ns).max(1);
        let mut findings = Findings::default();
        self.consumers.iter().for_each(|consumer| findings.add(consumer.findings()));
        Summary {
            last_second: (self.second, std::mem::take(&mut self.context.tally)),
            ended_ns,
            unsent: self.producers.iter().map(Producer::unsent).sum(),
            findings,
            cpu: thread_cpu_time() - self.warm_cpu,
            busy_share: (1.0 - self.waited_ns as f64 / measured_ns as f64).max(0.0),
        }
    }
}
