//! What a label marks, and the pixels of its scene that are classified for it.

use super::Label;
use crate::Error;
use crate::data::{BoxFrame, Point, Region, Scene, Window};

/// More would make measuring an outline slow, and no ship needs them.
const MAX_CORNERS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// The whole image.
    Whole,
    Upright(Region),
    /// An oriented box or a polygon.
    Outline(Vec<Point>),
    /// Either of those two, in fractions of the scene's sides.
    Fractions(Box<Shape>),
    /// An outline in longitude and latitude, until it has found its scenes.
    OnMap(Vec<Point>),
    /// The same in a scene's stored pixels.
    Placed(Vec<Point>),
}

/// A label on its scene.
#[derive(Clone)]
pub struct Located {
    /// The upright box around it, as it was measured. A whole image has none.
    pub region: Option<Region>,
    /// Its own outline in the same pixels, unless it is that box.
    pub outline: Option<Vec<Point>>,
    /// Its outline in stored pixels. That of an upright box is of the whole pixels that it covers.
    pub stored_outline: Vec<Point>,
    /// The stored pixels that are classified, with the margin.
    pub window: Window,
}

impl Located {
    pub fn whole(scene: &Scene) -> Self {
        Self {
            region: None,
            outline: None,
            stored_outline: Region::from(scene.whole()).corners(),
            window: scene.whole(),
        }
    }
}

impl Shape {
    /// A box that is turned clockwise about its centre, as the picture is seen.
    pub(super) fn turned([centre_x, centre_y, width, height]: [f64; 4], radians: f64) -> Result<Self, String> {
        if width.min(height) <= 0.0 {
            return Err("the box needs a width and height above zero".into());
        }
        let upright = Region { x: centre_x - width / 2.0, y: centre_y - height / 2.0, width, height };
        if radians == 0.0 {
            return Ok(Self::Upright(upright));
        }
        let (sine, cosine) = radians.sin_cos();
        let turn = |[x, y]: Point| {
            let [right, down] = [x - centre_x, y - centre_y];
            [centre_x + cosine * right - sine * down, centre_y + sine * right + cosine * down]
        };
        Ok(Self::Outline(upright.corners().into_iter().map(turn).collect()))
    }

    pub(super) fn between([left, top, right, bottom]: [f64; 4]) -> Self {
        Self::Upright(Region { x: left, y: top, width: right - left, height: bottom - top })
    }

    /// The corners of a polygon, without the last if that repeats the first.
    pub(super) fn corners(mut points: Vec<Point>) -> Result<Vec<Point>, String> {
        if points.len() > 1 && points.first() == points.last() {
            points.pop();
        }
        match points.len() {
            ..3 => Err("an outline needs three corners".into()),
            3..=MAX_CORNERS => Ok(points),
            _ => Err(format!("the outline is over the limit of {MAX_CORNERS} corners")),
        }
    }

    /// From `x` and `y` in turn.
    pub(super) fn polygon(numbers: &[f64]) -> Result<Self, String> {
        Self::corners(numbers.as_chunks().0.to_vec()).map(Self::Outline)
    }

    /// The upright box around it, where that is known without its scene.
    pub fn region(&self) -> Option<Region> {
        match self {
            Self::Upright(region) => Some(*region),
            Self::Outline(points) | Self::Placed(points) => Some(Region::around(points)),
            Self::Whole | Self::Fractions(_) | Self::OnMap(_) => None,
        }
    }

    /// Whether it has an outline of its own, and is not an upright box or a whole image.
    pub fn has_outline(&self) -> bool {
        match self {
            Self::Fractions(shape) => shape.has_outline(),
            other => !matches!(other, Self::Whole | Self::Upright(_)),
        }
    }

    fn in_pixels(&self, sides: [usize; 2]) -> Self {
        let [across, down] = sides.map(|side| side as f64);
        let Self::Fractions(shape) = self else { return self.clone() };
        match **shape {
            Self::Upright(Region { x, y, width, height }) => {
                Self::Upright(Region { x: x * across, y: y * down, width: width * across, height: height * down })
            }
            Self::Outline(ref points) => Self::Outline(points.iter().map(|[x, y]| [x * across, y * down]).collect()),
            ref other => other.clone(),
        }
    }
}

impl Label {
    /// Its shape, or why it has none.
    pub fn checked_shape(&self) -> Result<&Shape, String> {
        self.shape.as_ref().map_err(|cause| format!("{}: {cause}", self.origin()))
    }

    /// `margin` is the share of the box's sides that is added on every side.
    pub fn locate(&self, scene: &Scene, frame: Option<BoxFrame>, margin: f64) -> Result<Located, String> {
        let shape = self.checked_shape()?;
        let frame = match shape {
            Shape::Whole => return Ok(Located::whole(scene)),
            Shape::Placed(_) => Some(BoxFrame::Stored),
            _ => frame,
        };
        let view = scene
            .view(frame)
            .map_err(|error| if let Error::File { cause, .. } = error { cause } else { error.to_string() })?;
        let sides @ [width, height] = view.sides();
        if let Some([its_width, its_height]) = self.scene_sides.filter(|&given| given != sides) {
            let sizes = format!("an image of {its_width}×{its_height}, and this is {width}×{height}");
            return Err(format!("{}: the box was drawn on {sizes}", self.origin()));
        }
        let shape = shape.in_pixels(sides);
        let region = shape.region().ok_or_else(|| format!("{}: the outline lies in no scene", self.origin()))?;
        let with_margin =
            |margin| region.with_margin(margin, sides).map_err(|cause| format!("{cause} ({})", self.origin()));
        let outline = if let Shape::Outline(points) | Shape::Placed(points) = shape { Some(points) } else { None };
        let stored_outline = match &outline {
            Some(points) => points.iter().map(|&point| view.to_stored(point)).collect(),
            None => Region::from(view.stored_window(with_margin(0.0)?)).corners(),
        };
        Ok(Located { region: Some(region), outline, stored_outline, window: view.stored_window(with_margin(margin)?) })
    }
}

/// A finite number, or what is wrong with the text that should be one. `name` says what it is.
pub(super) fn number(name: &str, text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| format!("{name} is \"{text}\", which is not a number"))
}
