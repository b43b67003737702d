//! Embeds `kernels/`, compiled through NVRTC for every target. It downloads nothing: without NVRTC only the sources
//! are embedded, and the same code compiles them when a GPU is first used.

#![allow(dead_code, unused_imports, reason = "it shares modules with the library, and needs only part of each")]

#[path = "src/engine/device/cuda/nvrtc.rs"]
mod nvrtc;
#[path = "src/engine/device/cuda/search.rs"]
mod search;
#[path = "src/engine/device/cuda/signatures.rs"]
mod signatures;
#[path = "src/engine/device/cuda/tiles/mod.rs"]
mod tiles;
#[path = "src/engine/device/cuda/units.rs"]
mod units;

use nvrtc::Nvrtc;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, io};
use units::Unit;

type Sources<'a> = [(&'a str, &'a str)];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed={}", search::FOLDER_VARIABLE);
    record_commit();
    // The number is the C ABI's version. As an argument for shared libraries alone, Cargo would give it to the Python module too.
    println!("cargo::rustc-link-arg=-Wl,-soname,libc2net.so.1");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = Vec::new();
    for path in files_under(Path::new("kernels"))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name.ends_with(".cu") || name.ends_with(".cuh") {
            files.push((name, fs::read_to_string(&path)?));
        }
    }
    let sources: Vec<(&str, &str)> = files.iter().map(|(name, text)| (&name[..], &text[..])).collect();

    let compiler = Nvrtc::load(u32::MAX).ok();
    let toolkit = compiler.as_ref().map_or(0, Nvrtc::version);
    let rust = files_under(Path::new("src"))?.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?;
    println!("cargo::rustc-env=C2NET_BUILD={:016x}", hash((toolkit, &sources, rust)));

    let images = compiler.map_or(String::new(), |compiler| images(&compiler, &sources, &out));
    let code = format!(
        "/// The files of `kernels/`, by name.\npub const SOURCES: &[(&str, &str)] = &{sources:?};\n\
         /// The NVRTC that compiled [`IMAGES`], as 1000 × major + 10 × minor; 0 if there was none.\n\
         pub const TOOLKIT: u32 = {toolkit};\npub static IMAGES: &[Image] = &[{images}];\n"
    );
    Ok(fs::write(out.join("kernels.rs"), code)?)
}

/// In a fixed order.
fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { files.extend(files_under(&path)?) } else { files.push(path) }
    }
    files.retain(|path| path.is_file());
    files.sort();
    Ok(files)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The Rust text of every unit's `Image`, compiled on all of Cargo's jobs.
fn images(compiler: &Nvrtc, sources: &Sources<'_>, out: &Path) -> String {
    let units = Unit::all(sources);
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let mine = indices.map_while(|index| Some((index, *units.get(index)?)));
        let compile = |unit| image(compiler, sources, unit, out).unwrap_or_else(|log| panic!("{log}"));
        mine.map(|(index, unit)| (index, compile(unit))).collect::<Vec<_>>()
    };
    let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1);
    let mut images: Vec<(usize, String)> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("every kernel compiles")).collect()
    });
    images.sort();
    images.into_iter().map(|(_, image)| image).collect()
}

/// The texts of the headers that these include, directly or through one another.
fn headers_of<'a>(texts: &[&str], sources: &Sources<'a>) -> Vec<&'a str> {
    let mut headers: Vec<&str> = Vec::new();
    loop {
        let is_included =
            |name: &str| texts.iter().chain(&headers).any(|text| text.contains(&format!("#include \"{name}\"")));
        match sources.iter().find(|(name, text)| is_included(name) && !headers.contains(text)) {
            Some(&(_, text)) => headers.push(text),
            None => return headers,
        }
    }
}

fn image(
    compiler: &Nvrtc,
    sources: &Sources<'_>,
    unit: Unit<'_>,
    out: &Path,
) -> Result<String, Box<dyn std::error::Error>> {
    let name = unit.name();
    let source = unit.source(sources)?;
    let path = |ending: &str| out.join(format!("{}.{ending}", name.replace("::", "-")));

    // This script reruns on every commit, and most units have not changed.
    let headers = headers_of(&[&unit.text(source), source], sources);
    let scripts = [
        include_str!("build.rs"),
        include_str!("src/engine/device/cuda/nvrtc.rs"),
        include_str!("src/engine/device/cuda/signatures.rs"),
    ];
    let stamp = format!("// {:x}\n", hash((compiler.version(), unit.text(source), source, headers, scripts)));
    if let Some(earlier) = fs::read_to_string(path("rs")).ok().filter(|text| text.ends_with(&stamp)) {
        return Ok(earlier);
    }
    fs::write(path("rs"), "")?;

    let mut outline = None;
    let mut cubins = String::new();
    // CUDA 12 knows sm_120 from 12.8 on.
    for target in units::targets(source).into_iter().filter(|&target| target != "120" || compiler.version() >= 12080) {
        let compiled = compiler.compile(sources, unit, target)?;
        if outline.is_none() {
            outline = Some(signatures::outline(&compiled.ptx));
            fs::write(path("ptx.deflate"), deflate(compiled.ptx.as_bytes()))?;
        }
        let cubin = path(&format!("sm_{target}.cubin.deflate"));
        fs::write(&cubin, deflate(&compiled.cubin))?;
        cubins +=
            &format!("Cubin {{ target: {target:?}, deflated: include_bytes!({cubin:?}), log: {:?} }},", compiled.log);
    }
    let text = format!(
        "Image {{ name: {name:?}, outline: {:?}, deflated_ptx: include_bytes!({:?}), cubins: &[{cubins}] }}, {stamp}",
        outline.unwrap_or_default(),
        path("ptx.deflate")
    );
    fs::write(path("rs"), &text)?;
    Ok(text)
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
