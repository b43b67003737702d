//! Every kernel compiles for every target, cleanly and without spills.

use crate::support::{Workspace, finish, nvidia_folder};
use c2net::engine::device::cuda::images::{Cubin, IMAGES, Image, SOURCES};
use c2net::engine::device::cuda::nvrtc::Nvrtc;
use c2net::engine::device::cuda::signatures::{Parameter, resources, signatures};
use c2net::engine::device::cuda::tiles::{Element, Form, Tile};
use c2net::engine::device::cuda::units::{Unit, targets};

fn image_of(unit: Unit<'_>) -> &'static Image {
    IMAGES.iter().find(|image| image.name == unit.name()).unwrap()
}

/// Those that are not tiles.
fn plain_images() -> impl Iterator<Item = &'static Image> {
    Unit::all(SOURCES).into_iter().filter(|unit| unit.tile.is_none()).map(image_of)
}

#[test]
fn every_kernel_is_embedded_for_every_target_without_spills() {
    if nvidia_folder("compiling the kernels").is_none() {
        return;
    }
    let units = Unit::all(SOURCES);
    assert_eq!(IMAGES.len(), units.len());
    for unit in units {
        let image = image_of(unit);
        let kernels = signatures(image.outline);
        assert_eq!(
            image.cubins.iter().map(|cubin| cubin.target).collect::<Vec<_>>(),
            targets(unit.source(SOURCES).unwrap())
        );
        for cubin in image.cubins {
            let clean = cubin.log.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads").count();
            // The second is how the assembler says that it has serialised wgmma or ignored setmaxnreg.
            let complains = cubin.log.contains("warning") || cubin.log.contains("Performance Loss");
            assert!(clean == kernels.len() && !complains, "{} for sm_{}:\n{}", image.name, cubin.target, cubin.log);
            assert!(kernels.iter().all(|kernel| resources(cubin.log, &kernel.symbol).unwrap().registers > 0));
        }
    }
}

#[test]
fn signatures_come_from_the_compiled_module_and_errors_name_the_line() {
    if nvidia_folder("compiling at run time").is_none() {
        return;
    }
    let toy = Unit { family: "toy", tile: None };
    let compile = |body: &str| Nvrtc::load(13).unwrap().compile(&[SOURCES, &[("toy.cu", body)]].concat(), toy, "90");
    let source = "struct Pair { float* y; int n; };\nKERNEL(32) one(float* y, int n, float x, double z, Pair p) { y[n] = p.y[p.n] = x + z; }";
    let kernels = signatures(&compile(source).unwrap().ptx);
    assert_eq!(kernels[0].name, "c2net::toy::f32x1::one");
    let expected = [Parameter::Pointer, Parameter::Int, Parameter::Float, Parameter::Other, Parameter::Bytes(16)];
    assert_eq!(kernels[0].parameters, expected);
    assert!(compile("\nnot C++").err().unwrap().contains("toy.cu(2)"));
}

#[test]
fn memory_bound_kernels_move_16_bytes_at_a_time() {
    let Some(nvidia) = nvidia_folder("disassembling the kernels") else { return };
    let workspace = Workspace::new();
    // What a kernel reads or writes only a little of, or gathers, may be narrow.
    let only_loads = ["squares", "sums", "sum_filter_gradient"];
    let only_stores = ["fill", "augment"];
    let not_memory_bound = ["finish_statistics", "finish_gradient", "finish_norm", "refine"];
    let mut checked = 0;
    for (image, cubin) in plain_images().flat_map(|image| image.cubins.iter().map(move |cubin| (image, cubin))) {
        let wide = |name: &str| !name.contains("x1::") || image.name == "optimizer";
        let kernels: Vec<_> = signatures(image.outline).into_iter().filter(|kernel| wide(&kernel.name)).collect();
        if kernels.is_empty() || !["87", "90"].contains(&cubin.target) {
            continue;
        }
        let listing = disassemble(&nvidia, &workspace, cubin);
        for kernel in kernels {
            let name = kernel.name.rsplit("::").next().unwrap();
            if not_memory_bound.contains(&name) || not_memory_bound.contains(&image.name) {
                continue;
            }
            let code = code_of(&listing, &kernel.symbol);
            // Pointers that come from a table give generic accesses, LD and ST, in place of LDG and STG.
            let has = |instruction: &str| {
                code.split_whitespace()
                    .any(|word| word.replace("G.", ".").starts_with(instruction) && word.contains(".128"))
            };
            assert!(
                has("LD.") || only_stores.contains(&name),
                "{} has no 128-bit load on sm_{}",
                kernel.name,
                cubin.target
            );
            assert!(
                has("ST.") || only_loads.contains(&name),
                "{} has no 128-bit store on sm_{}",
                kernel.name,
                cubin.target
            );
            // In 16 bits the activations are the only 2-byte things, so none may go singly.
            let narrow = code
                .split_whitespace()
                .any(|word| (word.starts_with("LDG") || word.starts_with("STG")) && word.contains("U16"));
            assert!(!narrow || name == "pack_filter", "{} moves single elements on sm_{}", kernel.name, cubin.target);
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}

/// The compiler may move a load of read-only data anywhere, and one ahead of the wait would read a stale tensor.
/// Nor does the wait order a non-coherent load that follows it.
#[test]
fn kernels_that_start_early_touch_no_tensor_before_their_wait() {
    let Some(nvidia) = nvidia_folder("disassembling the kernels") else { return };
    let workspace = Workspace::new();
    let mut checked = 0;
    for image in plain_images() {
        for cubin in image.cubins.iter().filter(|cubin| cubin.capability() >= 90) {
            let listing = disassemble(&nvidia, &workspace, cubin);
            for kernel in signatures(image.outline).into_iter().filter(|kernel| kernel.waits) {
                let (before, after) = code_of(&listing, &kernel.symbol).split_once("ACQBULK").unwrap();
                assert!(!after.contains(".CONSTANT"), "{} on sm_{}", kernel.name, cubin.target);
                let touches = |word: &str| ["LDG", "STG", "LD.", "ST."].iter().any(|access| word.starts_with(access));
                assert!(!before.split_whitespace().any(touches), "{} on sm_{}", kernel.name, cubin.target);
                checked += 1;
            }
        }
    }
    assert!(checked > 300, "{checked}");
}

#[test]
fn tiles_use_the_tensor_cores_and_ask_for_their_weights_before_the_wait() {
    let Some(nvidia) = nvidia_folder("disassembling the kernels") else { return };
    let workspace = Workspace::new();
    for tile in Tile::shipped() {
        let image = image_of(Unit::of_tile(tile));
        let is_int8 = tile.element == Element::U8;
        // The instruction that multiplies, what fetches weights, and how many times at least. The head is all in f32.
        let (product, fetch, fetches) = match tile.form {
            Form::Stem(_) => ("HMMA", "LDG.E.NA.LTC128B.128", 28),
            Form::Latency(t) => {
                (if is_int8 { "IMMA" } else { "HMMA" }, "LDG.E.NA.LTC128B.128", t.taps * t.chunks * t.nt)
            }
            Form::Hopper(_) => (if is_int8 { "IGMMA" } else { "HGMMA" }, "UTMAPF", 1),
            // A map of one pixel leaves two of the three taps unread.
            Form::Head { side } => ("FFMA", "LDG.E.NA.LTC128B.128", if side == 1 { 4 } else { 12 }),
        };
        let ptx = image.ptx();
        let constant_loads = ptx.matches("c2net reads weights").count();
        assert_eq!(ptx.matches("ld.global.nc").count(), constant_loads, "{tile}");
        // Jetson's stands for the cards that never start a kernel early.
        for cubin in image.cubins.iter().filter(|cubin| cubin.target != "80") {
            let code = disassemble(&nvidia, &workspace, cubin);
            assert!(code.contains(product), "{tile} on sm_{}", cubin.target);
            if cubin.capability() >= 90 {
                let (before, after) = code.split_once("ACQBULK").unwrap();
                assert!(
                    before.matches(fetch).count() >= fetches && !after.contains(fetch),
                    "{tile} on sm_{}",
                    cubin.target
                );
                assert!(!before.contains("STG") && !before.contains("UTMALDG"), "{tile} on sm_{}", cubin.target);
                assert!(code.matches(".CONSTANT").count() <= constant_loads, "{tile} on sm_{}", cubin.target);
            }
        }
    }
}

fn disassemble(nvidia: &std::path::Path, workspace: &Workspace, cubin: &Cubin) -> String {
    workspace.write("kernels.cubin", cubin.code());
    let program = nvidia.join("cu13/bin/nvdisasm");
    finish(&mut workspace.command(program.to_str().unwrap(), "--print-code kernels.cubin")).succeeds().stdout
}

fn code_of<'a>(listing: &'a str, symbol: &str) -> &'a str {
    listing.split_once(&format!("\n.text.{symbol}:")).unwrap().1.split("//-----").next().unwrap()
}
