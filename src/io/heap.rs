//! The allocator asks for huge pages. These are the places where they do harm.

/// Start-up's few small objects are spread over about this much, by size and by thread.
const SPARSE_BYTES: usize = 12 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Call it first, while the heap is all but empty.
pub fn start_in_small_pages() {
    // The rest of the heap stays in huge pages, which make direct I/O cheaper.
    let first = Box::new(0_u8);
    let start = (&raw const *first).map_addr(|address| address & !(HUGE_PAGE_BYTES - 1));
    // SAFETY: this advice changes no memory's contents, and is refused where nothing is mapped.
    unsafe { libc::madvise(start.cast_mut().cast(), SPARSE_BYTES, libc::MADV_NOHUGEPAGE) };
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
