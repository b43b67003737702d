//! Between the pixels that an image stores and the picture that its orientation tag shows.

use super::{Point, Region, Window};

/// Whether boxes were measured before or after an image's orientation tag was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum BoxFrame {
    Stored,
    Displayed,
}

/// The picture that boxes were measured on.
#[derive(Clone, Copy)]
pub struct View {
    pub(super) stored_sides: [usize; 2],
    /// The orientation tag that makes it from the stored pixels.
    pub(super) exif: u8,
}

impl View {
    fn transposed<T>(&self, [x, y]: [T; 2]) -> [T; 2] {
        if self.exif >= 5 { [y, x] } else { [x, y] }
    }

    fn mirrored(&self, [x, y]: Point) -> Point {
        let [width, height] = self.stored_sides.map(|side| side as f64);
        let x = if matches!(self.exif, 2 | 3 | 7 | 8) { width - x } else { x };
        [x, if matches!(self.exif, 3 | 4 | 6 | 7) { height - y } else { y }]
    }

    /// Its width and height.
    pub fn sides(&self) -> [usize; 2] {
        self.transposed(self.stored_sides)
    }

    pub fn to_stored(self, point: Point) -> Point {
        self.mirrored(self.transposed(point))
    }

    pub fn of_stored(self, point: Point) -> Point {
        self.transposed(self.mirrored(point))
    }

    /// The stored pixels under a window of this picture.
    pub fn stored_window(self, window: Window) -> Window {
        let corners: Vec<Point> =
            Region::from(window).corners().into_iter().map(|corner| self.to_stored(corner)).collect();
        let Region { x, y, width, height } = Region::around(&corners);
        Window { x: x as usize, y: y as usize, width: width as usize, height: height as usize }
    }
}
