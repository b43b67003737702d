use super::{Coverage, Retouch, RetouchGrad};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};
use crate::engine::ops::conv::Geometry;

const BLOCK_PIXELS: usize = 2048;

impl OnCpu for Coverage {
    fn run(&self, call: &mut Call<'_>) {
        let window @ Geometry { height, width, kernel, stride, padding, .. } = self.0;
        let mask = call.input::<f32>(0);
        let [share, any, amends] =
            [0, 1, 2].map(|at| chunks(call.output::<f32>(at), window.out_pixels() / window.batch));
        let span = |place: usize, side: usize| {
            (place * stride).saturating_sub(padding).min(side)
                ..(place * stride + kernel).saturating_sub(padding).min(side)
        };
        parallel!(call, (share, (any, amends)), |image, (share, (any, amends)), _| {
            for (y, line) in share.chunks_exact_mut(window.out_width()).enumerate() {
                for (x, share) in line.iter_mut().enumerate() {
                    let seen = span(y, height).flat_map(|y| &row(mask, image * height + y, width)[span(x, width)]);
                    *share = seen.fold(0.0, |sum, value| sum + value) / window.taps() as f32;
                }
            }
            for ((any, amends), &share) in any.iter_mut().zip(amends).zip(&*share) {
                (*any, *amends) = if share > 0.0 { (1.0, share.recip()) } else { (0.0, 0.0) };
            }
        });
    }
}

impl OnCpu for Retouch {
    fn run(&self, call: &mut Call<'_>) {
        let [image, change, mask] = [0, 1, 2].map(|at| call.input::<f32>(at));
        let channels = self.channels;
        let y = call.output::<f32>(0);
        parallel!(call, chunks(y, BLOCK_PIXELS * channels), |block, y, _| {
            for (pixel, y) in (block * BLOCK_PIXELS..).zip(y.chunks_exact_mut(channels)) {
                let image = row(image, pixel, channels);
                let change = row(change, pixel, 2 * channels);
                (0..channels)
                    .for_each(|c| y[c] = image[c] + mask[pixel] * (change[c] * image[c] + change[channels + c]));
            }
        });
    }
}

impl OnCpu for RetouchGrad {
    fn run(&self, call: &mut Call<'_>) {
        let [image, change, mask, dy] = [0, 1, 2, 3].map(|at| call.input::<f32>(at));
        let channels = self.0.channels;
        let [dimage, dchange] = [0, 1].map(|at| chunks(call.output::<f32>(at), (1 + at) * BLOCK_PIXELS * channels));
        parallel!(call, (dimage, dchange), |block, (dimage, dchange), _| {
            for (index, dimage) in dimage.chunks_exact_mut(channels).enumerate() {
                let pixel = block * BLOCK_PIXELS + index;
                let dchange = row_mut(dchange, index, 2 * channels);
                for (c, dy) in row(dy, pixel, channels).iter().enumerate() {
                    let inside = dy * mask[pixel];
                    dimage[c] = dy + inside * change[2 * pixel * channels + c];
                    dchange[c] = inside * image[pixel * channels + c];
                    dchange[channels + c] = inside;
                }
            }
        });
    }
}
