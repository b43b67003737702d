//! Embeds `kernels/`, compiled through NVRTC for every target. It downloads nothing: without NVRTC only the sources
//! are embedded, and the same code compiles them when a GPU is first used.

#[allow(dead_code)]
#[path = "src/engine/device/cuda/nvrtc.rs"]
mod nvrtc;
#[path = "src/engine/device/cuda/search.rs"]
mod search;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const TARGETS: [u32; 5] = [80, 87, 89, 90, 120];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed={}", search::FOLDER_VARIABLE);
    record_commit();
    // The number is the C ABI's version.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libc2net.so.1");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = Vec::new();
    for entry in fs::read_dir("kernels")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".cu") || name.ends_with(".cuh") {
            files.push((fs::read_to_string(Path::new("kernels").join(&name))?, name));
        }
    }
    files.sort_by(|a, b| a.1.cmp(&b.1));
    let sources: Vec<(&str, &str)> = files.iter().map(|(text, name)| (&name[..], &text[..])).collect();

    let (compiler, mut images) = (nvrtc::Nvrtc::load(u32::MAX).ok(), String::new());
    let toolkit = compiler.as_ref().map_or(0, nvrtc::Nvrtc::version);
    // This script also reruns for `record_commit`, and compiling takes half a minute.
    let stamp = format!(
        "{toolkit} {sources:?} {}{}",
        include_str!("build.rs"),
        include_str!("src/engine/device/cuda/nvrtc.rs")
    );
    if fs::read_to_string(out.join("stamp")).is_ok_and(|last| last == stamp) {
        return Ok(());
    }
    fs::write(out.join("stamp"), "")?;
    if let Some(compiler) = &compiler {
        // CUDA 12 knows sm_120 from 12.8 on.
        let targets = TARGETS.into_iter().filter(|&target| target < 120 || compiler.version() >= 12080);
        for family in sources.iter().filter_map(|(name, _)| name.strip_suffix(".cu")) {
            let compile = |target| compiler.compile(&sources, family, target).map(|compiled| (target, compiled));
            let results: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> = targets.clone().map(|target| scope.spawn(move || compile(target))).collect();
                threads.into_iter().map(|thread| thread.join().expect("NVRTC does not panic")).collect()
            });
            let (mut cubins, ptx_path) = (String::new(), out.join(format!("{family}.ptx.deflate")));
            for result in results {
                let (target, compiled) = result.unwrap_or_else(|log| panic!("{log}"));
                let path = out.join(format!("{family}.sm_{target}.cubin.deflate"));
                fs::write(&path, deflate(&compiled.cubin))?;
                if target == TARGETS[0] {
                    fs::write(&ptx_path, deflate(compiled.ptx.as_bytes()))?;
                }
                write!(
                    cubins,
                    "Cubin {{ target: {target}, deflated: include_bytes!({path:?}), log: {:?} }},",
                    compiled.log
                )?;
            }
            writeln!(
                images,
                "Image {{ family: {family:?}, deflated_ptx: include_bytes!({ptx_path:?}), cubins: &[{cubins}] }},"
            )?;
        }
    }
    let code = format!(
        "/// The files of `kernels/`, by name.\npub const SOURCES: &[(&str, &str)] = &{sources:?};\n\
         /// The NVRTC that compiled [`IMAGES`], as 1000 × major + 10 × minor; 0 if there was none.\n\
         pub const TOOLKIT: u32 = {toolkit};\npub static IMAGES: &[Image] = &[{images}];\n"
    );
    fs::write(out.join("kernels.rs"), code)?;
    Ok(fs::write(out.join("stamp"), stamp)?)
}

/// Line information makes the kernels large, and they shrink to a fraction.
fn deflate(bytes: &[u8]) -> Vec<u8> {
    miniz_oxide::deflate::compress_to_vec(bytes, 6)
}

/// For the results of `c2net-bench`.
fn record_commit() {
    let git = |arguments: &[&str]| {
        let output =
            std::process::Command::new("git").args(arguments).output().ok().filter(|output| output.status.success());
        output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // The reflog grows whenever HEAD moves. A path that is missing would make every build start over.
    let reflog = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists());
    reflog.iter().map(String::as_str).chain(["src"]).for_each(|path| println!("cargo::rerun-if-changed={path}"));
    let commit = git(&["rev-parse", "--short=12", "HEAD"]).unwrap_or_else(|| "unknown".into());
    let changes = git(&["status", "--porcelain", "src", "kernels"]).unwrap_or_default();
    println!("cargo::rustc-env=C2NET_COMMIT={commit}{}", if changes.is_empty() { "" } else { "+changes" });
}
