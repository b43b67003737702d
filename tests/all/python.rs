//! The Python package, put together from the built module and `python/c2net`. Its tests are in `tests/python`.

use crate::simulator::Simulator;
use crate::support::{C2NET, Workspace, finish, skipped};
use c2net::engine::Device;
use c2net::models::{Architecture, Backbone, Classifier};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs the tests of one file, in a folder with two models.
fn pytest(file: &str, python: impl FnOnce(&Workspace) -> Command) {
    let module = Path::new(C2NET).with_file_name("deps/libc2net_python.so");
    let Some(packages) = std::env::var_os("C2NET_ORACLES").filter(|_| module.exists()) else {
        assert!(std::env::var_os("CI").is_none(), "the Python module is not built, or C2NET_ORACLES is not set");
        return skipped("the Python package: its module is not built, or C2NET_ORACLES is not set; run scripts/test");
    };
    let workspace = Workspace::new();
    for entry in std::fs::read_dir(format!("{ROOT}/python/c2net")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.ends_with(".py") {
            workspace.write(&format!("package/c2net/{name}"), std::fs::read(entry.path()).unwrap());
        }
    }
    symlink(module, workspace.path("package/c2net/_native.abi3.so")).unwrap();
    workspace.model("model", &["a", "b", "c"]);
    let with_margin = Architecture::numbered(3, Backbone::Resnet18, 32).with(|model| model.margin = 0.25);
    Classifier::patterned(with_margin, &Device::cpu(1).unwrap(), 0)
        .unwrap()
        .save(&workspace.path("with-margin"))
        .unwrap();
    let path = [workspace.path("package"), Path::new(ROOT).join("examples"), packages.into()];
    let mut command = python(&workspace);
    command.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", &format!("{ROOT}/tests/python/{file}")]);
    finish(command.env("PYTHONPATH", std::env::join_paths(path).unwrap()).env("EXAMPLES", format!("{ROOT}/examples")))
        .succeeds();
}

#[test]
fn the_package_answers_as_the_command_does() {
    pytest("test_package.py", |workspace| workspace.command("python3", ""));
}

#[test]
fn an_archive_on_dask_outlives_a_killed_worker() {
    pytest("test_archive.py", |workspace| workspace.command("python3", ""));
}

#[test]
fn frames_on_a_card_come_through_both_protocols() {
    let Some(simulator) = Simulator::get() else { return };
    // A launcher script in Python's place would run under the sanitizer too.
    let python = finish(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).stdout;
    pytest("test_on_card.py", |workspace| {
        let mut command = simulator.command(workspace, python.trim(), "");
        command.env("DRIVER", simulator.folder().join("libcuda.so.1"));
        command
    });
}
