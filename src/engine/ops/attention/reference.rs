use super::{DEPTH, OFFSETS, SCALE, TOKENS, WindowAttention, WindowAttentionGrad, offset};
use crate::engine::ops::autodiff::{Formula, Var, dot, mean};
use crate::engine::tape::{Reference, Values};

impl Formula for WindowAttention {
    fn lengths(&self) -> Vec<usize> {
        vec![self.windows() * TOKENS * 3 * self.heads * DEPTH, OFFSETS * self.heads]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let [qkv, table] = inputs else { unreachable!("it has two inputs") };
        let mut result = qkv[..qkv.len() / 3].to_vec();
        for (window, head) in (0..self.windows() * self.heads).map(|index| (index / self.heads, index % self.heads)) {
            let tokens = self.tokens(window);
            let vector =
                |token: usize, part| qkv[self.place_in_qkv(tokens[token], part, head)..][..DEPTH].iter().copied();
            for query in 0..TOKENS {
                let weights: [Var; TOKENS] = std::array::from_fn(|key| {
                    let score = dot(vector(query, 0).zip(vector(key, 1)))
                        .affine(SCALE.into(), tokens[query].mask(tokens[key]).into());
                    (score + table[offset(query, key) * self.heads + head]).exp()
                });
                let share = mean(weights).affine(TOKENS as f64, 0.0).powf(-1.0);
                for channel in 0..DEPTH {
                    let values = tokens.iter().map(|&token| qkv[self.place_in_qkv(token, 2, head) + channel]);
                    result[self.place_in_result(tokens[query], head) + channel] =
                        share * dot(weights.into_iter().zip(values));
                }
            }
        }
        result
    }
}

impl Reference for WindowAttention {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.result(inputs)]
    }
}

impl Reference for WindowAttentionGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        self.0.gradients(&inputs[..2], &inputs[2])
    }
}
