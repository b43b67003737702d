//! The integration tests, in one executable so that they link once.

mod bench;
mod boxes;
mod c_abi;
mod commands;
mod cuda_bench;
mod cuda_compile;
mod cuda_plans;
mod cuda_simulated;
mod data_sets;
mod downloads;
mod engine;
mod images;
mod int8;
mod library;
mod model_files;
mod op_cases;
mod pytorch;
mod simulator;
mod support;
mod synth;
mod synth_build;
mod synth_stages;
mod synth_twins;
mod tiffs;
mod training;
