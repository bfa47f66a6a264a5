//! The journal route: runs the journal's commits, and tells the logs what each has made durable.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::direct::DirectWriter;
use super::policy::{Activity, Choice, RoutePolicy};
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::flush::{Backlog, Flusher, Urgency};
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::log::URGENT;
use crate::storage::recorder::{LogJournal, LogShare};

/// The task behind a store's group commit.
pub struct Committer {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    journal: Rc<LogJournal>,
    logs: Rc<LogTable>,
    backlog: Rc<Backlog>,
    flusher: Rc<Flusher>,
    direct: Rc<DirectWriter>,
    policy: RoutePolicy,
}

impl Committer {
    /// It does nothing until it is started.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        journal: &Rc<LogJournal>,
        logs: &Rc<LogTable>,
        backlog: &Rc<Backlog>,
        flusher: &Rc<Flusher>,
        direct: &Rc<DirectWriter>,
    ) -> Rc<Self> {
        let policy = RoutePolicy::new(dir.limits());
        Rc::new(Self {
            dir: dir.clone(),
            space: space.clone(),
            journal: journal.clone(),
            logs: logs.clone(),
            backlog: backlog.clone(),
            flusher: flusher.clone(),
            direct: direct.clone(),
            policy,
        })
    }

    /// Starts the task, which ends only if the drive fails. The journal must have its first file.
    pub fn start(self: &Rc<Self>) {
        self.journal.files().prepare_next();
        self.dir.spawn(self.clone().run());
    }

    async fn run(self: Rc<Self>) {
        while let Ok(frames) = self.journal.commit_next().await {
            for LogShare { log, end, bytes } in merge(frames) {
                log.route().observe_commit(bytes);
                log.note_durable(end, bytes);
                self.choose_route(&log);
            }
            self.backlog.trim_cache();
            self.backlog.note_commit();
        }
        self.logs.all().iter().for_each(|log| log.watchers().signal(URGENT));
    }

    fn choose_route(&self, log: &Rc<LocalLog>) {
        let (route, availability) = (log.route(), log.availability());
        let is_in_service = !availability.is_deleted()
            && !availability.is_paused()
            && !self.dir.status().is_stopping();
        if route.is_direct() || !is_in_service {
            return;
        }
        let activity = Activity {
            commit_bytes: route.commit_bytes(),
            unwritten_bytes: log.state().unwritten_bytes,
            direct_logs: self.direct.count(),
            is_disk_full: self.space.is_full(),
        };
        match self.policy.choose(&activity) {
            Choice::Journal => {}
            Choice::FlushEarly(urgency) => self.flush_early(log, urgency),
            Choice::Direct => self.direct.take_on(log),
        }
    }

    fn flush_early(&self, log: &Rc<LocalLog>, urgency: Urgency) {
        if !log.route().set_flushing_early(true) {
            let (flusher, log) = (self.flusher.clone(), log.clone());
            self.dir.spawn(async move {
                flusher.flush(std::slice::from_ref(&log), urgency).await;
                log.route().set_flushing_early(false);
            });
        }
    }
}

/// One share for each log. Its route depends on its share of the whole commit, and it is the
/// busiest logs whose commits span many frames.
fn merge(mut frames: SmallVec<[Vec<LogShare>; 1]>) -> Vec<LogShare> {
    if let [shares] = &mut frames[..] {
        return std::mem::take(shares);
    }
    let (mut merged, mut places) = (Vec::<LogShare>::new(), FxHashMap::default());
    for share in frames.into_iter().flatten() {
        let place = *places.entry(Rc::as_ptr(&share.log)).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(known) => (known.end, known.bytes) = (share.end, known.bytes + share.bytes),
            None => merged.push(share),
        }
    }
    merged
}
