use super::{GroupedConv, GroupedFilterGrad, GroupedInputGrad, Grouping};
use crate::engine::ops::conv::{Conv, ConvInputGrad};
use crate::engine::ops::norm::Epilogue;
use crate::engine::tape::{Domain, Reference, Values, formula};

impl Grouping {
    /// The dense filter that does the same, with zeros between the groups.
    fn dense(self, filter: Values) -> Values {
        let Self { geometry, group } = self;
        formula(move |index| {
            let row = index / geometry.channels;
            let c = index % geometry.channels;
            if row / geometry.taps() / group == c / group { filter(row * group + c % group) } else { 0.0 }
        })
    }

    fn with_dense_filter(self, inputs: &[Values]) -> Vec<Values> {
        [&inputs[..1], &[self.dense(inputs[1].clone())], &inputs[2..]].concat()
    }
}

impl Reference for GroupedConv {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let conv = Conv {
            geometry: self.grouping.geometry,
            norm: self.norm.then_some(Epilogue { residual: false, relu: false }),
        };
        let sums = conv.reference(&self.grouping.with_dense_filter(inputs)).remove(0);
        let activation = self.activation;
        vec![formula(move |index| activation.exactly(sums(index)))]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 3 { Domain::Positive } else { Domain::Signed(1.0) }
    }
}

impl Reference for GroupedInputGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        ConvInputGrad { geometry: self.0.geometry, addend: false }.reference(&self.0.with_dense_filter(inputs))
    }
}

impl Reference for GroupedFilterGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Grouping { geometry: g, group } = self.0;
        let [dy, x] = [0, 1].map(|input| inputs[input].clone());
        vec![formula(move |index| {
            let k = index / group / g.taps();
            let tap = index / group % g.taps();
            let c = k / group * group + index % group;
            let product = |pixel| Some(dy(pixel * g.channels + k) * x(g.source(pixel, tap)? * g.channels + c));
            (0..g.out_pixels()).filter_map(product).sum()
        })]
    }
}
