//! Builds the stand-ins of `tests/simulator/`, with the shipped kernels compiled for the host under sanitizers.

use crate::support::{Workspace, finish, nvidia_folder, skipped};
use c2net::engine::device::cuda::FOLDER_VARIABLE;
use c2net::engine::device::cuda::images::{IMAGES, SOURCES};
use c2net::engine::device::cuda::signatures::signatures;
use c2net::engine::device::cuda::units::Unit;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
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

const WARNINGS: &str = "-Wall -Wextra -Werror -Wno-unknown-pragmas -Wno-psabi";

/// A unit as NVRTC gets it, and then a line that enlists each of its kernels.
fn host_unit(unit: Unit<'_>) -> String {
    let name = unit.name();
    let image = IMAGES.iter().find(|image| image.name == name).unwrap();
    let mut text = format!("#include \"builtins.h\"\n{}", unit.text(unit.source(SOURCES).unwrap()));
    text += &format!("static const bool {}[] = {{\n", name.replace("::", "_") + "_enlisted");
    for kernel in signatures(image.outline) {
        text += &format!("simulator::enlist({:?}, {:?}, {}),\n", kernel.symbol, kernel.name, kernel.name);
    }
    text + "};\n"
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
    // The tiles of one file and type are compiled together, which is quicker.
    let mut host_units = BTreeMap::<String, String>::new();
    for unit in Unit::all(SOURCES) {
        let element = unit.tile.map_or("all", |tile| tile.element.name());
        *host_units.entry(format!("{}.{element}.cpp", unit.family)).or_default() += &host_unit(unit);
    }
    files.extend(host_units);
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
                "fibres.cpp" | "copies.cpp" | "tensor_cores.cpp" => "-O3".into(),
                _ => format!("-O1 -g1 {SANITIZERS}"),
            };
            let mut command = compiler(&folder, &format!("{flags} {WARNINGS} -I. -c {name} -o {name}.o"));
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
        for link in [
            format!("{SANITIZERS} {objects} -Wl,-soname,libcuda.so.1 -o libcuda.so.1"),
            "cudnn.cpp.o libcuda.so.1 -Wl,-soname,libcudnn.so.9 -o libcudnn.so.9".into(),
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

    /// The same on a machine that has only the driver.
    pub fn command_without_libraries(&self, workspace: &Workspace, program: &str, arguments: &str) -> Command {
        fs::create_dir_all(workspace.path("driver")).unwrap();
        std::os::unix::fs::symlink(self.folder.join("libcuda.so.1"), workspace.path("driver/libcuda.so.1")).ok();
        let mut command = self.command(workspace, program, arguments);
        command.env(FOLDER_VARIABLE, workspace.path("driver")).env("PATH", "").env("HOME", workspace.path("home"));
        for variable in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONUSERBASE", "LD_LIBRARY_PATH"] {
            command.env_remove(variable);
        }
        command
    }

    /// A library for `SIMULATOR_PLANTED`, in which a unit's source has had some text replaced.
    pub fn plant(&self, workspace: &Workspace, unit: Unit<'_>, edits: &[(&str, &str)]) -> PathBuf {
        let mut source = unit.source(SOURCES).unwrap().to_owned();
        for (from, to) in edits {
            assert!(source.contains(from), "{from:?} is not in {}.cu", unit.family);
            source = source.replacen(from, to, 1);
        }
        workspace.write(&format!("planted/{}.cu", unit.family), source);
        workspace.write("planted/unit.cpp", host_unit(unit));
        // It keeps to its own kernel, though the driver's has the same name.
        let flags = format!("-O1 {SANITIZERS} -w -Wno-psabi -shared -Wl,-Bsymbolic unit.cpp -o planted.so");
        let mut command = compiler(&workspace.path("planted"), &flags);
        finish(command.arg("-I").arg(&self.folder).arg(self.folder.join("libcuda.so.1"))).succeeds();
        workspace.path("planted/planted.so")
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

/// How many lines of the simulator's log start with `event`.
pub fn logged(workspace: &Workspace, event: &str) -> usize {
    workspace.text("simulator.log").lines().filter(|line| line.starts_with(event)).count()
}

/// The simulator's log between the calls that switch a profiler on and off.
pub fn timed_region(workspace: &Workspace) -> Vec<String> {
    let log = workspace.text("simulator.log");
    let lines = log.lines().skip_while(|line| *line != "profiler start").skip(1);
    lines.take_while(|line| *line != "profiler stop").map(String::from).collect()
}

impl Workspace {
    /// Empties the simulator's log, and drops what the cache says of kernels that have passed or failed.
    pub fn forget_the_card(&self) {
        self.write("simulator.log", "");
        fs::remove_dir_all(self.path("cache/devices")).ok();
    }
}
