//! The arguments and the printing of the two programs. They are in the library so that the Python package can hold them too.

pub mod bench;
pub mod commands;
mod shared;
