//! A task is one head of one row of windows. It copies each window into small matrices in its scratch, and multiplies those.

use super::{DEPTH, OFFSETS, SCALE, TOKENS, Token, WINDOW, WindowAttention, WindowAttentionGrad, offset};
use crate::engine::device::cpu::math::{dot, exp, sum};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, chunks, parallel, tasks};
use crate::engine::tensor::{Float, with_float};
use std::array::from_fn;

/// The rows and columns that are summed in registers.
const TILE: [usize; 2] = [4, 16];
const ROWS: usize = TOKENS.next_multiple_of(TILE[0]);
const COLUMNS: usize = TOKENS.next_multiple_of(TILE[1]);
/// The softmax takes whole vectors of a row. Past the tokens, the bias leaves no weight.
const SCORES: usize = TOKENS.next_multiple_of(8);
type Matrix = [[f32; COLUMNS]; ROWS];

/// The first `columns` of `a · b`, or of `aᵀ · b`, summed over `depth`.
#[inline(always)]
fn multiply<const TRANSPOSED: bool>(a: &Matrix, b: &Matrix, depth: usize, columns: usize, result: &mut Matrix) {
    for top in (0..ROWS).step_by(TILE[0]) {
        for left in (0..columns).step_by(TILE[1]) {
            let mut sums = [[0.0; TILE[1]]; TILE[0]];
            for d in 0..depth {
                let line: &[f32; TILE[1]] = b[d][left..].first_chunk().expect("the columns are whole tiles");
                for (row, sums) in sums.iter_mut().enumerate() {
                    let value = if TRANSPOSED { a[d][top + row] } else { a[top + row][d] };
                    *sums = from_fn(|column| sums[column] + value * line[column]);
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                result[top + row][left..][..TILE[1]].copy_from_slice(sums);
            }
        }
    }
}

/// Copies a head's channels of each token, from its place in `source`, into a row of `matrix` or else a column.
#[inline(always)]
fn gather<T: Float, const TRANSPOSED: bool>(source: &[T], places: [usize; TOKENS], matrix: &mut Matrix) {
    for (token, place) in places.into_iter().enumerate() {
        for (channel, value) in source[place..][..DEPTH].iter().enumerate() {
            *if TRANSPOSED { &mut matrix[channel][token] } else { &mut matrix[token][channel] } = value.widen();
        }
    }
}

/// # Safety
/// No other task has these places of the target.
#[inline(always)]
unsafe fn scatter<T: Float>(matrix: &Matrix, scale: f32, places: [usize; TOKENS], target: &Shared<'_, T>) {
    for (row, place) in matrix.iter().zip(places) {
        // SAFETY: the caller's promise.
        unsafe { target.slice(place, DEPTH) }
            .iter_mut()
            .zip(row)
            .for_each(|(slot, value)| *slot = T::narrow(scale * value));
    }
}

/// A task's matrices. They begin as zeros, so what lies past the tokens stays finite.
struct Work<'a> {
    bias: &'a mut Matrix,
    queries: &'a mut Matrix,
    weights: &'a mut Matrix,
    /// One for a product's right side, and others for what the gradient needs.
    operand: &'a mut Matrix,
    result: &'a mut Matrix,
    incoming: &'a mut Matrix,
    dscores: &'a mut Matrix,
}

impl<'a> Work<'a> {
    const LENGTH: usize = 7 * ROWS * COLUMNS;

    #[inline(always)]
    fn new(scratch: &'a mut [f32], table: &[f32], head: usize) -> Self {
        scratch.fill(0.0);
        let matrices = scratch.as_chunks_mut().0.as_chunks_mut().0;
        let [bias, queries, weights, operand, result, incoming, dscores] = matrices else {
            unreachable!("the scratch is of seven")
        };
        let heads = table.len() / OFFSETS;
        let own: [f32; OFFSETS] = from_fn(|offset| table[offset * heads + head]);
        for (query, row) in bias[..TOKENS].iter_mut().enumerate() {
            for (first, keys) in (0..TOKENS).step_by(WINDOW).zip(row.as_chunks_mut::<WINDOW>().0) {
                let nearest = offset(query, first);
                *keys = from_fn(|key| own[nearest - key]);
            }
            row[TOKENS..].fill(-1e30);
        }
        Self { bias, queries, weights, operand, result, incoming, dscores }
    }

    /// Fills `queries` and `weights` for one window.
    #[inline(always)]
    fn weigh<T: Float>(&mut self, op: &WindowAttention, qkv: &[T], tokens: &[Token; TOKENS], head: usize) {
        gather::<T, false>(qkv, op.places(tokens, 0, head), self.queries);
        gather::<T, true>(qkv, op.places(tokens, 1, head), self.operand);
        multiply::<false>(self.queries, self.operand, DEPTH, COLUMNS, self.weights);
        let is_masked = tokens[0].wrapped != tokens[TOKENS - 1].wrapped;
        for ((row, bias), query) in self.weights.iter_mut().zip(&*self.bias).zip(tokens) {
            let row = &mut row[..SCORES];
            row.iter_mut().zip(bias).for_each(|(score, bias)| *score = SCALE * *score + bias);
            if is_masked {
                row.iter_mut().zip(tokens).for_each(|(score, &key)| *score += query.mask(key));
            }
            let larger = |a: f32, b: f32| if a > b { a } else { b };
            let by_lane = row
                .as_chunks::<8>()
                .0
                .iter()
                .fold([f32::MIN; 8], |most, scores| from_fn(|lane| larger(most[lane], scores[lane])));
            let largest = by_lane.into_iter().fold(f32::MIN, larger);
            for score in &mut *row {
                *score = exp(*score - largest);
            }
            let share = 1.0 / sum(row);
            row.iter_mut().for_each(|weight| *weight *= share);
        }
    }
}

impl WindowAttention {
    fn tasks(&self) -> usize {
        self.batch * self.height / WINDOW * self.heads
    }

    fn windows_of(&self, task: usize) -> std::ops::Range<usize> {
        let across = self.width / WINDOW;
        task / self.heads * across..(task / self.heads + 1) * across
    }

    #[inline(always)]
    fn places(&self, tokens: &[Token; TOKENS], part: usize, head: usize) -> [usize; TOKENS] {
        from_fn(|token| self.place_in_qkv(tokens[token], part, head))
    }

    fn attend<T: Float>(&self, call: &mut Call<'_>) {
        let qkv = call.input::<T>(0);
        let table = call.input::<f32>(1);
        let y = Shared::new(call.output::<T>(0));
        parallel!(call, tasks(self.tasks()), |task, (), scratch| {
            let head = task % self.heads;
            let mut work = Work::new(scratch, table, head);
            for window in self.windows_of(task) {
                let tokens = self.tokens(window);
                work.weigh(self, qkv, &tokens, head);
                gather::<T, false>(qkv, self.places(&tokens, 2, head), work.operand);
                multiply::<false>(work.weights, work.operand, TOKENS, DEPTH, work.result);
                // SAFETY: no other task has this head of this window.
                unsafe { scatter(work.result, 1.0, tokens.map(|token| self.place_in_result(token, head)), &y) };
            }
        });
    }

    fn differentiate<T: Float>(&self, call: &mut Call<'_>) {
        let [qkv, dy] = [0, 2].map(|input| call.input::<T>(input));
        let table = call.input::<f32>(1);
        let dqkv = Shared::new(call.output::<T>(0));
        let by_task = call.shared_scratch();
        parallel!(call, chunks(by_task, OFFSETS), |task, dtable, scratch| {
            let head = task % self.heads;
            let mut work = Work::new(scratch, table, head);
            dtable.fill(0.0);
            for window in self.windows_of(task) {
                let tokens = self.tokens(window);
                let [queries, keys, values] = [0, 1, 2].map(|part| self.places(&tokens, part, head));
                work.weigh(self, qkv, &tokens, head);
                gather::<T, false>(dy, tokens.map(|token| self.place_in_result(token, head)), work.incoming);
                gather::<T, true>(qkv, values, work.operand);
                multiply::<false>(work.incoming, work.operand, DEPTH, COLUMNS, work.dscores);
                for (query, (row, weights)) in work.dscores[..TOKENS].iter_mut().zip(&*work.weights).enumerate() {
                    let expected = dot(&row[..TOKENS], weights);
                    row[..SCORES]
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(value, weight)| *value = weight * (*value - expected));
                    for (first, keys) in (0..TOKENS).step_by(WINDOW).zip(row.as_chunks::<WINDOW>().0) {
                        let nearest = offset(query, first);
                        (0..WINDOW).for_each(|key| dtable[nearest - key] += keys[key]);
                    }
                }
                gather::<T, false>(qkv, keys, work.operand);
                // SAFETY: no other task has this head of this window.
                unsafe {
                    multiply::<false>(work.dscores, work.operand, TOKENS, DEPTH, work.result);
                    scatter(work.result, SCALE, queries, &dqkv);
                    multiply::<true>(work.dscores, work.queries, TOKENS, DEPTH, work.result);
                    scatter(work.result, SCALE, keys, &dqkv);
                    multiply::<true>(work.weights, work.incoming, TOKENS, DEPTH, work.result);
                    scatter(work.result, 1.0, values, &dqkv);
                }
            }
        });
        let dtable = call.output::<f32>(1);
        dtable.fill(0.0);
        for (task, sums) in by_task.chunks_exact(OFFSETS).enumerate() {
            dtable[task % self.heads..].iter_mut().step_by(self.heads).zip(sums).for_each(|(total, sum)| *total += sum);
        }
    }
}

impl OnCpu for WindowAttention {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: Work::LENGTH }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => self.attend::<T>(call));
    }
}

impl OnCpu for WindowAttentionGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.tasks() * OFFSETS, per_thread: Work::LENGTH }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => self.0.differentiate::<T>(call));
    }
}
