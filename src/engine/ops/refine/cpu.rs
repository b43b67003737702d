use super::{Join, Refine, Split};
use crate::engine::device::cpu::math::row;
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

const BLOCK_ROWS: usize = 64;

impl Split {
    #[inline(always)]
    fn rows<T: Float>(&self, x: &[T], left: &mut [f32], right: &mut [f32]) {
        for ((left, right), x) in left
            .chunks_exact_mut(self.left)
            .zip(right.chunks_exact_mut(self.right))
            .zip(x.chunks_exact(self.channels()))
        {
            left.iter_mut().zip(x).for_each(|(left, x)| *left = x.widen());
            right.iter_mut().zip(&x[self.left..]).for_each(|(right, x)| *right = x.widen());
        }
    }
}

impl OnCpu for Split {
    fn run(&self, call: &mut Call<'_>) {
        let parts = (
            chunks(call.output::<f32>(0), BLOCK_ROWS * self.left),
            chunks(call.output::<f32>(1), BLOCK_ROWS * self.right),
        );
        with_float!(self.dtype, T => {
            let x = call.input::<T>(0);
            parallel!(call, parts, |block, (left, right), _| self.rows(&x[block * BLOCK_ROWS * self.channels()..], left, right));
        });
    }
}

impl OnCpu for Join {
    fn run(&self, call: &mut Call<'_>) {
        let op = &self.0;
        let left = call.input::<f32>(0);
        let right = call.input::<f32>(1);
        with_float!(op.dtype, T => {
            let x = call.output::<T>(0);
            parallel!(call, chunks(x, BLOCK_ROWS * op.channels()), |block, x, _| {
                for (index, x) in (block * BLOCK_ROWS..).zip(x.chunks_exact_mut(op.channels())) {
                    x.iter_mut().zip(row(left, index, op.left)).for_each(|(x, &left)| *x = T::narrow(left));
                    x[op.left..].iter_mut().zip(row(right, index, op.right)).for_each(|(x, &right)| *x = T::narrow(right));
                }
            });
        });
    }
}

impl Refine {
    /// One image's scores and features, and what the two ops work in.
    fn scratch_lengths(&self) -> [usize; 3] {
        [
            self.strip.image_length(),
            self.frm.positions() * self.frm.channels,
            self.strip.work_length().max(self.frm.work_length()),
        ]
    }
}

impl OnCpu for Refine {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.scratch_lengths().iter().sum() }
    }

    /// A task is one image.
    fn run(&self, call: &mut Call<'_>) {
        let strip_weights = call.input::<f32>(1);
        let frm_weights = call.input::<f32>(2);
        let pooled = call.output::<f32>(0);
        with_float!(self.split.dtype, T => {
            let projected = call.input::<T>(0);
            let parts = (chunks(pooled, self.frm.channels), chunks(call.output::<f32>(1), self.strip.image_length()));
            parallel!(call, parts, |image, (pooled, attention), scratch| {
                let [scores, features, work] = carve(scratch, self.scratch_lengths());
                self.split.rows(row(projected, image, self.frm.positions() * self.split.channels()), scores, features);
                self.strip.attend(scores, strip_weights, attention, work);
                self.frm.pool(features, attention, frm_weights, pooled, work);
            });
        });
    }
}
