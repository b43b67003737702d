//! What several test files need.

use c2net::engine::Device;
use c2net::engine::device::cuda::{FOLDER_VARIABLE, Limits};
use c2net::engine::random::Stream;
use c2net::models::{Architecture, Backbone, Classifier};
use image::{DynamicImage, ImageFormat, RgbImage};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

pub const C2NET: &str = env!("CARGO_BIN_EXE_c2net");
pub const BENCH: &str = env!("CARGO_BIN_EXE_c2net-bench");

/// Goes past the test runner's capture, so that a skip is never silent.
pub fn skipped(why: &str) {
    std::io::stderr().write_all(format!("SKIPPED: {why}\n").as_bytes()).unwrap();
}

/// The folder of NVIDIA's wheels, which `scripts/test` installs. Without it a test is skipped, but never in CI.
pub fn nvidia_folder(test: &str) -> Option<PathBuf> {
    let folders = std::env::var_os(FOLDER_VARIABLE).unwrap_or_default();
    let found = std::env::split_paths(&folders).find(|folder| folder.join("cudnn/include").is_dir());
    assert!(found.is_some() || std::env::var_os("CI").is_none(), "{FOLDER_VARIABLE} does not name NVIDIA's wheels");
    if found.is_none() {
        skipped(&format!("{test}: {FOLDER_VARIABLE} does not name NVIDIA's wheels; run scripts/test"));
    }
    found
}

/// Whether it is installed. Without it a test is skipped.
pub fn program(name: &str) -> bool {
    let found = Command::new(name).arg("--version").output().is_ok();
    if !found {
        skipped(&format!("what needs {name}, which is not installed"));
    }
    found
}

/// A script of `tests/oracles`, with the Python packages that `scripts/test` installs for them.
pub fn oracle(workspace: &Workspace, script: &str, arguments: &str) -> Option<Command> {
    let Some(packages) = std::env::var_os("C2NET_ORACLES") else {
        assert!(std::env::var_os("CI").is_none(), "C2NET_ORACLES is not set");
        skipped(&format!("what needs {script}: C2NET_ORACLES does not name its packages; run scripts/test"));
        return None;
    };
    let mut command = workspace.command("python3", "");
    command
        .arg(format!("{}/tests/oracles/{script}", env!("CARGO_MANIFEST_DIR")))
        .args(arguments.split_whitespace())
        .env("PYTHONPATH", packages);
    Some(command)
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}\n{}", self.stderr, self.stdout);
        self
    }

    /// Ends with `status`, and standard error holds each of `phrases`.
    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stderr, self.stdout);
        phrases.iter().for_each(|phrase| assert!(self.stderr.contains(phrase), "{phrase:?} is not in {}", self.stderr));
        self
    }

    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Finished { status: output.status.code(), stdout, stderr }
}

/// A scratch folder in which commands run, with a cache of its own.
pub struct Workspace(tempfile::TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env("C2NET_CACHE", self.path("cache"));
        command
    }

    /// On the CPU, whatever else the machine has.
    pub fn c2net_command(&self, arguments: &str) -> Command {
        self.command(C2NET, &format!("{arguments} --device cpu"))
    }

    pub fn c2net(&self, arguments: &str) -> Finished {
        finish(&mut self.c2net_command(arguments))
    }

    /// Writes so many pictures into each class folder. A class is a colour of hull, at any place, on a noisy sea.
    pub fn ships(&self, folder: &str, classes: &[(&str, usize)]) {
        for (class, count) in classes {
            let hull = [0, 1, 2].map(|channel| 255 * (Stream::new(1).named(class).bits(channel) & 1) as u8);
            for index in 0..*count {
                let stream = Stream::new(index as u64).named(folder).named(class);
                let left = stream.bits(0) as u32 % 20;
                let top = stream.bits(1) as u32 % 16;
                let picture = RgbImage::from_fn(48, 32, |x, y| {
                    let on_hull = (left..left + 28).contains(&x) && (top..top + 16).contains(&y);
                    if on_hull {
                        hull.into()
                    } else {
                        [(60 + stream.bits((y * 48 + x) as usize) % 120) as u8; 3].into()
                    }
                });
                self.write(&format!("{folder}/{class}/{index}.png"), encode(&picture.into(), ImageFormat::Png));
            }
        }
    }

    /// Saves an untrained ResNet-18 at 32 pixels whose answers depend on the picture.
    pub fn model(&self, name: &str, classes: &[&str]) -> Classifier {
        let classes = classes.iter().map(ToString::to_string).collect();
        let architecture = Architecture::numbered(0, Backbone::Resnet18, 32).with(|model| model.classes = classes);
        let model = Classifier::patterned(architecture, &Device::cpu(1).unwrap(), 0).unwrap();
        model.save(&self.path(name)).unwrap();
        model
    }
}

pub fn encode(picture: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    if format == ImageFormat::Tiff {
        use tiff::encoder::{TiffEncoder, colortype};
        let mut encoder = TiffEncoder::new(&mut bytes).unwrap();
        let width = picture.width();
        let height = picture.height();
        match picture.as_luma8() {
            Some(grey) => encoder.write_image::<colortype::Gray8>(width, height, grey).unwrap(),
            None => encoder.write_image::<colortype::RGB8>(width, height, &picture.to_rgb8()).unwrap(),
        }
    } else {
        picture.write_to(&mut bytes, format).unwrap();
    }
    bytes.into_inner()
}

/// Property tests draw the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

pub const H100: Limits = Limits { capability: 90, multiprocessors: 132, shared_bytes: 232_448 };

/// The image in a file, letterboxed.
pub fn chip_of(path: &std::path::Path, size: usize, reading: &c2net::Reading) -> c2net::Result<Vec<u8>> {
    let mut chip = vec![0; 3 * size * size];
    c2net::data::read_chip(path, size, reading, &mut chip).map(|()| chip)
}
