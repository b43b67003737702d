//! The ops, a folder for each family: `mod.rs` has the shapes and the gradient, `reference.rs` the definition in
//! f64, `cpu.rs` and `cuda.rs` what each device runs, and `cost.rs` the work in it. Each family adds its recording
//! methods to [`Tape`].
//!
//! [`Tape`]: crate::engine::Tape

pub mod attention;
mod autodiff;
pub mod bias;
pub mod channels;
mod column_sums;
pub mod conv;
pub mod cosine;
pub mod crop;
pub mod cross_entropy;
pub mod elementwise;
pub mod frm;
pub mod gate;
pub mod grouped;
pub mod input;
pub mod layer_norm;
pub mod linear;
pub mod masked;
pub mod norm;
pub mod norm_pool;
pub mod optimizer;
pub mod penalty;
pub mod pool;
pub mod rain;
pub mod refine;
pub mod region;
pub mod residual;
pub mod spectral;
pub mod strip;
pub mod tiled;
