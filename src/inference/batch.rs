//! The images of one replay, in memory that the device reads in place, and then their results.

use crate::engine::Device;
use crate::engine::device::HostBuffer;
use crate::engine::ops::crop::Cut;
use crate::{Error, Result};
use std::ops::Range;

const CUT_BYTES: usize = 4 * Cut::WORDS;

/// The sizes that all of a runner's batches share.
#[derive(Clone, Copy)]
pub(super) struct BatchLayout {
    /// The most rows.
    pub capacity: usize,
    /// The side of a chip.
    pub size: usize,
    pub pixel_bytes: usize,
    /// The lengths of one row's logits, embedding and attention. One that is not kept is 0.
    pub lengths: [usize; 3],
}

/// What the network made of one chip or box.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub logits: &'a [f32],
    /// This and the attention are empty unless the runner keeps details.
    pub embedding: &'a [f32],
    /// `[side][side][maps]`. A linear head has none.
    pub attention: &'a [f32],
    /// False for a box of nothing but no-data pixels.
    pub has_data: bool,
}

impl Outputs<'_> {
    /// False if the network overflowed.
    pub fn is_finite(&self) -> bool {
        self.logits.iter().all(|logit| logit.is_finite())
    }
}

/// Holds either letterboxed chips or boxes of a frame, with a row for each.
pub struct Batch {
    layout: BatchLayout,
    /// A table with a [`Cut`] for each row, and then the pixels.
    memory: HostBuffer,
    on_cuda: bool,
    rows: usize,
    pixels_used: usize,
    /// The rows are chips, which the table does not describe yet.
    holds_chips: bool,
    /// The logits, the embeddings and the attention.
    pub(super) results: [Vec<f32>; 3],
    pub(super) has_data: Vec<u32>,
}

impl Batch {
    pub(super) fn new(device: &Device, layout: BatchLayout) -> Result<Self> {
        Ok(Self {
            layout,
            memory: HostBuffer::zeros(device, layout.capacity * CUT_BYTES + layout.pixel_bytes)?,
            on_cuda: device.is_cuda(),
            rows: 0,
            pixels_used: 0,
            holds_chips: false,
            results: layout.lengths.map(|length| vec![0.0; layout.capacity * length]),
            has_data: vec![1; layout.capacity],
        })
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        self.pixels_used = 0;
        self.holds_chips = false;
    }

    /// The bytes of one chip.
    pub fn chip_bytes(&self) -> usize {
        3 * self.layout.size * self.layout.size
    }

    /// Makes it a batch of `count` chips, and returns their memory for the caller to fill.
    pub fn set_chips(&mut self, count: usize) -> &mut [u8] {
        assert!(count <= self.layout.capacity);
        self.clear();
        self.rows = count;
        self.holds_chips = true;
        self.reserve(count * self.chip_bytes()).1
    }

    /// Closes the gaps of the chips for which `keep` gives false, such as those that could not be read.
    pub fn retain_chips(&mut self, keep: impl Iterator<Item = bool>) {
        self.rows = 0;
        for (row, _) in keep.enumerate().filter(|&(_, keep)| keep) {
            if row != self.rows {
                let source = self.chip_range(row..row + 1);
                let target = self.chip_range(self.rows..row).start;
                self.memory.copy_within(source, target);
            }
            self.rows += 1;
        }
        self.pixels_used = self.rows * self.chip_bytes();
    }

    /// The RGB bytes of a row that is a chip.
    pub fn chip(&self, row: usize) -> &[u8] {
        &self.memory[self.chip_range(row..row + 1)]
    }

    /// Takes room for pixels that boxes will be cut from. Returns its place among the batch's pixels, and its memory.
    pub(crate) fn reserve(&mut self, bytes: usize) -> (usize, &mut [u8]) {
        let place = self.pixels_used;
        self.pixels_used += bytes;
        let start = self.pixels_start() + place;
        (place, &mut self.memory[start..][..bytes])
    }

    /// Adds a box, and returns its row.
    ///
    /// # Safety
    /// If its address is absolute, the runner's device can read the box there until the batch has finished. Otherwise
    /// the box lies in room that has been reserved.
    pub(crate) unsafe fn push(&mut self, cut: Cut) -> usize {
        assert!(self.rows < self.layout.capacity && !self.holds_chips);
        self.write_cut(self.rows, cut);
        self.rows += 1;
        self.rows - 1
    }

    /// The results of a row, once the batch has been run.
    pub fn outputs(&self, row: usize) -> Outputs<'_> {
        assert!(row < self.rows);
        let [logits, embedding, attention] = std::array::from_fn(|output| {
            let length = self.layout.lengths[output];
            &self.results[output][row * length..][..length]
        });
        Outputs { logits, embedding, attention, has_data: self.has_data[row] != 0 }
    }

    /// The results of every row, or an error if the network overflowed on any.
    pub fn finite_outputs(&self) -> Result<impl Iterator<Item = Outputs<'_>>> {
        let all = (0..self.rows).map(|row| self.outputs(row));
        if !all.clone().all(|outputs| outputs.is_finite()) {
            return Err(Error::NotFinite("the model's logits are not finite".into()));
        }
        Ok(all)
    }

    pub(super) fn memory(&self) -> &HostBuffer {
        &self.memory
    }

    /// Where these rows lie in the memory, if they are chips.
    pub(super) fn chip_range(&self, rows: Range<usize>) -> Range<usize> {
        self.pixels_start() + rows.start * self.chip_bytes()..self.pixels_start() + rows.end * self.chip_bytes()
    }

    /// Where the pixels lie that a card needs. The CPU reads them in place.
    pub(super) fn upload_range(&self) -> Range<usize> {
        self.pixels_start()..self.pixels_start() + if self.on_cuda { self.pixels_used } else { 0 }
    }

    /// Completes these rows of the table, and says where they lie in the memory. Those past the batch's end are empty.
    pub(super) fn table_range(&mut self, rows: Range<usize>) -> Range<usize> {
        let size = self.layout.size as u32;
        let chip = Cut { stride: 3 * size, width: size, height: size, channels: 3, ..Cut::default() };
        for row in rows.clone() {
            if row >= self.rows {
                self.write_cut(row, Cut::default());
            } else if self.holds_chips {
                self.write_cut(row, Cut { address: (row * self.chip_bytes()) as u64, ..chip });
            }
        }
        rows.start * CUT_BYTES..rows.end * CUT_BYTES
    }

    fn pixels_start(&self) -> usize {
        self.layout.capacity * CUT_BYTES
    }

    fn write_cut(&mut self, row: usize, mut cut: Cut) {
        if !self.on_cuda && !cut.absolute {
            cut.address += (self.memory.address() + self.pixels_start()) as u64;
            cut.absolute = true;
        }
        self.memory[row * CUT_BYTES..][..CUT_BYTES].copy_from_slice(bytemuck::cast_slice(&cut.to_words()));
    }
}

// The pixels follow the table, and an upload starts at a multiple of 16.
const _: () = assert!(CUT_BYTES.is_multiple_of(16));
