use super::{Crop, Cut, MAX_SIDE, Resize};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};

impl OnCpu for Crop {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: Resize { source: [MAX_SIDE; 2], target: [self.size; 2] }.scratch_words() }
    }

    /// A task is one box.
    fn run(&self, call: &mut Call<'_>) {
        let table = call.input::<u32>(0).as_chunks().0;
        let pool = call.input::<u8>(1);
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
