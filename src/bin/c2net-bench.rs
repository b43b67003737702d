//! The `c2net-bench` program.

fn main() -> std::process::ExitCode {
    c2net::cli::bench::main(std::env::args_os().collect(), None)
}
