//! How this process's own memory is mapped.

/// A large simulation spends a quarter of its time on address translation otherwise. Linux 6.1 and later oblige.
pub fn use_huge_pages() {
    const MADV_COLLAPSE: i32 = 25;
    const WORTHWHILE: usize = 32 << 20;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let range =
        maps.lines().find(|line| line.ends_with("[heap]")).and_then(|line| line.split(' ').next()?.split_once('-'));
    let bounds =
        range.and_then(|(start, end)| usize::from_str_radix(start, 16).ok().zip(usize::from_str_radix(end, 16).ok()));
    if let Some((start, end)) = bounds.filter(|(start, end)| end - start > WORTHWHILE) {
        // SAFETY: this advice changes neither the contents of the range nor who may use it.
        unsafe { libc::madvise(start as *mut libc::c_void, end - start, MADV_COLLAPSE) };
    }
}
