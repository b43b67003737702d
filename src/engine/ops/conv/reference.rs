use super::quantized::{Dequantize, Quantization, Quantize, QuantizedConv, level};
use super::{ActivatedConv, Conv, ConvFilterGrad, ConvInputGrad, Geometry};
use crate::engine::ops::norm::{EPSILON, Epilogue, FrozenNorm, Norm};
use crate::engine::tape::{Domain, Reference, Values, formula};

impl Geometry {
    /// The input pixel that an output pixel meets under a tap, unless that is padding.
    pub(in crate::engine::ops) fn source(&self, out_pixel: usize, tap: usize) -> Option<usize> {
        let row = out_pixel / self.out_width();
        let x = out_pixel % self.out_width();
        let image = row / self.out_height();
        let y = row % self.out_height();
        let y = (y * self.stride + tap / self.kernel).checked_sub(self.padding).filter(|&y| y < self.height)?;
        let x = (x * self.stride + tap % self.kernel).checked_sub(self.padding).filter(|&x| x < self.width)?;
        Some((image * self.height + y) * self.width + x)
    }

    /// Keeps outputs near 1.
    fn filter_domain(&self) -> Domain {
        Domain::Signed((3.0 / (self.taps() * self.channels) as f64).sqrt())
    }
}

impl Conv {
    fn frozen_norm(&self) -> Option<FrozenNorm> {
        let Geometry { dtype, filters, .. } = self.geometry;
        self.norm.map(|epilogue| {
            FrozenNorm(Norm { dtype, rows: self.geometry.out_pixels(), channels: filters, epilogue, epsilon: EPSILON })
        })
    }
}

impl Reference for Conv {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let g = self.geometry;
        let x = inputs[0].clone();
        let filter = inputs[1].clone();
        let y = formula(move |index| {
            let pixel = index / g.filters;
            let k = index % g.filters;
            let mut sum = 0.0;
            for (tap, source) in (0..g.taps()).filter_map(|tap| Some((tap, g.source(pixel, tap)?))) {
                for c in 0..g.channels {
                    sum += x(source * g.channels + c) * filter((k * g.taps() + tap) * g.channels + c);
                }
            }
            sum
        });
        match self.frozen_norm() {
            Some(norm) => norm.reference(&[&[y], &inputs[2..]].concat()),
            None => vec![y],
        }
    }

    fn domain(&self, input: usize) -> Domain {
        match (input, self.frozen_norm()) {
            (1, _) => self.geometry.filter_domain(),
            (2.., Some(norm)) => norm.domain(input - 1),
            _ => Domain::Signed(1.0),
        }
    }
}

impl Reference for ActivatedConv {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let activation = self.1;
        let sums = self.0.reference(inputs).remove(0);
        vec![formula(move |index| activation.exactly(sums(index)))]
    }

    fn domain(&self, input: usize) -> Domain {
        self.0.domain(input)
    }
}

impl Reference for ConvInputGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let g = self.geometry;
        let dy = inputs[0].clone();
        let filter = inputs[1].clone();
        let addend = inputs.get(2).cloned();
        vec![formula(move |index| {
            let pixel = index / g.channels;
            let c = index % g.channels;
            let image = pixel / (g.height * g.width);
            let y = pixel / g.width % g.height;
            let x = pixel % g.width;
            let mut sum = addend.as_ref().map_or(0.0, |addend| addend(index));
            for tap in 0..g.taps() {
                // The only output pixel that can meet this input pixel under the tap.
                let out_y = ((y + g.padding).saturating_sub(tap / g.kernel) / g.stride).min(g.out_height() - 1);
                let out_x = ((x + g.padding).saturating_sub(tap % g.kernel) / g.stride).min(g.out_width() - 1);
                let out_pixel = (image * g.out_height() + out_y) * g.out_width() + out_x;
                if g.source(out_pixel, tap) == Some(pixel) {
                    for k in 0..g.filters {
                        sum += dy(out_pixel * g.filters + k) * filter((k * g.taps() + tap) * g.channels + c);
                    }
                }
            }
            sum
        })]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 1 { self.geometry.filter_domain() } else { Domain::Signed(1.0) }
    }
}

impl Reference for ConvFilterGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let g = self.0;
        let dy = inputs[0].clone();
        let x = inputs[1].clone();
        vec![formula(move |index| {
            let k = index / (g.taps() * g.channels);
            let tap = index / g.channels % g.taps();
            let c = index % g.channels;
            let product = |pixel| Some(dy(pixel * g.filters + k) * x(g.source(pixel, tap)? * g.channels + c));
            (0..g.out_pixels()).filter_map(product).sum()
        })]
    }
}

impl Quantization {
    fn to_values(self, bytes: &Values) -> Values {
        let bytes = bytes.clone();
        formula(move |i| (bytes(i) - f64::from(self.zero())) * f64::from(self.scale))
    }

    /// Not yet rounded, since a device may take either side of a near tie.
    fn to_bytes(self, values: Values) -> Values {
        formula(move |i| (values(i) / f64::from(self.scale) + f64::from(self.zero())).clamp(0.0, 255.0))
    }
}

impl Reference for Quantize {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.quantization.to_bytes(inputs[0].clone())]
    }
}

impl Reference for Dequantize {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.quantization.to_values(&inputs[0])]
    }

    fn domain(&self, _input: usize) -> Domain {
        Domain::Below(256)
    }
}

impl Reference for QuantizedConv {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { geometry, quantization } = *self;
        let filter = inputs[1].clone();
        let scales = inputs[2].clone();
        let rounded = formula(move |i| {
            let scale = scales(i / (geometry.taps() * geometry.channels));
            scale * f64::from(level(filter(i) as f32, scale as f32))
        });
        let mut values = vec![quantization.input.to_values(&inputs[0]), rounded, inputs[3].clone(), inputs[4].clone()];
        values.extend(quantization.residual.map(|scale| scale.to_values(&inputs[5])));
        let conv = Conv { geometry, norm: Some(Epilogue { residual: quantization.residual.is_some(), relu: false }) };
        conv.reference(&values).into_iter().map(|y| quantization.output.to_bytes(y)).collect()
    }

    /// The finest of these scales makes levels up to 32, four of which just fill a sum.
    fn domain(&self, input: usize) -> Domain {
        match input {
            0 | 5 => Domain::Below(256),
            1 => Domain::Signed(1.6),
            2 | 4 => Domain::Positive,
            _ => Domain::Signed(1.0),
        }
    }
}
