//! A session's program, from a table of boxes to rows of results, at every batch up to its maximum.

use super::model::Loaded;
use crate::Result;
use crate::classifier::batch_sizes;
use crate::engine::ops::crop::Cut;
use crate::engine::{DType, Device, Program, Spec, Tape, Tensor};
use crate::models::{Branch, Model};

pub struct Variant {
    batch: usize,
    table: Tensor,
    pool: Tensor,
    has_data: Tensor,
    outputs: Vec<Tensor>,
}

pub struct Pipeline {
    program: Program,
    pub device: Device,
    /// Largest first.
    variants: Vec<Variant>,
    /// The one whose results have yet to be fetched.
    running: Option<usize>,
    /// The boxes of the next start, with room for the maximum.
    table: Vec<[u32; Cut::WORDS]>,
    /// For each of those, whether it held data, and its logits, embedding and attention.
    pub has_data: Vec<u32>,
    pub rows: [Vec<f32>; 3],
    pub lengths: [usize; 3],
}

impl Pipeline {
    pub fn record(model: &Model, dtype: DType, batch: usize, pool_bytes: usize) -> Result<(Tape, Variant)> {
        let mut tape = Tape::new();
        let table = tape.input(Spec::new(DType::U32, &[batch, Cut::WORDS]));
        let pool = tape.input(Spec::new(DType::U8, &[pool_bytes]));
        let [chips, has_data] = tape.layer("crop").crop(table, pool, model.architecture().size)?;
        let outputs =
            model.infer(&mut tape, chips, dtype, Branch::Main)?.all().map(|output| tape.output(output)).collect();
        let has_data = tape.output(has_data);
        Ok((tape, Variant { batch, table, pool, has_data, outputs }))
    }

    /// It has run at every batch when this returns, so its memory is touched and its graphs are captured.
    pub fn new(loaded: &Loaded, device: Device, max_batch: usize, pool_bytes_for_a_box: usize) -> Result<Self> {
        let record = |batch| Self::record(&loaded.model, loaded.dtype, batch, batch * pool_bytes_for_a_box);
        let (tapes, variants) = batch_sizes(max_batch)?.into_iter().map(record).collect::<Result<_>>()?;
        let [side, maps] = loaded.model.attention_shape();
        let lengths = [loaded.model.architecture().classes.len(), loaded.model.embedding_length(), side * side * maps];
        let mut pipeline = Self {
            program: Program::sharing(&device, tapes, &loaded.weights)?,
            device,
            variants,
            running: None,
            table: Vec::with_capacity(max_batch),
            has_data: vec![0; max_batch],
            rows: lengths.map(|length| vec![0.0; max_batch * length]),
            lengths,
        };
        // On the CPU the largest batch touches all the memory that the others use.
        let (variants, runs) = if pipeline.device.is_cuda() { (pipeline.variants.len(), 2) } else { (1, 1) };
        for variant in (0..variants).flat_map(|variant| std::iter::repeat_n(variant, runs)) {
            pipeline.table.resize(pipeline.variants[variant].batch, Cut::default().to_words());
            pipeline.launch(variant, 0, &[]).and_then(|()| pipeline.fetch(0))?;
        }
        Ok(pipeline)
    }

    pub fn clear(&mut self) {
        self.table.clear();
    }

    /// Returns its row.
    ///
    /// # Safety
    /// An absolute address stays valid until [`Pipeline::finish`] has returned, and any other lies in the pool.
    pub unsafe fn push(&mut self, cut: Cut) -> usize {
        self.table.push(cut.to_words());
        self.table.len() - 1
    }

    /// On CUDA it queues one replay, padded to a compiled batch. The CPU computes here, and pads nothing.
    pub fn start(&mut self, pool: &[u8]) -> Result<()> {
        let count = self.table.len();
        let mut first = 0;
        if self.device.is_cuda() && count > 0 {
            let variant = self.variants.iter().rposition(|variant| variant.batch >= count).unwrap_or(0);
            self.table.resize(self.variants[variant].batch, Cut::default().to_words());
            return self.launch(variant, 0, pool);
        }
        while let Some(variant) = self.variants.iter().position(|variant| variant.batch <= count - first) {
            self.launch(variant, first, &[]).and_then(|()| self.fetch(first))?;
            first += self.variants[variant].batch;
        }
        Ok(())
    }

    /// Waits until the rows are there.
    pub fn finish(&mut self) -> Result<()> {
        self.fetch(0)
    }

    fn launch(&mut self, index: usize, first: usize, pool: &[u8]) -> Result<()> {
        let variant = &self.variants[index];
        self.program.select(index)?;
        self.program.write(variant.table, self.table[first..][..variant.batch].as_flattened())?;
        if !pool.is_empty() {
            self.program.write_start(variant.pool, pool)?;
        }
        self.program.run()?;
        self.running = Some(index);
        Ok(())
    }

    fn fetch(&mut self, first: usize) -> Result<()> {
        let Some(variant) = self.running.take().map(|index| &self.variants[index]) else { return Ok(()) };
        self.program.read(variant.has_data, &mut self.has_data[first..][..variant.batch])?;
        for ((&output, rows), length) in variant.outputs.iter().zip(&mut self.rows).zip(self.lengths) {
            self.program.read(output, &mut rows[first * length..][..variant.batch * length])?;
        }
        Ok(())
    }
}
