//! Every combination of the options that take lists, as a row each.

use super::{Args, Row, timing};
use crate::FrameLayout;
use crate::bench::{Feed, Frames, Task, Work, Workload};
use crate::cli::bench::Common;
use crate::cli::bench::machine::Machine;
use crate::cli::shared::say;
use crate::engine::Device;
use crate::engine::device::cpu::{Isa, cores};
use crate::models::{Backbone, Precision};
use anyhow::Result;
use std::path::Path;

/// How many files `--images` takes at most; they are used in rotation.
const MAX_IMAGES: usize = 4096;

/// One combination.
#[derive(Clone)]
struct Point {
    form: (Backbone, u16),
    isa: Isa,
    sessions: usize,
    /// Its threads are those of all the sessions together.
    task: Task,
}

/// Replaces each point by one for each of the `values`. With no values the points stay as they are.
fn vary<T: Clone>(points: &mut Vec<Point>, values: &[T], set: impl Fn(&mut Point, T)) {
    if values.is_empty() {
        return;
    }
    for point in std::mem::take(points) {
        for value in values {
            let mut varied = point.clone();
            set(&mut varied, value.clone());
            points.push(varied);
        }
    }
}

fn image_files(path: &Path) -> Result<Feed> {
    let files = crate::data::find_images(path).take(MAX_IMAGES).collect::<crate::Result<Vec<_>>>()?;
    if files.is_empty() {
        Err(crate::Error::file(path, "holds no images").into())
    } else {
        Ok(Feed::Files(files.into()))
    }
}

fn feeds(args: &Args, device: &Device) -> Result<Vec<Feed>> {
    if let Some([width, height]) = args.frames {
        let layout = FrameLayout::packed(args.pixel_format, width, height);
        let box_sides = args.box_size.unwrap_or([width, height].map(|side| (side / 4).max(4)));
        let places = if device.is_cuda() { &[false, true][..] } else { &[false] };
        return Ok(places.iter().map(|&on_device| Feed::Frames(Frames { layout, box_sides, on_device })).collect());
    }
    Ok(vec![match &args.images {
        Some(path) => image_files(path)?,
        None if args.work.no_transfers || args.work.work() == Work::Head => Feed::Device,
        None => Feed::Host,
    }])
}

fn points(args: &Args, common: &Common, device: &Device) -> Result<Vec<Point>> {
    let forms = args.work.forms();
    let task =
        Task { work: args.work.work(), feed: Feed::Host, precision: Precision::Auto, batch: 1, threads: cores() };
    let mut points = vec![Point { form: forms[0], isa: Isa::best(), sessions: 1, task }];
    let batches = if args.frames.is_some() { &args.boxes } else { &args.work.batch };
    vary(&mut points, &forms, |point, form| point.form = form);
    vary(&mut points, &common.device.isa, |point, isa| point.isa = isa);
    vary(&mut points, &common.device.threads, |point, threads| point.task.threads = threads.into());
    vary(&mut points, &args.sessions, |point, sessions| point.sessions = sessions.into());
    vary(&mut points, &common.device.precision, |point, precision| point.task.precision = precision);
    vary(&mut points, &feeds(args, device)?, |point, feed| point.task.feed = feed);
    vary(&mut points, batches, |point, batch| point.task.batch = batch.into());
    // A combination that cannot run is refused before any time is spent.
    for Point { task: Task { work, precision, .. }, isa, .. } in &points {
        if *work == Work::Inference { precision.for_inference(device) } else { precision.for_training(device) }?;
        Device::cpu_with(1, *isa)?;
    }
    Ok(points)
}

fn input_name(feed: &Feed) -> &'static str {
    match feed {
        Feed::Device => "device",
        Feed::Host => "host",
        Feed::Files(_) => "files",
        Feed::Frames(frames) if frames.on_device => "device frame",
        Feed::Frames(_) => "host frame",
    }
}

fn frame_text(feed: &Feed) -> Option<String> {
    let Feed::Frames(Frames { layout, box_sides: [width, height], .. }) = feed else { return None };
    Some(format!("{width}x{height} boxes of a {}x{} {:?} frame", layout.width, layout.height, layout.format))
}

fn row(point: &Point, args: &Args, first: &Device) -> Result<Row> {
    let task = Task { threads: (point.task.threads / point.sessions).max(1), ..point.task.clone() };
    let model = || {
        let device = match first.as_cuda() {
            Some(_) if point.sessions == 1 => first.clone(),
            Some(cuda) => Device::cuda(cuda.card.ordinal, cuda.options.clone())?,
            None => Device::cpu_with(task.threads, point.isa)?,
        };
        args.work.model(point.form, &device, task.precision)
    };
    let models = (0..point.sessions).map(|_| model()).collect::<crate::Result<Vec<_>>>()?;
    let architecture = models[0].architecture().clone();
    let mut workloads =
        models.into_iter().map(|model| Workload::new(model, &task)).collect::<crate::Result<Vec<_>>>()?;
    let subject = args.work.subject(&architecture, &workloads[0], task.batch);
    let mut figures = timing::measure(&mut workloads, &task, args)?;
    drop(workloads);
    if matches!(task.feed, Feed::Files(_) | Feed::Frames(_)) && task.work == Work::Inference {
        let mut network = Workload::new(model()?, &Task { feed: Feed::Device, ..task.clone() })?;
        figures.network_ms = Some(timing::median_ms(&mut network, args)?);
    }
    figures.warning.iter().for_each(|warning| say(&format!("warning: {subject}: {warning}")));
    Ok(Row {
        subject,
        sessions: point.sessions,
        threads: point.task.threads,
        isa: (!first.is_cuda()).then(|| point.isa.to_string()),
        input: input_name(&task.feed),
        frame: frame_text(&task.feed),
        arrival_rate: args.rate,
        figures,
        machine: Machine::of(first),
    })
}

/// Times every combination, in order.
pub fn rows(args: &Args, common: &Common) -> Result<Vec<Row>> {
    let device = common.open(args.work.cuda_options(common)?, args.work.kernels(common))?;
    points(args, common, &device)?.iter().map(|point| row(point, args, &device)).collect()
}
