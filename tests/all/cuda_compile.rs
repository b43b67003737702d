//! Every kernel compiles for every target, cleanly and without spills.

use crate::support::{Workspace, finish, nvidia_folder};
use c2net::engine::device::cuda::images::{Cubin, IMAGES, Parameter, SOURCES, resources, signatures};
use c2net::engine::device::cuda::nvrtc::Nvrtc;

#[test]
fn every_kernel_is_embedded_for_every_target_without_spills() {
    if nvidia_folder("compiling the kernels").is_none() {
        return;
    }
    assert_eq!(IMAGES.len(), SOURCES.iter().filter(|source| source.0.ends_with(".cu")).count());
    for image in IMAGES {
        assert_eq!(image.cubins.iter().map(|cubin| cubin.target).collect::<Vec<_>>(), [80, 87, 89, 90, 120]);
        for cubin in image.cubins {
            let clean = cubin.log.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads").count();
            let fine = clean == signatures(&image.ptx()).len() && !cubin.log.contains("warning");
            assert!(
                signatures(&image.ptx())
                    .iter()
                    .all(|kernel| resources(cubin.log, &kernel.symbol).unwrap().registers > 0)
            );
            assert!(fine, "{}.cu for sm_{}:\n{}", image.family, cubin.target, cubin.log);
        }
    }
}

#[test]
fn signatures_come_from_the_compiled_module_and_errors_name_the_line() {
    if nvidia_folder("compiling at run time").is_none() {
        return;
    }
    let compile = |body: &str| Nvrtc::load(13).unwrap().compile(&[SOURCES, &[("toy.cu", body)]].concat(), "toy", 90);
    let kernels =
        signatures(&compile("KERNEL(32) one(float* y, int n, float x, double z) { y[n] = x + z; }").unwrap().ptx);
    assert_eq!(kernels[0].name, "c2net::toy::f32x1::one");
    assert_eq!(kernels[0].parameters, [Parameter::Pointer, Parameter::Int, Parameter::Float, Parameter::Other]);
    assert!(compile("\nnot C++").err().unwrap().contains("toy.cu(2)"));
}

#[test]
fn memory_bound_kernels_move_16_bytes_at_a_time() {
    let (Some(nvidia), workspace) = (nvidia_folder("disassembling the kernels"), Workspace::new()) else { return };
    // What a kernel reads or writes only a little of, or gathers, may be narrow.
    let only_loads = ["sums", "gradient_sums", "squares"];
    let only_stores = ["fill", "augment"];
    let not_memory_bound = ["finish_statistics", "finish_gradient", "finish_norm", "forward"];
    let mut checked = 0;
    for (image, cubin) in IMAGES.iter().flat_map(|image| image.cubins.iter().map(move |cubin| (image, cubin))) {
        let wide = |name: &str| !name.contains("x1::") || image.family == "optimizer";
        let kernels: Vec<_> = signatures(&image.ptx()).into_iter().filter(|kernel| wide(&kernel.name)).collect();
        if kernels.is_empty() || ![87, 90].contains(&cubin.target) {
            continue;
        }
        let listing = disassemble(&nvidia, &workspace, cubin);
        for kernel in kernels {
            let name = kernel.name.rsplit("::").next().unwrap();
            if not_memory_bound.contains(&name) {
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
#[test]
fn kernels_that_start_early_touch_no_tensor_before_their_wait() {
    let (Some(nvidia), workspace) = (nvidia_folder("disassembling the kernels"), Workspace::new()) else { return };
    let mut checked = 0;
    for image in IMAGES {
        for cubin in image.cubins.iter().filter(|cubin| cubin.target >= 90) {
            let listing = disassemble(&nvidia, &workspace, cubin);
            for kernel in signatures(&image.ptx()).into_iter().filter(|kernel| kernel.waits) {
                let before = code_of(&listing, &kernel.symbol).split_once("ACQBULK").unwrap().0;
                let touches = |word: &str| ["LDG", "STG", "LD.", "ST."].iter().any(|access| word.starts_with(access));
                assert!(!before.split_whitespace().any(touches), "{} on sm_{}", kernel.name, cubin.target);
                checked += 1;
            }
        }
    }
    assert!(checked > 300, "{checked}");
}

fn disassemble(nvidia: &std::path::Path, workspace: &Workspace, cubin: &Cubin) -> String {
    workspace.write("kernels.cubin", cubin.code());
    let program = nvidia.join("cu13/bin/nvdisasm");
    finish(&mut workspace.command(program.to_str().unwrap(), "--print-code kernels.cubin")).succeeds().stdout
}

fn code_of<'a>(listing: &'a str, symbol: &str) -> &'a str {
    listing.split_once(&format!("\n.text.{symbol}:")).unwrap().1.split("//-----").next().unwrap()
}
