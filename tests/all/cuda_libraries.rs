//! Which of NVIDIA's libraries are loaded, and when. The library that is named is the one that runs.

use crate::simulator::{Simulator, logged};
use crate::support::{BENCH, C2NET, Workspace, finish, nvidia_folder};
use c2net::engine::device::cuda::FOLDER_VARIABLE;
use std::os::unix::fs::symlink;

/// Builds a library under each of `names` that ends the process if it is ever loaded.
fn decoys(workspace: &Workspace, names: &[&str]) {
    workspace.write(
        "decoys/decoy.c",
        "#include <stdlib.h>\n__attribute__((constructor)) static void end(void) { abort(); }",
    );
    for name in names {
        finish(&mut workspace.command("cc", &format!("-shared -fPIC decoys/decoy.c -o decoys/{name}"))).succeeds();
    }
}

#[test]
fn a_stub_driver_and_another_cudnn_on_the_systems_path_are_never_opened() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    decoys(&workspace, &["libcuda.so", "libcuda.so.1", "libcudnn.so", "libcudnn.so.9"]);
    let mut command = simulator.command(&workspace, BENCH, "check twice --groups ops");
    finish(command.env("LD_LIBRARY_PATH", workspace.path("decoys"))).succeeds();
    assert!(logged(&workspace, "run cudnn") > 0);
}

#[test]
fn the_real_cudnn_gets_its_own_parts() {
    let Some(nvidia) = nvidia_folder("loading cuDNN") else { return };
    let workspace = Workspace::new();
    decoys(&workspace, &["libcudnn.so", "libcudnn.so.9", "libcudnn_graph.so.9", "libcudnn_heuristic.so.9"]);
    let mut command = workspace.c2net_command("doctor");
    let doctor = finish(command.env("LD_LIBRARY_PATH", workspace.path("decoys"))).succeeds();
    let named = format!("9.19.0 for CUDA 13, {}", nvidia.join("cudnn/lib/libcudnn.so.9").display());
    assert!(doctor.stdout.contains(&named), "{}", doctor.stdout);
}

#[test]
fn cudnn_is_found_in_conda_and_after_pip_install_user() {
    let Some(simulator) = Simulator::get() else { return };
    for folder in ["conda/lib", "home/.local/lib/python3.11/site-packages/nvidia/cudnn/lib"] {
        let workspace = Workspace::new();
        std::fs::create_dir_all(workspace.path(folder)).unwrap();
        for name in ["libcudnn.so.9", "libcublasLt.so.13"] {
            symlink(simulator.folder().join(name), workspace.path(folder).join(name)).unwrap();
        }
        let mut command = simulator.command_without_libraries(&workspace, BENCH, "check twice --groups ops");
        finish(command.env("CONDA_PREFIX", workspace.path("conda"))).succeeds();
        assert!(logged(&workspace, "run cudnn") > 0, "{folder}");
    }
}

/// NVRTC keeps a cache only where there is a driver, and a compilation from it has no report.
#[test]
fn a_kernel_that_is_compiled_twice_has_its_registers_both_times() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let nvidia = nvidia_folder("compiling at run time").unwrap();
    // This NVRTC behaves so, and leaves the rest to the real one.
    workspace.write("nvrtc/cached.c", include_str!("../simulator/caching_nvrtc.c"));
    let real = nvidia.join("cu13/lib/libnvrtc.so.13");
    let mut command = workspace.command("cc", "-shared -fPIC nvrtc/cached.c -o nvrtc/libnvrtc.so.13");
    finish(command.arg(format!("-DREAL={real:?}"))).succeeds();
    workspace.write("mine/pool.cu", format!("{}\n", include_str!("../../kernels/pool.cu")));
    let arguments = "kernels maxpool --kernels mine --device cuda --batch 1 --size 32 --repeats 1 --flush 1 --ceilings 1,1,1 --format json";
    let folders = std::env::join_paths([&workspace.path("nvrtc"), simulator.folder(), &nvidia]).unwrap();
    let run = finish(
        simulator.command(&workspace, BENCH, arguments).args(["--precision", "f32"]).env(FOLDER_VARIABLE, folders),
    );
    let results: serde_json::Value = serde_json::from_str(&run.succeeds().stdout).unwrap();
    assert!(results["kernels"][0]["kernels"][0]["registers"].as_u64() > Some(0));
}

#[test]
fn only_training_and_f32_need_cudnn_and_they_say_so() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 2), ("b", 2)]);
    workspace.model("model", &["a", "b"]);
    let run =
        |program, arguments: &str| finish(&mut simulator.command_without_libraries(&workspace, program, arguments));
    assert!(
        run(C2NET, "predict model data/a/0.png").succeeds().stderr.starts_with("device: cuda:0 (simulated card)\n")
    );
    let words = ["needs cuDNN, as training and f32 do", "libcudnn.so.9 was not found", "install cuDNN 9"];
    run(C2NET, "predict model data/a/0.png --precision f32 --device cuda").fails(1, &words);
    run(C2NET, "train data --out run --init model --device cuda").fails(1, &words);
    assert!(!workspace.path("run").exists());
    let on_the_cpu = run(C2NET, "predict model data/a/0.png --precision f32").succeeds().stderr;
    assert!(on_the_cpu.starts_with("device: cpu") && on_the_cpu.contains(words[0]), "{on_the_cpu}");
    let checked = run(BENCH, "check twice --groups ops").succeeds().stdout;
    assert!(checked.contains("3 were skipped") && checked.contains(words[1]), "{checked}");

    // That is how `compute-sanitizer` is kept away from cuDNN's kernels.
    let checked = finish(&mut simulator.command(&workspace, BENCH, "check conv --groups ops --convolutions own"));
    assert!(checked.succeeds().stdout.contains("rules it out") && logged(&workspace, "cudnn") == 0);
}
