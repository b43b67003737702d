//! Every kernel compiles for every target, cleanly and without spills.

use crate::support::nvidia_folder;
use c2net::engine::device::cuda::images::{IMAGES, Parameter, SOURCES, signatures};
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
            let fine = clean == signatures(image.ptx).len() && !cubin.log.contains("warning");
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
