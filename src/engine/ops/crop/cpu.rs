use super::{Crop, Cut, MAX_SIDE, Orient, Resize, VIEWS, oriented};
use crate::engine::device::cpu::math::row;
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};

impl OnCpu for Crop {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: Resize::letterbox_scratch_words(MAX_SIDE, self.size) }
    }

    /// A task is one box.
    fn run(&self, call: &mut Call<'_>) {
        let table = call.input::<u32>(0).as_chunks().0;
        let pool: &[u8] = bytemuck::cast_slice(call.input::<u32>(1));
        let size = self.size;
        let parts = (chunks(call.output::<u8>(0), 3 * size * size), chunks(call.output::<u32>(1), 1));
        parallel!(call, parts, |index, (chip, has_data), scratch| {
            let cut = Cut::from_words(table[index]);
            let bytes = match cut.absolute {
                // SAFETY: the promise of whoever wrote the table.
                true => unsafe { std::slice::from_raw_parts(cut.address as *const u8, cut.extent()) },
                false => &pool[cut.address as usize..],
            };
            let toned = cut.pixels(bytes).toned(cut.levels);
            has_data[0] = toned.is_some().into();
            match toned {
                Some(toned) => toned.letterbox(size, chip, bytemuck::cast_slice_mut(scratch)),
                None => chip.fill(0),
            }
        });
    }
}

impl OnCpu for Orient {
    /// A task is one view.
    fn run(&self, call: &mut Call<'_>) {
        let chips = call.input::<u8>(0).as_chunks::<3>().0;
        let area = self.size * self.size;
        let views = call.output::<u8>(0).as_chunks_mut::<3>().0;
        parallel!(call, chunks(views, area), |index, view, _| {
            let chip = row(chips, index / VIEWS, area);
            for (pixel, colour) in view.iter_mut().enumerate() {
                *colour = chip[oriented(pixel, self.size, index % VIEWS)];
            }
        });
    }
}
