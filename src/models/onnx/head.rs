//! The head of C2Net as `c2net_torch.py` computes it. On a tape it is one fused op, which ONNX has no operator for.

use super::builder::{Builder, Value};
use super::proto::{self, Attribute};

impl Builder {
    /// The tensors `<layer>.<part>` that exist.
    pub fn parameters(&mut self, layer: &str, parts: &[&str]) -> Vec<String> {
        let take = |part: &&str| {
            let (name, (shape, values)) = self.weights.remove_entry(&format!("{layer}.{part}"))?;
            Some(self.constant(name, &shape, proto::FLOAT, bytemuck::cast_slice(&values)))
        };
        parts.iter().filter_map(take).collect()
    }

    /// A one-dimensional filter runs down the rows if its layer is named for them, and else across the columns.
    fn conv(&mut self, layer: &str, x: Value) -> Value {
        let (shape, _) =
            self.weights.get_mut(&format!("{layer}.weight")).expect("the model has every layer that is exported");
        if shape.len() == 3 {
            shape.insert(if layer.contains(".row") { 3 } else { 2 }, 1);
        }
        let kernel = [shape[2], shape[3]];
        let constants = self.parameters(layer, &["weight", "bias"]);
        let pads = Attribute::list("pads", &kernel.map(|side| side / 2).repeat(2));
        self.node("Conv", &[x], &constants, vec![Attribute::list("kernel_shape", &kernel), pads])
    }

    /// ONNX's default epsilon is ours.
    pub fn norm(&mut self, layer: &str, x: Value) -> Value {
        let constants = self.parameters(layer, &["weight", "bias", "running_mean", "running_var"]);
        self.node("BatchNormalization", &[x], &constants, Vec::new())
    }

    fn conv_and_norm(&mut self, [conv, norm]: [&str; 2], x: Value) -> Value {
        let convolved = self.conv(conv, x);
        self.norm(norm, convolved)
    }

    fn attention(&mut self, trunk: Value, [side, maps]: [usize; 2]) -> Value {
        let scores = self.conv_and_norm(["attend", "attend_bn"], trunk);
        let scores = self.reshape(scores, &[maps, side * side]);
        let shares = self.node("Softmax", &[scores], &[], vec![Attribute::one("axis", 2)]);
        let shares = self.reshape(shares, &[maps, side, side]);
        let x = self.with_number("Mul", shares, (side * side) as f32);
        let strips = [("strip.row", 3), ("strip.col", 2)].map(|(layer, axis)| {
            let means = self.mean(x, &[axis]);
            self.conv(layer, means)
        });
        let hidden = self.plain("Add", &strips);
        let hidden = self.plain("Relu", &[hidden]);
        let logits = self.conv("strip.fuse", hidden);
        self.gate(x, logits)
    }

    pub fn refined(&mut self, trunk: Value, [side, maps]: [usize; 2], width: usize) -> Value {
        let attention = self.attention(trunk, [side, maps]);
        let features = self.conv_and_norm(["reduce", "reduce_bn"], trunk);
        let factors =
            [self.reshape(features, &[maps, width, side * side]), self.reshape(attention, &[maps, 1, side * side])];
        let x = self.plain("Mul", &factors);
        let x = self.reshape(x, &[maps * width, side, side]);
        let [rows, columns, channels] = [("frm.row", 3), ("frm.col", 2), ("frm.chan", 1)].map(|(branch, axis)| {
            let means = self.mean(x, &[axis]);
            let hidden = self.conv(&format!("{branch}1"), means);
            let hidden = self.plain("Relu", &[hidden]);
            self.conv(&format!("{branch}2"), hidden)
        });
        let strips = self.plain("Add", &[rows, columns]);
        let logits = self.plain("Add", &[strips, channels]);
        self.gate(x, logits)
    }
}
