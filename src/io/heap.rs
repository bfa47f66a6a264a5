//! Keeps the allocator's habits, huge pages and holding on to freed memory, from doing harm.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use mimalloc::sys::{mi_option_arena_purge_min_size, mi_option_purge_delay, mi_option_t};

/// Start-up's few small objects are spread over about this much, by size and by thread.
const SPARSE_BYTES: usize = 12 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// The least that is kept between eager purging and the budget, for what a burst adds between checks.
const MARGIN_MIN_BYTES: usize = 48 << 20;
/// The least that the allocator gives back. With huge pages it would wait for a whole one.
const PURGE_MIN_KIB: libc::c_long = 64;

static LIMIT: OnceLock<ResidentLimit> = OnceLock::new();
/// Where the heap is in small pages, for as long as it is.
static SMALL_PAGES: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());
static IS_NEAR_BUDGET: AtomicBool = AtomicBool::new(false);

thread_local! {
    static UNCHECKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Watches the process's resident size.
struct ResidentLimit {
    statm: File,
    page_bytes: usize,
    /// Eager purging begins above this, and ends below half of it.
    high_bytes: usize,
    /// How much a core may allocate between checks.
    step_bytes: usize,
    spare_bytes: usize,
    eager_purge: Mutex<Option<EagerPurge>>,
}

impl ResidentLimit {
    fn resident_bytes(&self) -> Option<usize> {
        let mut text = [0; 128];
        let len = self.statm.read_at(&mut text, 0).ok()?;
        let pages = str::from_utf8(&text[..len]).ok()?.split(' ').nth(1)?;
        Some(pages.parse::<usize>().ok()? * self.page_bytes)
    }

    /// A core that finds another at it has no need to wait.
    fn check(&self) {
        let Ok(mut eager_purge) = self.eager_purge.try_lock() else { return };
        match self.resident_bytes() {
            Some(bytes) if bytes > self.high_bytes => {
                _ = eager_purge.get_or_insert_with(EagerPurge::begin)
            }
            Some(bytes) if bytes < self.high_bytes / 2 => *eager_purge = None,
            _ => {}
        }
        if self.high_bytes > 32 * SPARSE_BYTES {
            end_small_pages();
        }
        IS_NEAR_BUDGET.store(eager_purge.is_some(), Relaxed);
    }
}

/// While it lives, freed memory goes back to the kernel at once, at the price of page faults.
struct EagerPurge {
    earlier: [(mi_option_t, libc::c_long); 2],
    _no_huge_pages: NoHugePages,
}

impl EagerPurge {
    fn begin() -> Self {
        let wanted = [(mi_option_purge_delay, 0), (mi_option_arena_purge_min_size, PURGE_MIN_KIB)];
        let earlier = wanted.map(|(option, _)| (option, mimalloc::option_get(option)));
        // What is waiting to go back is forgotten once there is no delay, so it goes first.
        mimalloc::collect(true);
        wanted.into_iter().for_each(|(option, value)| mimalloc::option_set(option, value));
        Self { earlier, _no_huge_pages: NoHugePages::begin() }
    }
}

impl Drop for EagerPurge {
    fn drop(&mut self) {
        self.earlier.into_iter().for_each(|(option, value)| mimalloc::option_set(option, value));
    }
}

/// From now on, memory that is only kept for reuse does not take the process past `budget_bytes`.
pub fn keep_within(budget_bytes: usize, cores: usize) -> std::io::Result<()> {
    // SAFETY: it takes no pointer.
    let page_bytes = super::check(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as isize)?;
    let high_bytes = budget_bytes.saturating_sub(MARGIN_MIN_BYTES.max(budget_bytes / 4));
    let (statm, step_bytes) = (File::open("/proc/self/statm")?, budget_bytes / 128 / cores);
    LIMIT.get_or_init(|| ResidentLimit {
        statm,
        page_bytes,
        high_bytes,
        step_bytes,
        spare_bytes: budget_bytes / 24 / cores,
        eager_purge: None.into(),
    });
    Ok(())
}

/// Whether the process is near its budget.
pub(super) fn is_near_budget() -> bool {
    IS_NEAR_BUDGET.load(Relaxed)
}

/// If it is, how much each core may keep of free buffers.
pub(super) fn spare_bytes_near_budget() -> Option<usize> {
    LIMIT.get().filter(|_| is_near_budget()).map(|limit| limit.spare_bytes)
}

/// Call it before allocating a buffer for records, which is what makes the heap grow fast.
pub(super) fn make_room(bytes: usize) {
    let Some(limit) = LIMIT.get() else { return };
    UNCHECKED_BYTES.set(UNCHECKED_BYTES.get() + bytes);
    if UNCHECKED_BYTES.get() >= limit.step_bytes {
        UNCHECKED_BYTES.set(0);
        limit.check();
    }
}

/// Call it before anything else allocates.
pub fn start_in_small_pages() {
    let _no_huge_pages = NoHugePages::begin();
    // The rest of the heap stays in huge pages, which make direct I/O cheaper.
    let first = Box::new(0_u8);
    let start = (&raw const *first).map_addr(|address| address & !(HUGE_PAGE_BYTES - 1));
    // SAFETY: this advice changes no memory's contents, and is refused where nothing is mapped.
    unsafe { libc::madvise(start.cast_mut().cast(), SPARSE_BYTES, libc::MADV_NOHUGEPAGE) };
    SMALL_PAGES.store(start.cast_mut(), Relaxed);
}

/// Once the broker has a load, buffers would land there too, and each write of theirs takes longer.
fn end_small_pages() {
    const MADV_COLLAPSE: libc::c_int = 25;
    let start = AtomicPtr::new(SMALL_PAGES.swap(std::ptr::null_mut(), Relaxed));
    if !start.load(Relaxed).is_null() {
        // SAFETY: neither advice changes any memory's contents.
        let advise = move |advice| unsafe {
            libc::madvise(start.load(Relaxed).cast(), SPARSE_BYTES, advice)
        };
        // It takes a few milliseconds, and nothing depends on it.
        let _ = std::thread::Builder::new()
            .spawn(move || [libc::MADV_HUGEPAGE, MADV_COLLAPSE].map(advise));
    }
}

/// While it lives, the process is given no new huge pages.
///
/// glommio registers a small buffer with three rings on each core. For a buffer in a huge page,
/// each ring is charged the whole page, and a few cores would use up the usual memlock limit.
pub struct NoHugePages {
    were_allowed: bool,
}

impl NoHugePages {
    pub fn begin() -> Self {
        let were_allowed = control(libc::PR_GET_THP_DISABLE, 0) == 0;
        if were_allowed {
            control(libc::PR_SET_THP_DISABLE, 1);
        }
        Self { were_allowed }
    }
}

impl Drop for NoHugePages {
    fn drop(&mut self) {
        if self.were_allowed {
            control(libc::PR_SET_THP_DISABLE, 0);
        }
    }
}

fn control(option: libc::c_int, value: libc::c_ulong) -> libc::c_int {
    let unused: libc::c_ulong = 0;
    // SAFETY: neither option that is used here takes a pointer.
    unsafe { libc::prctl(option, value, unused, unused, unused) }
}
