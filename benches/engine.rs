//! Criterion benchmarks of each fused kernel, the convolutions and whole models, on whichever device is present.

use c2net::bench::{Feed, Task, Work, Workload};
use c2net::check::{Case, model_cases};
use c2net::engine::Device;
use c2net::engine::device::cpu::cores;
use c2net::inference::{DeviceChoice, Kernels, TuningFile};
use c2net::models::{Architecture, Backbone, Classifier, Precision};
use criterion::{Criterion, Throughput};
use std::time::Duration;

/// Times the last step of a case, which is its op, by the device's own clock.
fn bench_case(criterion: &mut Criterion, device: &Device, number: usize, case: &Case) {
    let op = case.name.split([' ', '(']).nth(1).unwrap_or_default();
    let group = if op.starts_with("Conv") && op != "Convert" { "convolutions" } else { "kernels" };
    let mut program = None;
    // The number keeps names apart; a case is only built if the filter lets it run.
    criterion.bench_function(&format!("{group}/{op}/{number}"), |bencher| {
        let program = program.get_or_insert_with(|| {
            let program = case.program(device).unwrap();
            println!("{}", program.steps().last().map_or("", |step| &step.shape));
            program
        });
        bencher.iter_custom(|runs| {
            (0..runs).map(|_| Duration::from_secs_f64(program.run_timed().unwrap().pop().unwrap_or(0.0))).sum()
        });
    });
}

fn main() -> c2net::Result<()> {
    let cpu = Device::cpu(cores())?;
    let device = DeviceChoice::Auto.open(cpu, TuningFile::options(), Kernels::Cudnn)?.device;
    let dtype = Precision::Auto.for_training(&device)?;
    let batch = if device.is_cuda() { 16 } else { 1 };
    println!("{device}, {dtype}, batch {batch}");
    let quick = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    let mut criterion = quick.configure_from_args();

    for (number, case) in
        model_cases(&Architecture::numbered(23, Backbone::Resnet50, 224), dtype, batch, device.is_cuda())?
            .iter()
            .enumerate()
    {
        bench_case(&mut criterion, &device, number, case);
    }
    let mut group = criterion.benchmark_group("models");
    group.throughput(Throughput::Elements(batch as u64));
    for (backbone, size) in [(Backbone::Resnet18, 128), (Backbone::Resnet50, 224)] {
        let model = || Classifier::patterned(Architecture::numbered(23, backbone, size), &device, 0).unwrap();
        for work in [Work::Inference, Work::Training, Work::Head] {
            let task = Task { work, feed: Feed::Host, precision: Precision::Auto, batch, threads: cores() };
            let mut workload = None;
            group.bench_function(format!("{backbone}/{work:?}"), |bencher| {
                let workload = workload.get_or_insert_with(|| Workload::new(model(), &task).unwrap());
                bencher.iter(|| workload.run(0).unwrap());
            });
        }
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
