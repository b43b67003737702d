//! The rectangles of a host frame that go up to a card. Boxes that overlap share one, wherever that is fewer bytes.

use super::FrameLayout;
use crate::data::Window;

/// The patches of one batch. Together they hold each of its boxes whole.
pub(super) struct Patches {
    pub windows: Vec<Window>,
    /// The most bytes that they may total.
    pub room: usize,
}

/// The bytes of a patch once it has been copied out of a frame.
pub(super) fn patch_bytes(frame: &FrameLayout, patch: Window) -> usize {
    let layout = frame.of_patch(patch);
    layout.stored_rows() * layout.stride
}

impl Patches {
    fn total_bytes(&self, frame: &FrameLayout) -> usize {
        self.windows.iter().map(|&patch| patch_bytes(frame, patch)).sum()
    }

    /// The place of the first patch that holds `window`.
    pub fn holding(&self, window: Window) -> Option<usize> {
        self.windows.iter().position(|&patch| patch.joined(window) == patch)
    }

    /// Covers one more box, and says whether there was room for it.
    pub fn add(&mut self, frame: &FrameLayout, window: Window) -> bool {
        if self.holding(window).is_some() {
            return true;
        }
        let bytes = |patch| patch_bytes(frame, patch);
        let mut patch = frame.patch_around(window);
        let total = self.total_bytes(frame) + bytes(patch);
        let around_all = self.windows.iter().fold(patch, |all, &other| all.joined(other));
        if bytes(around_all) <= total.min(self.room) {
            self.windows.clear();
            patch = around_all;
        } else if total > self.room {
            return false;
        }
        // Joining never adds to the total, so the room stays enough.
        while let Some(other) =
            self.windows.iter().position(|&other| bytes(patch.joined(other)) <= bytes(patch) + bytes(other))
        {
            patch = patch.joined(self.windows.swap_remove(other));
        }
        self.windows.push(patch);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PixelFormat;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn patches_hold_their_boxes_in_no_more_bytes_than_the_boxes_or_the_frame(
            format in prop::sample::select(vec![PixelFormat::Rgb8, PixelFormat::Nv12]),
            boxes in prop::collection::vec([0..60usize, 0..60usize, 1..40usize, 1..40usize], 1..30),
            room in 5000..40_000usize,
        ) {
            let frame = FrameLayout::packed(format, 100, 100);
            let mut patches = Patches { windows: Vec::new(), room };
            let windows = boxes.into_iter().map(|[x, y, width, height]| Window { x, y, width, height });
            let taken: Vec<Window> = windows.take_while(|&window| patches.add(&frame, window)).collect();
            let apart: usize = taken.iter().map(|&window| patch_bytes(&frame, frame.patch_around(window))).sum();
            prop_assert!(!taken.is_empty() && taken.iter().all(|&window| patches.holding(window).is_some()));
            prop_assert!(patches.total_bytes(&frame) <= apart.min(room).min(frame.bytes().unwrap()));
        }
    }
}
