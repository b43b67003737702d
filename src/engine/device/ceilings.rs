//! What a device can do at best, measured without any op in the way.

use super::cpu::tile::{self, Finish, ROWS, Segment, Tile};
use super::{Backend, Buffer, Device};
use crate::engine::{DType, Result};
use std::time::Instant;

/// The shortest of several tries, over long enough that a busy moment does not lower the ceiling.
fn best_seconds(mut attempt: impl FnMut() -> Result<f64>) -> Result<f64> {
    let started = Instant::now();
    let mut tries = (0..).take_while(|&done| done < 6 || started.elapsed().as_secs_f64() < 0.5);
    tries.try_fold(f64::INFINITY, |best, _| Ok(attempt()?.min(best)))
}

impl Device {
    /// The bytes read plus the bytes written in a second, by a plain copy of `bytes`.
    pub fn copy_bandwidth(&self, bytes: usize) -> Result<f64> {
        const PIECE: usize = 1 << 18;
        let source = Buffer::zeros(self, bytes)?;
        let target = Buffer::zeros(self, bytes)?;
        source.write(0, &vec![1; bytes])?;
        let from = source.address();
        let to = target.address();
        let _turn = self.take_turn();
        let seconds = best_seconds(|| match self.backend() {
            Backend::Cuda(cuda) => cuda.enter().and_then(|_context| cuda.time(|| cuda.copy(to, from, bytes))),
            Backend::Cpu(cpu) => {
                let started = Instant::now();
                // SAFETY: the pieces are disjoint and inside both buffers, and the pool is idle during our turn.
                unsafe {
                    cpu.pool.run(bytes.div_ceil(PIECE), &|piece, _| {
                        let start = piece * PIECE;
                        ((to + start) as *mut u8)
                            .copy_from_nonoverlapping((from + start) as *const u8, PIECE.min(bytes - start));
                    });
                }
                Ok(started.elapsed().as_secs_f64())
            }
        });
        Ok(2.0 * bytes as f64 / seconds?)
    }

    /// The CPU's floating-point operations in a second, with every thread's micro-kernel fed from its L1 cache.
    /// `None` on a card.
    pub fn micro_kernel_rate(&self, dtype: DType) -> Result<Option<f64>> {
        const DEPTH: usize = 64;
        const SEGMENTS: usize = 32;
        const CALLS: usize = 200;
        let Backend::Cpu(cpu) = self.backend() else { return Ok(None) };
        let multiply = tile::MicroKernels::new(cpu.isa(), dtype).for_rows(ROWS);
        let columns = tile::columns(cpu.isa());
        let tasks = 16 * cpu.threads();
        let work = |_task, _thread| {
            // Each half of these words is an ordinary bf16 too. They also cover what the micro-kernel prefetches.
            let mut words = vec![f32::from_bits(0x3c23_3d47); 8 * DEPTH * SEGMENTS + 16];
            let mut sums = vec![0.0; ROWS * columns];
            let aligned = words.as_mut_ptr().wrapping_add(words.as_ptr().align_offset(64)).cast_const();
            let rows = std::array::from_fn(|row| aligned.wrapping_add(row * DEPTH));
            let segments = &[Segment::new(rows, 0, DEPTH); SEGMENTS];
            let finish = Finish { bias: aligned, scale: aligned, ..Finish::sums(sums.as_mut_ptr(), false) };
            let offsets = &std::array::from_fn(|row| 4 * row * columns);
            let tile = Tile { segments, panels: [aligned; 2], offsets, finish, upcoming: [aligned; 2] };
            // SAFETY: the words cover the panel and the rows, and the device checked its instruction set.
            (0..CALLS).for_each(|_| unsafe { multiply(&tile) });
        };
        let _turn = self.take_turn();
        let seconds = best_seconds(|| {
            let started = Instant::now();
            // SAFETY: the pool is idle during our turn.
            unsafe { cpu.pool.run(tasks, &work) };
            Ok(started.elapsed().as_secs_f64())
        })?;
        Ok(Some((2 * tasks * CALLS * SEGMENTS * DEPTH * ROWS * columns * 4 / dtype.size()) as f64 / seconds))
    }
}
