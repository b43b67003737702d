use super::{Augmentation, DRAWS, LUMA, Normalisation, Uniform, Views};
use crate::engine::device::cpu::math::row;
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

impl OnCpu for Uniform {
    fn run(&self, call: &mut Call<'_>) {
        let stream = self.stream(std::array::from_fn(|word| call.input(0)[word]));
        call.output::<f32>(0).iter_mut().enumerate().for_each(|(index, value)| *value = stream.uniform(index));
    }
}

impl OnCpu for Views {
    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => match self.augmentation {
            Some(augmentation) => augment::<T>(self, augmentation, call),
            None => normalise::<T>(self, call),
        });
    }
}

impl Normalisation {
    /// Normalises a colour that is on the scale of bytes.
    #[inline(always)]
    pub(in crate::engine::ops) fn apply<T: Float>(&self, colour: [f32; 3]) -> [T; 3] {
        std::array::from_fn(|c| T::narrow((colour[c] - 255.0 * self.mean[c]) * (1.0 / (255.0 * self.deviation[c]))))
    }
}

fn normalise<T: Float>(op: &Views, call: &mut Call<'_>) {
    const PIECE: usize = 1 << 13;
    let pixels = call.input::<u8>(0).as_chunks::<3>().0;
    let views = call.output::<T>(0).as_chunks_mut::<3>().0;
    let normalisation = op.normalisation;
    parallel!(call, chunks(views, PIECE), |task, views, _| {
        views
            .iter_mut()
            .zip(&pixels[task * PIECE..])
            .for_each(|(view, pixel)| *view = normalisation.apply(pixel.map(f32::from)));
    });
}

/// A task is one view.
fn augment<T: Float>(op: &Views, Augmentation { warp, tilt, zoom, grey }: Augmentation, call: &mut Call<'_>) {
    let pixels = call.input::<u8>(0).as_chunks::<3>().0;
    let views = call.output::<T>(0).as_chunks_mut::<3>().0;
    let draws = call.input::<f32>(1);
    let size = op.size;
    let normalisation = op.normalisation;
    parallel!(call, chunks(views, size * size), |index, view, _| {
        let between = |draw: usize, low: f32, high: f32| low + (high - low) * draws[index * DRAWS + draw];
        let (tilt, zoom) = if between(9, 0.0, 1.0) < warp { (tilt, zoom) } else { (0.0, 0.0) };
        let angle = (90.0 * between(0, 0.0, 4.0).floor() + between(1, -tilt, tilt)).to_radians();
        let zoom = between(2, 1.0 - zoom, 1.0 + zoom);
        let flip = between(3, -1.0, 1.0).signum();
        let centre = (size - 1) as f32 / 2.0;
        let cos = zoom * angle.cos();
        let sin = zoom * angle.sin();
        let image = row(pixels, index % op.images, size * size);
        let is_grey = between(8, 0.0, 1.0) < grey;
        let gains = [5, 6, 7].map(|draw| between(4, 0.75, 1.25) * between(if is_grey { 5 } else { draw }, 0.93, 1.07));
        for (y, line) in view.chunks_exact_mut(size).enumerate() {
            for (x, target) in line.iter_mut().enumerate() {
                let u = flip * (x as f32 - centre);
                let v = y as f32 - centre;
                let from_x = centre + cos * u - sin * v;
                let from_y = centre + sin * u + cos * v;
                let left = from_x.floor();
                let top = from_y.floor();
                let mut colour = [0.0; 3];
                for (down, share_y) in [(0, 1.0 - (from_y - top)), (1, from_y - top)] {
                    for (right, share_x) in [(0, 1.0 - (from_x - left)), (1, from_x - left)] {
                        // A negative position wraps to one that is too large.
                        let y = (top as i32).wrapping_add(down) as usize;
                        let x = (left as i32).wrapping_add(right) as usize;
                        if y < size && x < size {
                            (0..3).for_each(|c| colour[c] += share_y * share_x * f32::from(image[y * size + x][c]));
                        }
                    }
                }
                if is_grey {
                    colour = [(0..3).map(|c| LUMA[c] * colour[c]).sum(); 3];
                }
                *target = normalisation.apply(std::array::from_fn(|c| (colour[c] * gains[c]).min(255.0)));
            }
        }
    });
}
