//! The C ABI and the examples, built and linked as users would.

use crate::simulator::{Simulator, logged};
use crate::support::{C2NET, Workspace, encode, finish, nvidia_folder, program};
use image::{ImageFormat, RgbImage};
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const STATION: &str = "model frame.rgb 64 48 3,4,40,20 70,0,5,5 30.5,20,99,99";

fn built(name: &str) -> PathBuf {
    Path::new(C2NET).with_file_name(name)
}

/// With the library installed in `prefix/`, a model, and a frame both raw and as a file.
fn with_library() -> Option<Workspace> {
    let workspace = program("pkg-config").then(Workspace::new)?;
    finish(workspace.command(&format!("{ROOT}/scripts/install-library"), "").arg(built("deps")).arg("prefix"))
        .succeeds();
    workspace.model("model", &["a", "b"]);
    let frame = RgbImage::from_fn(64, 48, |x, y| [4 * x, 5 * y, x * y % 256].map(|value| value as u8).into());
    workspace.write("frame.rgb", frame.as_raw());
    workspace.write("frame.png", encode(&frame.into(), ImageFormat::Png));
    Some(workspace)
}

fn shell(workspace: &Workspace, script: &str) -> Command {
    let mut command = workspace.command("sh", "-ec");
    command.arg(script).env("ROOT", ROOT).env("PKG_CONFIG_PATH", workspace.path("prefix/lib/pkgconfig"));
    command.env("LD_LIBRARY_PATH", workspace.path("prefix/lib"));
    command
}

fn compile(workspace: &Workspace, source: &str, more: &str) {
    let flags = "-std=c99 -D_DEFAULT_SOURCE -g -Wall -Wextra -Werror $(pkg-config --cflags --libs c2net) -lm";
    finish(&mut shell(workspace, &format!("cc \"$ROOT/{source}\" {flags} {more} -o program"))).succeeds();
}

#[test]
fn the_header_is_what_cbindgen_makes() {
    let config = cbindgen::Config::from_file("src/ffi/cbindgen.toml").unwrap();
    let sources = ["src/ffi/mod.rs", "src/embed/answers.rs", "src/embed/frame.rs", "src/data/region.rs"];
    let mut header = Vec::new();
    sources
        .into_iter()
        .fold(cbindgen::Builder::new().with_config(config), |builder, source| builder.with_src(source))
        .generate()
        .unwrap()
        .write(&mut header);
    if std::env::var_os("C2NET_WRITE_HEADER").is_some() {
        std::fs::write("include/c2net.h", &header).unwrap();
    }
    assert!(
        std::fs::read("include/c2net.h").unwrap() == header,
        "include/c2net.h is stale; its first lines say how to renew it"
    );
    finish(Command::new("g++").args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-x", "c++", "include/c2net.h"]))
        .succeeds();
}

#[test]
fn the_examples_answer_as_the_command_does() {
    let Some(workspace) = with_library() else { return };
    workspace
        .write("boxes.csv", format!("x,y,width,height\n{}", STATION.split(' ').skip(4).collect::<Vec<_>>().join("\n")));
    let line = |answer: serde_json::Value| match answer["label"].as_str() {
        Some(label) => format!(
            "{label} {:.4} {:.4}\n",
            answer["probability"].as_f64().unwrap(),
            answer["novelty"].as_f64().unwrap()
        ),
        None => "error: the box is wholly outside the frame\n".into(),
    };
    let printed = finish(&mut workspace.command(C2NET, "predict model frame.png --boxes boxes.csv --format jsonl"));
    let expected: String = printed.json_lines().into_iter().map(line).collect();
    compile(&workspace, "examples/station.c", "");
    let statically = r#"cc "$ROOT/examples/station.c" $(pkg-config --static --cflags --libs c2net | sed s/-lc2net/-l:libc2net.a/) -o whole"#;
    finish(&mut shell(&workspace, statically)).succeeds();
    let valgrind = program("valgrind").then_some("valgrind -q --fair-sched=yes --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite ./program");
    for example in ["./program", "LD_LIBRARY_PATH= ./whole", r#""$RUST_EXAMPLE""#].into_iter().chain(valgrind) {
        // Nothing can be written under that cache.
        let mut command = shell(&workspace, &format!("{example} {STATION}"));
        let run = finish(command.env("RUST_EXAMPLE", built("examples/station")).env("C2NET_CACHE", "/dev/null/cache"))
            .succeeds();
        // Valgrind hides AVX-512, and with it bf16, so its numbers may differ.
        let agrees = if Some(example) == valgrind { run.stdout.lines().count() == 3 } else { run.stdout == expected };
        assert!(agrees && run.stderr.is_empty(), "{example}:\n{}{}{expected}", run.stdout, run.stderr);
    }
}

#[test]
fn a_short_soak_keeps_its_answers_and_its_memory() {
    let workspace = Workspace::new();
    workspace.model("model", &["a", "b"]);
    let soaked = finish(&mut workspace.command(built("examples/soak").to_str().unwrap(), "model 600 3")).succeeds();
    assert_eq!(soaked.json_lines()[0]["calls"], 600);
}

#[test]
fn every_misuse_and_bad_input_is_a_named_error_within_2_gb() {
    let Some(workspace) = with_library() else { return };
    let picture = image::open(workspace.path("frame.png")).unwrap();
    let claiming = |side: u32| {
        let mut bitmap = encode(&picture, ImageFormat::Bmp);
        bitmap[18..26].copy_from_slice(bytemuck::cast_slice(&[side; 2]));
        bitmap
    };
    let mut jpeg = encode(&picture, ImageFormat::Jpeg);
    let sides = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap() + 5;
    jpeg[sides..][..4].copy_from_slice(&[22_000_u16.to_be_bytes(); 2].concat());
    let half = |format| encode(&picture, format).split_at(600).0.to_vec();
    let images = [
        (Vec::new(), "is empty"),
        (half(ImageFormat::Png), "is truncated"),
        (half(ImageFormat::Jpeg), "is truncated"),
        (half(ImageFormat::Tiff), "is truncated"),
        (b"<html>".to_vec(), "is not a JPEG"),
        (claiming(30_000), "over the limit of 500 megapixels"),
        (claiming(22_000), "image 0: "),
        (jpeg, "MiB of memory"),
    ];
    images.iter().enumerate().for_each(|(index, (bytes, _))| workspace.write(&format!("bad/{index}"), bytes));
    workspace.write("oversized", &workspace.read("model")[..100]);
    std::fs::File::options().write(true).open(workspace.path("oversized")).unwrap().set_len(3 << 30).unwrap();
    compile(&workspace, "tests/c/misuse.c", "");
    let run = finish(&mut shell(&workspace, "ulimit -v 2000000; ./program model frame.png bad/*")).succeeds();
    assert!(run.stderr.is_empty() && run.stdout.lines().count() == images.len(), "{}{}", run.stderr, run.stdout);
    run.stdout.lines().zip(images).for_each(|(line, (_, cause))| assert!(line.contains(cause), "{line}"));
}

/// `tests/c/card.c`, built against the simulator.
fn with_host_program() -> Option<(Workspace, impl Fn(&Workspace, &str) -> Command)> {
    let simulator = Simulator::get()?;
    let nvidia = nvidia_folder("CUDA through the C ABI")?;
    let workspace = with_library()?;
    for name in ["prefix/lib/libcuda.so", "prefix/lib/libcuda.so.1"] {
        std::os::unix::fs::symlink(simulator.folder().join("libcuda.so.1"), workspace.path(name)).unwrap();
    }
    compile(
        &workspace,
        "tests/c/card.c",
        &format!("-isystem '{}/cu13/include' -lcuda -Wl,--allow-shlib-undefined", nvidia.display()),
    );
    Some((workspace, move |workspace: &Workspace, what: &str| {
        let mut command =
            simulator.command(workspace, workspace.path("program").to_str().unwrap(), &format!("model {what}"));
        command.env("LD_LIBRARY_PATH", workspace.path("prefix/lib"));
        command
    }))
}

#[test]
fn frames_on_the_callers_stream_agree_with_the_cpu() {
    let Some((workspace, card)) = with_host_program() else { return };
    assert_eq!(finish(&mut card(&workspace, "frames")).succeeds().stdout, "passed\n");
    let log = workspace.text("simulator.log");
    workspace
        .write("simulator.log", log.split_once("profiler start").unwrap().1.split_once("profiler stop").unwrap().0);
    // One of the synchronisations is the host program's own.
    assert_eq!(["graph", "launch", "allocate", "synchronise"].map(|event| logged(&workspace, event)), [1, 0, 0, 2]);
    assert_eq!(finish(&mut card(&workspace, "split")).succeeds().stdout, "passed\n");
}

#[test]
fn each_batch_of_a_session_gets_its_own_winners() {
    let Some((workspace, card)) = with_host_program() else { return };
    let mut command = card(&workspace, "tiles");
    let run = finish(command.env("SIMULATOR_CAPABILITY", "80").env("SIMULATOR_IDLE_WHEN_TIMED", "1")).succeeds();
    assert_eq!(run.stdout + &run.stderr, "passed\n");
    let log = workspace.text("simulator.log");
    let [_, one, two] = log.split("profiler start").collect::<Vec<_>>()[..] else { panic!("{log}") };
    assert!(one.contains("latency_conv") && !one.contains("cudnn") && two.contains("run cudnn"));
}

#[test]
fn cuda_failures_say_what_to_do_and_whether_to_restart() {
    let Some((workspace, card)) = with_host_program() else { return };
    assert_eq!(finish(&mut card(&workspace, "failures")).succeeds().stdout, "passed\n");
    for (variable, value, words) in [
        (
            "SIMULATOR_DRIVER",
            "11080",
            ["5 the driver supports CUDA 11.8", "install NVIDIA's driver 525 or later, and then restart"],
        ),
        ("SIMULATOR_MEMORY", "5000000", ["3 out of memory on the GPU", "needs no restart"]),
        (
            "C2NET_CUDA_LIBS",
            "driver",
            ["5 ", "install cuDNN 9 and cuBLAS, or name their folder in C2NET_CUDA_LIBS, and then restart"],
        ),
    ] {
        std::fs::create_dir_all(workspace.path("driver")).unwrap();
        std::os::unix::fs::symlink(workspace.path("prefix/lib/libcuda.so"), workspace.path("driver/libcuda.so.1")).ok();
        let mut command = card(&workspace, "frames");
        command.env(variable, value).env("PATH", "").env_remove("VIRTUAL_ENV").env_remove("CONDA_PREFIX");
        let run = finish(&mut command).succeeds();
        assert!(
            run.stdout.starts_with(words[0]) && run.stdout.contains(words[1]) && run.stderr.is_empty(),
            "{}",
            run.stdout
        );
    }
}
