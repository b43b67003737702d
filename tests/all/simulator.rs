//! Builds the stand-ins of `tests/simulator/`, with the shipped kernels compiled for the host under sanitizers.

use crate::support::{Workspace, finish, nvidia_folder, skipped};
use c2net::engine::device::cuda::images::{IMAGES, SOURCES, signatures};
use c2net::engine::device::cuda::{FOLDER_VARIABLE, nvrtc};
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The fibres switch stacks behind ASan's back, so it watches only the heap and the globals.
const SANITIZERS: &str = "-fsanitize=address,undefined -fno-sanitize-recover=all --param=asan-stack=0";

pub struct Simulator {
    folder: PathBuf,
    nvidia: PathBuf,
    asan: String,
}

/// A family's translation unit as NVRTC gets it, and then a line that enlists each of its kernels.
fn host_unit(family: &str, ptx: &str) -> String {
    let source = SOURCES.iter().find(|source| source.0 == format!("{family}.cu")).unwrap().1;
    let mut unit =
        format!("#include \"builtins.h\"\n{}static const bool enlisted[] = {{\n", nvrtc::unit(family, source));
    for kernel in signatures(ptx) {
        unit += &format!("simulator::enlist({:?}, {:?}, {}),\n", kernel.symbol, kernel.name, kernel.name);
    }
    unit + "};\n"
}

fn compiler(folder: &Path, flags: &str) -> Command {
    let mut command = Command::new("g++");
    command
        .current_dir(folder)
        .args("-std=c++17 -fPIC -fno-strict-aliasing -fcf-protection=none".split(' '))
        .args(flags.split_whitespace());
    command
}

fn build(nvidia: PathBuf) -> Simulator {
    let mut files: Vec<(String, String)> = SOURCES.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    for entry in fs::read_dir("tests/simulator").unwrap().map(Result::unwrap) {
        files.push((entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap()));
    }
    files.extend(
        IMAGES.iter().map(|image| (format!("{}.unit.cpp", image.family), host_unit(image.family, &image.ptx()))),
    );
    files.sort();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("simulator");
    let stamp = format!("{:x}", Sha256::digest(format!("{files:?} {}", include_str!("simulator.rs"))));
    fs::create_dir_all(&folder).unwrap();
    // Other test processes may be building it too.
    let lock = fs::File::open(&folder).unwrap();
    lock.lock().unwrap();
    if fs::read_to_string(folder.join("stamp")).ok().as_ref() != Some(&stamp) {
        files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        let units: Vec<&String> = files.iter().map(|(name, _)| name).filter(|name| name.ends_with(".cpp")).collect();
        units.par_iter().for_each(|&name| {
            let flags = match name.as_str() {
                "cudnn.cpp" => "-O3 -fassociative-math -fno-signed-zeros -fno-trapping-math".into(),
                "fibres.cpp" => "-O2".into(),
                _ => format!("-O1 -g1 {SANITIZERS}"),
            };
            let mut command = compiler(
                &folder,
                &format!("{flags} -Wall -Wextra -Werror -Wno-unknown-pragmas -I. -c {name} -o {name}.o"),
            );
            finish(command.args(
                ["cu13", "cudnn"].map(|wheel| format!("-isystem{}", nvidia.join(wheel).join("include").display())),
            ))
            .succeeds();
        });
        let objects: String = units
            .iter()
            .filter(|name| !["cudnn.cpp", "nvtx.cpp"].contains(&name.as_str()))
            .map(|name| format!("{name}.o "))
            .collect();
        // The sonames are the first names that cudarc tries, so a real driver on the machine is never reached.
        for link in [
            format!("{SANITIZERS} {objects} -Wl,-soname,libcuda.so -o libcuda.so.1"),
            "cudnn.cpp.o libcuda.so.1 -Wl,-soname,libcudnn.so -o libcudnn.so.9".into(),
            format!("{SANITIZERS} nvtx.cpp.o libcuda.so.1 -o libnvtx3interop.so.1"),
            "-x c++ /dev/null -o libcublasLt.so.13".into(),
            "-x c++ /dev/null -o libcublasLt.so.12".into(),
        ] {
            finish(&mut compiler(&folder, &format!("-shared {link}"))).succeeds();
        }
        fs::write(folder.join("stamp"), stamp).unwrap();
    }
    // ASan needs the C++ runtime at start-up, to intercept exceptions.
    let asan = ["libasan.so", "libstdc++.so"]
        .map(|name| finish(&mut compiler(&folder, &format!("-print-file-name={name}"))).stdout.trim().to_owned());
    Simulator { folder, nvidia, asan: asan.join(":") }
}

impl Simulator {
    pub fn get() -> Option<&'static Self> {
        static BUILT: OnceLock<Simulator> = OnceLock::new();
        if cfg!(not(target_arch = "x86_64")) {
            skipped("the CUDA simulator: its fibres are written for x86-64");
            return None;
        }
        nvidia_folder("the CUDA simulator").map(|nvidia| BUILT.get_or_init(|| build(nvidia)))
    }

    /// A shipped program, which finds the stand-ins through the user's own setting, and the real NVRTC after them.
    pub fn command(&self, workspace: &Workspace, program: &str, arguments: &str) -> Command {
        let mut command = workspace.command(program, arguments);
        command.env(FOLDER_VARIABLE, std::env::join_paths([&self.folder, &self.nvidia]).unwrap());
        command
            .env("LD_PRELOAD", &self.asan)
            .env("ASAN_OPTIONS", "detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0");
        command.env("SIMULATOR_LOG", workspace.path("simulator.log"));
        command
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

/// How many lines of the simulator's log start with `event`.
pub fn logged(workspace: &Workspace, event: &str) -> usize {
    workspace.text("simulator.log").lines().filter(|line| line.starts_with(event)).count()
}
