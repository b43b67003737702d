//! A replay allocates nothing. This is an executable of its own, because it counts every thread's allocations.

use c2net::classifier::{Session, SessionOptions, probe};
use c2net::engine::Device;
use c2net::models::{Architecture, Backbone, Model, Precision};
use c2net::train::{Settings, TrainingStep};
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

#[test]
fn inference_and_training_steps_allocate_nothing() {
    let model =
        Model::patterned(Architecture::numbered(4, Backbone::Resnet18, 48), &Device::cpu(3).unwrap(), 0).unwrap();
    for precision in [Precision::F32, Precision::Bf16] {
        let mut session = Session::new(&model, SessionOptions { precision, ..SessionOptions::default() }).unwrap();
        let mut step = TrainingStep::new(&model, &Settings { precision, ..Settings::default() }, 3).unwrap();
        let (chips, mut logits) = (probe::chips(3, 48, 0), [0.0; 12]);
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
