use super::{FLOOR, Goal, PairLoss, PairLossGrad, ProxyLoss, ProxyLossGrad, TINY};
use crate::engine::device::cpu::math::{add_scaled, dot, row, row_mut};
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};

/// Two vectors `a` and `b`, known by their dot products.
struct Pair {
    cosine: f32,
    inverse_lengths: [f32; 2],
    goal: Goal,
}

impl Pair {
    fn new(ab: f32, aa: f32, bb: f32, goal: Goal) -> Self {
        let inverse_lengths = [aa, bb].map(|square| 1.0 / (square + TINY).sqrt());
        Self { cosine: ab * inverse_lengths[0] * inverse_lengths[1], inverse_lengths, goal }
    }

    fn of_proxy(feature: &[f32], proxy: &[f32], goal: Goal) -> Self {
        Self::new(dot(feature, proxy), dot(feature, feature), dot(proxy, proxy), goal)
    }

    fn gap(&self) -> f32 {
        0.5 * (1.0 - self.goal.sign() * self.cosine) + FLOOR
    }

    fn cost(&self) -> f64 {
        (if self.goal.logarithmic { -self.gap().ln() } else { 1.0 - self.gap() }).into()
    }

    /// The cost's gradient for one `side` is `own * that vector + other * the other vector`.
    fn factors(&self, side: usize, weight: f32) -> (f32, f32) {
        let divisor = if self.goal.logarithmic { self.gap() } else { 1.0 };
        let slope = weight * 0.5 * self.goal.sign() / divisor * self.inverse_lengths[side];
        (-slope * self.cosine * self.inverse_lengths[side], slope * self.inverse_lengths[1 - side])
    }
}

impl PairLoss {
    /// The members that are compared with member `i` of a set.
    fn partners<'a>(&'a self, gram: &'a [f32], set: usize, i: usize) -> impl Iterator<Item = (usize, Pair)> + 'a {
        let size = self.size;
        let gram = row(gram, set, self.size * self.size);
        let pair =
            move |j: usize| (j, Pair::new(gram[i * size + j], gram[i * size + i], gram[j * size + j], self.goal));
        (0..size).filter(move |j| i / self.group != j / self.group).map(pair)
    }
}

impl OnCpu for PairLoss {
    fn run(&self, call: &mut Call<'_>) {
        let vectors = call.input::<f32>(0);
        let gram = call.output::<f32>(1);
        let size = self.size;
        parallel!(call, chunks(gram, size * size), |set, gram, _| {
            let member = |index: usize| row(vectors, self.vector_index(set, index), self.length);
            for i in 0..size {
                for j in 0..=i {
                    gram[i * size + j] = dot(member(i), member(j));
                    gram[j * size + i] = gram[i * size + j];
                }
            }
        });
        let pairs = (0..self.sets * size).flat_map(|member| self.partners(gram, member / size, member % size));
        call.output::<f32>(0)[0] = pairs.map(|(_, pair)| pair.cost()).sum::<f64>() as f32 * self.share();
    }
}

impl OnCpu for PairLossGrad {
    fn run(&self, call: &mut Call<'_>) {
        let op = &self.0;
        let vectors = call.input::<f32>(0);
        let gram = call.input::<f32>(1);
        let dvectors = call.output::<f32>(0);
        // Each pair is met from both of its sides.
        let weight = 2.0 * op.share() * call.input::<f32>(2)[0];
        parallel!(call, chunks(dvectors, op.length), |index, dvector, _| {
            let set = index / op.set_stride % op.sets;
            let i = index / op.member_stride % op.size;
            let mut own_total = 0.0;
            dvector.fill(0.0);
            for (j, pair) in op.partners(gram, set, i) {
                let (own, other) = pair.factors(0, weight);
                own_total += own;
                add_scaled(dvector, other, row(vectors, op.vector_index(set, j), op.length));
            }
            add_scaled(dvector, own_total, row(vectors, index, op.length));
        });
    }
}

impl ProxyLoss {
    /// Each feature's index with that of each of its proxies. Labels that name no class are passed over.
    fn pairs(&self, labels: &[u32]) -> impl Iterator<Item = (usize, usize)> {
        let known = labels.iter().map(|&label| label as usize).enumerate().filter(|&(_, label)| label < self.classes);
        known.flat_map(move |(n, label)| (0..self.per_class).map(move |proxy| (n, label * self.per_class + proxy)))
    }
}

impl OnCpu for ProxyLoss {
    fn run(&self, call: &mut Call<'_>) {
        let features = call.input(0);
        let proxies = call.input(1);
        let labels = call.input(2);
        let count = self.rows * self.per_class;
        let cost = |(n, proxy)| {
            Pair::of_proxy(row(features, n, self.length), row(proxies, proxy, self.length), self.goal).cost()
        };
        let total = if self.pairs(labels).count() == count { self.pairs(labels).map(cost).sum() } else { f64::NAN };
        call.output::<f32>(0)[0] = (total / count as f64) as f32;
    }
}

impl OnCpu for ProxyLossGrad {
    fn run(&self, call: &mut Call<'_>) {
        let op = &self.0;
        let mut gradients = [0, 1].map(|index| call.output::<f32>(index));
        let weight = call.input::<f32>(3)[0] / (op.rows * op.per_class) as f32;
        gradients.iter_mut().for_each(|gradient| gradient.fill(0.0));
        for indices in op.pairs(call.input(2)).map(<[usize; 2]>::from) {
            let vectors = [0, 1].map(|side| row(call.input::<f32>(side), indices[side], op.length));
            let pair = Pair::of_proxy(vectors[0], vectors[1], op.goal);
            for side in 0..2 {
                let (own, other) = pair.factors(side, weight);
                let gradient = row_mut(gradients[side], indices[side], op.length);
                add_scaled(gradient, own, vectors[side]);
                add_scaled(gradient, other, vectors[1 - side]);
            }
        }
    }
}
