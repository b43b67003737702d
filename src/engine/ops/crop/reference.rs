use super::resize::Axis;
use super::{Crop, Cut, Orient, VIEWS, letterbox_sides, oriented};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

/// The box as RGB bytes, or `None` if it has no data.
fn toned(cut: &Cut, pool: &Values) -> Option<Vec<[f64; 3]>> {
    let width = cut.width as usize;
    let channels = cut.channels as usize;
    let bytes = 1 + usize::from(cut.deep);
    let stride = cut.stride as usize;
    let byte = |offset: usize| {
        let at = cut.address as usize + offset;
        (pool(at / 4) as u32).to_le_bytes()[at % 4]
    };
    let pixel = |index: usize| {
        let y = index / width;
        let x = index % width;
        let first = y * stride + x * channels * bytes;
        if let Some(chroma) = cut.chroma {
            let pair = chroma.place(x, y, stride);
            return chroma.matrix.rgb(byte(first), [byte(pair), byte(pair + 1)]).map(f64::from);
        }
        cut.colours().map(|band| {
            let high = if cut.deep { byte(first + 2 * band + 1) } else { 0 };
            f64::from(u16::from_le_bytes([byte(first + band * bytes), high]))
        })
    };
    let nodata = cut.levels.nodata.map(f64::from).or(cut.deep.then_some(0.0));
    let pixels: Vec<Option<[f64; 3]>> = (0..width * cut.height as usize)
        .map(pixel)
        .map(|pixel| Some(pixel).filter(|pixel| pixel.map(Some) != [nodata; 3]))
        .collect();
    let mut samples: Vec<f64> = pixels.iter().flatten().flatten().copied().collect();
    samples.retain(|&sample| sample == 0.0 || Some(sample) != nodata);
    samples.sort_by(f64::total_cmp);
    let last = samples.len().checked_sub(1)?;
    let rank = samples.len().saturating_sub(1) / 200;
    let (low, span) = match cut.levels.range {
        _ if !cut.deep => (0.0, 255.0),
        _ if samples.iter().all(|sample| sample % 257.0 == 0.0) => (0.0, 65535.0),
        Some([low, high]) => (low.into(), f64::from(high - low)),
        None => (samples[rank], (samples[last - rank] - samples[rank]).max(samples[last - rank] / 4.0).max(64.0)),
    };
    // In f32, since ties are common and the bytes must be exact.
    let byte =
        |sample: f64| f64::from(((sample - low) as f32 * (255.0 / span as f32)).clamp(0.0, 255.0).round_ties_even());
    Some(pixels.into_iter().map(|pixel| pixel.map_or([0.0; 3], |pixel| pixel.map(byte))).collect())
}

impl Reference for Crop {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let size = self.size;
        let mut chips = Vec::new();
        let mut has_data = Vec::new();
        for index in 0..self.batch {
            let cut = Cut::from_words(std::array::from_fn(|word| inputs[0](index * Cut::WORDS + word) as u32));
            let source = [cut.width as usize, cut.height as usize];
            let picture = toned(&cut, &inputs[1]);
            let target = letterbox_sides(source, size);
            let mixed = |axis: usize, at: usize, value: &dyn Fn(usize) -> f64| {
                let Some(at) = at.checked_sub((size - target[axis]) / 2).filter(|&at| at < target[axis]) else {
                    return 0.0;
                };
                let (first, weights) = Axis::weights(at, source[axis], target[axis]);
                let sum: f64 = (first..).zip(weights).map(|(from, weight)| f64::from(weight) * value(from)).sum();
                (sum / f64::from(1 << 22) + 0.5).floor().min(255.0)
            };
            chips.extend((0..3 * size * size).map(|i| {
                let Some(picture) = &picture else { return 0.0 };
                mixed(1, i / 3 / size, &|y| mixed(0, i / 3 % size, &|x| picture[y * source[0] + x][i % 3]))
            }));
            has_data.push(f64::from(picture.is_some()));
        }
        vec![table(chips), table(has_data)]
    }

    fn domain(&self, _input: usize) -> Domain {
        Domain::Below(1 << 32)
    }
}

impl Reference for Orient {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let chips = inputs[0].clone();
        let size = self.size;
        vec![formula(move |index| {
            let view = index / 3 / (size * size);
            let pixel = oriented(index / 3 % (size * size), size, view % VIEWS);
            chips((view / VIEWS * size * size + pixel) * 3 + index % 3)
        })]
    }

    fn domain(&self, _input: usize) -> Domain {
        Domain::Below(256)
    }
}
