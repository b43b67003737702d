//! What the engine leaves alone in its process. It is an executable of its own, since it watches every thread.

use c2net::engine::Device;
use c2net::inference::{Runner, RunnerOptions, probe};
use c2net::models::{Architecture, Backbone, Classifier, Precision};
use c2net::train::{Settings, TrainingStep};
use c2net::{Answer, DeviceChoice, Frame, FrameLayout, PixelFormat, Region, Results};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Counting(AtomicUsize);

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

/// One test, since another's allocations would be counted too.
#[test]
fn nothing_is_allocated_once_warm_and_no_global_pool_is_started() {
    // A test of `tests/all` runs this program on the CUDA simulator, and asks for the card.
    if std::env::var_os("TEST_ON_THE_CARD").is_some() {
        return in_a_session_on_raw_frames(DeviceChoice::Cuda(0), &[Precision::F16]);
    }
    decoding_leaves_the_global_pool_to_the_host();
    in_inference_and_training_steps();
    in_a_session_on_raw_frames(DeviceChoice::Cpu, &[Precision::F32, Precision::Int8]);
}

fn jpeg_in_tiff() -> Vec<u8> {
    let mut jpeg = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(200, 200).write_to(&mut jpeg, image::ImageFormat::Jpeg).unwrap();
    let length = jpeg.get_ref().len() as u32;
    let tags = [(256, 200), (257, 200), (258, 8), (259, 7), (262, 6), (273, 8), (277, 3), (278, 200), (279, length)];
    let entry = |(tag, value): (u32, u32)| match tag {
        273 | 279 => [tag | 4 << 16, 1, value],
        _ => [tag | 3 << 16, 1, value],
    };
    let entries: Vec<u8> = tags.into_iter().flat_map(entry).flat_map(u32::to_le_bytes).collect();
    [b"II*\0", &(8 + length).to_le_bytes()[..], jpeg.get_ref(), &[tags.len() as u8, 0], &entries, &[0; 4]].concat()
}

fn decoding_leaves_the_global_pool_to_the_host() {
    let folder = tempfile::tempdir().unwrap();
    let cpu = Device::cpu(1).unwrap();
    let path = folder.path().join("model");
    Classifier::patterned(Architecture::numbered(4, Backbone::Resnet18, 48), &cpu, 0).unwrap().save(&path).unwrap();
    let options = c2net::ModelOptions { device: DeviceChoice::Cpu, precision: Precision::F32 };
    let model = c2net::Model::open(path, options).unwrap();
    let mut session =
        c2net::Session::new(&model, c2net::SessionOptions { max_batch: 1, ..Default::default() }).unwrap();
    let mut answers = [Answer::default()];
    session.classify_encoded(&[&jpeg_in_tiff()], &mut answers.as_mut_slice().into()).unwrap();
    assert_eq!(answers[0].status, c2net::BoxStatus::Answered);
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global().unwrap();
}

fn in_a_session_on_raw_frames(device: DeviceChoice, precisions: &[Precision]) {
    let folder = tempfile::tempdir().unwrap();
    let cpu = Device::cpu(2).unwrap();
    for &precision in precisions {
        let path = folder.path().join("model");
        probe::model(Architecture::numbered(4, Backbone::Resnet18, 32), &cpu, precision).unwrap().save(&path).unwrap();
        let model = c2net::Model::open(path, c2net::ModelOptions { device, precision }).unwrap();
        let mut session =
            c2net::Session::new(&model, c2net::SessionOptions { max_batch: 4, threads: 3, ..Default::default() })
                .unwrap();
        let pixels = probe::chips(4, 200, 0);
        let mut answers = [Answer::default(); 7];
        let mut embeddings = [0.0; 7 * 256];
        let boxes =
            [9.0, 190.0, -5.0, 4.0, 77.0, 30.0, 500.0].map(|side| Region { x: 3.0, y: 8.0, width: side, height: 50.0 });
        // A call that is split needs a longer list of statuses, once.
        let frame = Frame { pixels: &pixels, layout: FrameLayout::packed(PixelFormat::Rgb8, 200, 200) };
        session.classify(&frame, &boxes, &mut answers.as_mut_slice().into()).unwrap();
        // The pool's threads may still be starting.
        std::thread::sleep(std::time::Duration::from_millis(200));
        let before = ALLOCATOR.0.load(Relaxed);
        for (count, format) in (1..=7).cycle().skip(4).zip(PixelFormat::ALL) {
            let frame =
                Frame { pixels: &pixels, layout: FrameLayout { format, width: 200, height: 200, stride: 1203 } };
            let mut results = Results { answers: &mut answers, embeddings: &mut embeddings, ..Results::default() };
            session.classify(&frame, &boxes[..count], &mut results).unwrap();
        }
        assert_eq!(ALLOCATOR.0.load(Relaxed), before);
        assert_eq!(answers.iter().filter(|answer| answer.class_index >= 0).count(), 6);
    }
}

fn in_inference_and_training_steps() {
    let model =
        Classifier::patterned(Architecture::numbered(4, Backbone::Resnet18, 48), &Device::cpu(3).unwrap(), 0).unwrap();
    for precision in [Precision::F32, Precision::Bf16] {
        let mut session =
            Runner::new(&model, RunnerOptions { precision, ..RunnerOptions::for_device(model.device()) }).unwrap();
        let mut step = TrainingStep::new(&model, &Settings { precision, ..Settings::default() }, 3).unwrap();
        let chips = probe::chips(3, 48, 0);
        let mut logits = [0.0; 12];
        let mut allocations_in = |number| {
            let before = ALLOCATOR.0.load(Relaxed);
            step.run(&chips, &[0, 1, 2], number, 1e-4).unwrap();
            session.classify(&chips, &mut logits).unwrap();
            ALLOCATOR.0.load(Relaxed) - before
        };
        // The pool's threads may still be starting during the first.
        allocations_in(0);
        assert_eq!(allocations_in(1), 0);
    }
    assert!(ALLOCATOR.0.load(Relaxed) > 0);
}
