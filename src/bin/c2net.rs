//! The `c2net` program.

fn main() -> std::process::ExitCode {
    c2net::cli::commands::main(std::env::args_os().collect())
}
