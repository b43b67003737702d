//! Boxes, and the whole pixels that they cover.

/// A smaller box shows no ship, and is most often one in fractions of its image.
const LEAST_SIDE: usize = 4;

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
