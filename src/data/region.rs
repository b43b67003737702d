//! Boxes, and the whole pixels that they cover.

/// A smaller box shows no ship, and is most often one in fractions of its image.
const LEAST_SIDE: usize = 4;

/// A place in pixels, or on a map, with `x` first.
pub type Point = [f64; 2];

/// A box in pixels, from the top left corner of its image. Its edges are rounded to the nearest pixel's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[warn(missing_docs)]
pub struct Region {
    /// Its left edge.
    pub x: f64,
    /// Its top edge.
    pub y: f64,
    /// Its extent to the right.
    pub width: f64,
    /// Its extent downwards.
    pub height: f64,
}

/// Whole pixels, at least one, inside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
}

/// Why a box covers no usable pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegionError {
    #[error("the box needs finite numbers, and a width and height above zero")]
    Invalid,
    #[error("the box is wholly outside the image")]
    Outside,
    #[error("the box has under 4 pixels of the image on a side")]
    TooSmall,
}

impl Region {
    /// The least box that holds the points.
    #[doc(hidden)]
    pub fn around(points: &[Point]) -> Self {
        let extreme =
            |axis: usize, pick: fn(f64, f64) -> f64| points.iter().map(|point| point[axis]).fold(f64::NAN, pick);
        let [x, y] = [0, 1].map(|axis| extreme(axis, f64::min));
        Self { x, y, width: extreme(0, f64::max) - x, height: extreme(1, f64::max) - y }
    }

    /// Its corners, clockwise from the top left.
    #[doc(hidden)]
    pub fn corners(&self) -> Vec<Point> {
        let Self { x, y, width, height } = *self;
        vec![[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
    }

    /// Like [`Region::clipped`], with that share of its sides added on every side. The box must be usable without them.
    #[doc(hidden)]
    pub fn with_margin(&self, margin: f64, sides: [usize; 2]) -> Result<Window, RegionError> {
        let own = self.clipped(sides)?;
        if margin == 0.0 {
            return Ok(own);
        }
        // It grows from whole pixels, so that boxes which cover the same pixels stay alike.
        let Self { x, y, width, height } = own.into();
        let grown = 1.0 + 2.0 * margin;
        Self { x: x - margin * width, y: y - margin * height, width: grown * width, height: grown * height }
            .clipped(sides)
    }

    /// The part of it inside an image of this width and height.
    #[doc(hidden)]
    pub fn clipped(&self, sides: [usize; 2]) -> Result<Window, RegionError> {
        if ![self.x, self.y, self.width, self.height].iter().all(|value| value.is_finite())
            || self.width.min(self.height) <= 0.0
        {
            return Err(RegionError::Invalid);
        }
        let along = |start: f64, length: f64, side: usize| {
            let inside = side > 0 && start < side as f64 && start + length > 0.0;
            let first = (start.round() as usize).min(side.saturating_sub(1));
            inside
                .then(|| (first, ((start + length).round() as usize).clamp(first + 1, side) - first))
                .ok_or(RegionError::Outside)
        };
        let (x, width) = along(self.x, self.width, sides[0])?;
        let (y, height) = along(self.y, self.height, sides[1])?;
        if width.min(height) < LEAST_SIDE { Err(RegionError::TooSmall) } else { Ok(Window { x, y, width, height }) }
    }
}

impl From<Window> for Region {
    fn from(Window { x, y, width, height }: Window) -> Self {
        Self { x: x as f64, y: y as f64, width: width as f64, height: height as f64 }
    }
}

impl Window {
    /// The least window that holds both.
    pub fn joined(self, other: Self) -> Self {
        let x = self.x.min(other.x);
        let y = self.y.min(other.y);
        let right = (self.x + self.width).max(other.x + other.width);
        let bottom = (self.y + self.height).max(other.y + other.height);
        Self { x, y, width: right - x, height: bottom - y }
    }

    /// The whole of an image.
    pub fn whole([width, height]: [usize; 2]) -> Self {
        Self { x: 0, y: 0, width, height }
    }
}
