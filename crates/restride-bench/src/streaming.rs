//! A copy on all of the host's threads whose stores go around the caches.
//!
//! `memcpy` alone is no honest limit for the CPU engine. Below a size that the C library picks, it
//! stores through the caches, which reads each line of the destination before it is overwritten.
//! This copy shares no code with the engine, so that a fault there cannot slow down both.

use std::arch::x86_64::*;
use std::sync::Mutex;

use memmap2::MmapMut;
use rayon::prelude::*;
use restride::{Error, ErrorKind, Result};

use crate::data::Rng;

const LINE: usize = 64;
const PAGE: usize = 4096;
/// A thread takes this many bytes at a time, so that a slow thread holds nobody up for long.
const TURN: usize = 256 << 10;

/// The order in which a thread copies its lines. Which is faster depends on the processor.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    /// One line after another.
    Sequential,
    /// A line from each of four pages in turn, while the next four pages are prefetched.
    Interleaved,
}

/// A source and a destination, in the same kind of pages as the engine's large buffers.
pub(crate) struct StreamingCopy {
    src: MmapMut,
    dst: MmapMut,
}

impl StreamingCopy {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        let mut src = map_pages(bytes)?;
        // Pages that were never written would all be the system's one page of zeros.
        src.par_chunks_mut(TURN).enumerate().for_each(|(turn, bytes)| {
            let mut rng = Rng::new(turn as u64);
            for word in bytes.as_chunks_mut().0 {
                *word = rng.bits().to_le_bytes();
            }
        });
        Ok(Self { src, dst: map_pages(bytes)? })
    }

    /// Copies all bytes once. The calling thread works too, as it does in the engine.
    pub(crate) fn run(&mut self, order: Order) {
        let turns = self.src.chunks(TURN).zip(self.dst.chunks_mut(TURN));
        let thread_count = rayon::current_num_threads().min(turns.len());
        let turns = Mutex::new(turns);
        let next_turn = || turns.lock().expect("nothing panics under this lock").next();
        let work = || {
            while let Some((src, dst)) = next_turn() {
                match order {
                    Order::Sequential => copy_turn::<1>(src, dst),
                    Order::Interleaved => copy_turn::<4>(src, dst),
                }
            }
        };
        rayon::in_place_scope(|scope| {
            for _ in 1..thread_count {
                scope.spawn(|_| work());
            }
            work();
        });
    }
}

fn map_pages(bytes: usize) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(bytes).map_err(|error| {
        let problem = format!("cannot have {bytes} bytes: {error}");
        Error::new(ErrorKind::OutOfMemory, "the plain copy", problem, "free some memory")
    })?;
    // The engine gives the same advice, so where the system refuses it both have small pages.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}

/// Copies `PAGES` pages at a time with the widest vectors that the processor has.
fn copy_turn<const PAGES: usize>(src: &[u8], dst: &mut [u8]) {
    assert!(dst.as_ptr().addr().is_multiple_of(LINE), "a turn starts on a page");
    let streamed = src.len() - src.len() % (PAGES * PAGE);
    dst[streamed..].copy_from_slice(&src[streamed..]);
    let (src, dst) = (&src[..streamed], &mut dst[..streamed]);
    // SAFETY: each function's instructions were detected, and all of x86-64 has SSE2. The slices
    // are equally many whole groups of pages, and the destination's alignment was checked above.
    unsafe {
        if is_x86_feature_detected!("avx512f") {
            stream_avx512::<PAGES>(src, dst);
        } else if is_x86_feature_detected!("avx") {
            stream_avx::<PAGES>(src, dst);
        } else {
            stream_sse2::<PAGES>(src, dst);
        }
    }
}

/// Defines the streaming loop for one width of vectors.
macro_rules! streaming_loop {
    ($name:ident, $feature:literal, $vector:ty, $load:ident, $store:ident) => {
        /// # Safety
        ///
        /// The slices have one length, a multiple of `PAGES` pages, and `dst` starts on a line.
        #[target_feature(enable = $feature)]
        unsafe fn $name<const PAGES: usize>(src: &[u8], dst: &mut [u8]) {
            let (from, to) = (src.as_ptr(), dst.as_mut_ptr());
            for group in 0..src.len() / (PAGES * PAGE) {
                for line in 0..PAGE / LINE {
                    for page in 0..PAGES {
                        let start = (group * PAGES + page) * PAGE + line * LINE;
                        if PAGES > 1 {
                            let ahead = from.wrapping_add(start + PAGES * PAGE);
                            _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
                        }
                        for vector in 0..LINE / size_of::<$vector>() {
                            let at = start + vector * size_of::<$vector>();
                            // SAFETY: the vector is inside both slices and is aligned in `dst`.
                            // The fence below comes before any other access to it.
                            unsafe { $store(to.add(at).cast(), $load(from.add(at).cast())) };
                        }
                    }
                }
            }
            _mm_sfence();
        }
    };
}

streaming_loop!(stream_avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512);
streaming_loop!(stream_avx, "avx", __m256i, _mm256_loadu_si256, _mm256_stream_si256);
streaming_loop!(stream_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128);

#[test]
fn every_byte_is_copied_in_each_order() {
    for order in [Order::Sequential, Order::Interleaved] {
        for bytes in [PAGE - 8, 5 * PAGE + 8, 9 * TURN + 7 * PAGE + 24] {
            let mut copy = StreamingCopy::new(bytes).unwrap();
            assert!(copy.src[..] != copy.dst[..]);
            copy.run(order);
            assert!(copy.src[..] == copy.dst[..], "{bytes} bytes, {order:?}");
        }
    }
}
