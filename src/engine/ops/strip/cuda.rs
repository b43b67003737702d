use super::{StripAttention, StripAttentionGrad};
use crate::engine::device::cuda::Arg::{self, Input, Int, Output};
use crate::engine::device::cuda::{COMMON_SHARED_BYTES, Grid, OnCuda, Recipe, Variant};
use crate::engine::{DType, Result};

/// A kernel of which a block is one image, with working memory of its own.
pub struct PerImage {
    pub batch: usize,
    pub sizes: Vec<usize>,
    /// For the forward pass. The backward one needs as much again.
    pub work_floats: usize,
    pub weight_count: usize,
    pub variant: Variant,
}

impl PerImage {
    pub fn forward(&self, recipe: &mut Recipe<'_>, name: &'static str, tensors: &[Arg]) {
        let shared = 4 * self.work_floats <= COMMON_SHARED_BYTES;
        let spill = if shared { Arg::Null } else { recipe.scratch(4 * self.batch * self.work_floats) };
        let grid = Grid::blocks(self.batch).with_shared_floats(if shared { self.work_floats } else { 0 });
        let arguments =
            tensors.iter().cloned().chain(self.sizes.iter().copied().map(Int)).chain([spill, Int(self.work_floats)]);
        recipe.launch(name, self.variant, grid, arguments);
    }

    /// The kernel writes each image's gradient of the weights after `tensors`, and their sum goes to `dweights`.
    pub fn backward(&self, recipe: &mut Recipe<'_>, name: &'static str, tensors: &[Arg], dweights: Arg) {
        let by_image = recipe.scratch(4 * self.batch * self.weight_count);
        Self { work_floats: 2 * self.work_floats, sizes: self.sizes.clone(), ..*self }.forward(
            recipe,
            name,
            &[tensors, std::slice::from_ref(&by_image)].concat(),
        );
        let arguments = [by_image, dweights, Int(self.batch), Int(self.weight_count)];
        let variant = Variant::widest(DType::F32, self.weight_count);
        recipe.launch("sums::rows", variant, Grid::threads(self.weight_count / variant.pack), arguments);
    }
}

impl StripAttention {
    pub(in crate::engine::ops) fn per_image(&self) -> PerImage {
        let work_floats = 2 * self.image_length() + 2 * (self.height + self.width) * self.maps;
        PerImage {
            batch: self.batch,
            sizes: vec![self.height, self.width, self.maps],
            work_floats,
            weight_count: self.weight_count(),
            variant: Variant::F32,
        }
    }
}

impl OnCuda for StripAttention {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.per_image().forward(recipe, "strip::forward", &[Input(0), Input(1), Output(0)]);
        Ok(())
    }
}

impl OnCuda for StripAttentionGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.per_image().backward(recipe, "strip::backward", &[Input(0), Input(1), Input(2), Output(0)], Output(1));
        Ok(())
    }
}
