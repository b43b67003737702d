//! A task is one image.

use super::{RegionPool, RegionPoolGrad};
use crate::engine::device::cpu::math::{add_scaled, dot, row, row_mut, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

#[inline(always)]
fn widen<T: Float>(values: &[T], wide: &mut [f32]) {
    wide.iter_mut().zip(values).for_each(|(wide, value)| *wide = value.widen());
}

impl OnCpu for RegionPool {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.channels + self.maps }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => pool::<T>(self, call));
    }
}

fn pool<T: Float>(op: &RegionPool, call: &mut Call<'_>) {
    let RegionPool { positions, maps, channels, .. } = *op;
    let share = 1.0 / op.positions as f32;
    let attention = call.input::<f32>(0);
    let trunk = call.input::<T>(1);
    let noise = call.input::<f32>(2);
    let [regions, local, effect, fake] = [(0, maps * channels), (1, channels), (2, channels), (3, positions)]
        .map(|(output, length)| chunks(call.output::<f32>(output), length));
    parallel!(call, ((regions, local), (effect, fake)), |image, ((regions, local), (effect, fake)), scratch| {
        let [features, totals] = carve(scratch, [channels, maps]);
        sum_rows(totals, row(attention, image, positions * maps));
        regions.fill(0.0);
        effect.fill(0.0);
        for (pixel, fake) in (image * positions..).zip(fake) {
            widen(row(trunk, pixel, channels), features);
            for (region, weight) in regions.chunks_exact_mut(channels).zip(row(attention, pixel, maps)) {
                add_scaled(region, weight * share, features);
            }
            *fake = 2.0 * dot(totals, row(noise, pixel, maps)) * share / maps as f32;
            add_scaled(effect, -*fake * share, features);
        }
        sum_rows(local, regions);
        local.iter_mut().for_each(|local| *local /= maps as f32);
        add_scaled(effect, 1.0, local);
    });
}

impl OnCpu for RegionPoolGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: (self.0.maps + 2) * self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => pool_grad::<T>(&self.0, call));
    }
}

fn pool_grad<T: Float>(op: &RegionPool, call: &mut Call<'_>) {
    let RegionPool { positions, maps, channels, .. } = *op;
    let share = 1.0 / op.positions as f32;
    let trunk = call.input::<T>(1);
    let [attention, fake, dregions, dlocal, deffect] = [0, 2, 3, 4, 5].map(|index| call.input::<f32>(index));
    let parts = (chunks(call.output::<f32>(0), positions * maps), chunks(call.output::<T>(1), positions * channels));
    parallel!(call, parts, |image, (dattention, dtrunk), scratch| {
        let [reaching, features, sums] = carve(scratch, [maps * channels, channels, channels]);
        let dlocal = row(dlocal, image, channels);
        let deffect = row(deffect, image, channels);
        reaching.fill(0.0);
        add_scaled(reaching, share, row(dregions, image, maps * channels));
        for reaching in reaching.chunks_exact_mut(channels) {
            add_scaled(reaching, share / maps as f32, dlocal);
            add_scaled(reaching, share / maps as f32, deffect);
        }
        for (position, pixel) in (image * positions..).take(positions).enumerate() {
            widen(row(trunk, pixel, channels), features);
            sums.fill(0.0);
            add_scaled(sums, -fake[pixel] * share, deffect);
            for (m, reaching) in reaching.chunks_exact(channels).enumerate() {
                dattention[position * maps + m] = dot(reaching, features);
                add_scaled(sums, attention[pixel * maps + m], reaching);
            }
            row_mut(dtrunk, position, channels)
                .iter_mut()
                .zip(&*sums)
                .for_each(|(dtrunk, &sum)| *dtrunk = T::narrow(sum));
        }
    });
}
