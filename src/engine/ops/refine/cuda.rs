use super::{Join, Refine, Split};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};
use crate::engine::ops::strip::cuda::PerImage;

impl Split {
    fn variant(&self) -> Variant {
        // A power of two divides both widths if it divides their bitwise union.
        Variant::widest(self.dtype, self.left | self.right)
    }

    fn launch(&self, recipe: &mut Recipe<'_>, name: &'static str, tensors: [Arg; 3]) -> Result<()> {
        let grid = Grid::threads(self.rows * self.channels() / self.variant().pack);
        recipe.launch(name, self.variant(), grid, [tensors, [self.rows, self.left, self.right].map(Int)].concat());
        Ok(())
    }
}

impl OnCuda for Split {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.launch(recipe, "refine::split", [Input(0), Output(0), Output(1)])
    }
}

impl OnCuda for Join {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(recipe, "refine::join", [Input(0), Input(1), Output(0)])
    }
}

impl OnCuda for Refine {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let [scores, features] =
            [self.split.left, self.split.right].map(|width| recipe.scratch(4 * self.split.rows * width));
        let strip = self.strip.per_image();
        let frm = self.frm.per_image();
        let both =
            PerImage { work_floats: strip.work_floats.max(frm.work_floats), variant: self.split.variant(), ..frm };
        both.forward(
            recipe,
            "refine::forward",
            &[Input(0), Input(1), Input(2), scores, features, Output(1), Output(0)],
        );
        Ok(())
    }
}
