use super::{CHUNK, GlobalNorm, Rule, Update};
use crate::engine::device::cpu::math::dot;
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel, tasks};

impl OnCpu for GlobalNorm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.chunks.len(), per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        let inputs = call.inputs();
        let squares = call.shared_scratch();
        parallel!(call, chunks(squares, 1), |task, square, _| {
            let (tensor, start) = self.chunks[task];
            let gradient = &inputs.get::<f32>(tensor)[start..self.lengths[tensor].min(start + CHUNK)];
            square[0] = dot(gradient, gradient);
        });
        call.output::<f32>(0)[0] = squares.iter().map(|&square| f64::from(square)).sum::<f64>().sqrt() as f32;
    }
}

impl OnCpu for Update {
    fn run(&self, call: &mut Call<'_>) {
        let inputs = call.inputs();
        let pace = call.input::<f32>(0);
        let clipping = (self.clip / (call.input::<f32>(1)[0] + 1e-6)).min(1.0);
        parallel!(call, tasks(self.chunks.len()), |task, (), _| {
            let (slot, start) = self.chunks[task];
            let first = self.first_input(slot);
            let length = CHUNK.min(self.lengths[slot] - start);
            let rate = pace[0] * self.rate_scales[slot];
            // SAFETY: the op updates these inputs, and no other task has this chunk of them.
            let state = |index: usize| unsafe { inputs.state(first + index).slice(start, length) };
            let values = inputs.get::<f32>(first)[start..].iter().zip(state(1)).zip(state(2));
            match self.rule.with_decay_scaled(self.decay_scales[slot]) {
                Rule::Sgd { momentum, decay } => {
                    for ((g, p), m) in values {
                        *m = momentum * *m + clipping * g + decay * *p;
                        *p -= rate * *m;
                    }
                }
                Rule::AdamW { betas: [b1, b2], epsilon, decay } => {
                    let kept = 1.0 - rate * decay;
                    let step = rate / pace[1];
                    let root_correction = 1.0 / pace[2].sqrt();
                    for (((g, p), m), v) in values.zip(state(3)) {
                        let g = clipping * g;
                        *m = b1 * *m + (1.0 - b1) * g;
                        *v = b2 * *v + (1.0 - b2) * g * g;
                        *p = *p * kept - step * *m / (v.sqrt() * root_correction + epsilon);
                    }
                }
            }
        });
    }
}
