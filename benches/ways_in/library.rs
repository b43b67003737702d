//! Prints the median seconds of one call of the Rust library, for `measure.py`.
//!
//! The arguments are `frame MODEL WIDTH HEIGHT BOXES BOX_WIDTH BOX_HEIGHT`, `encoded MODEL FILE...` or `decode FILE...`.
//! The last runs no network: it decodes and letterboxes every file once, on one thread.

use c2net::bench::median;
use c2net::data::{Reading, read_chip};
use c2net::{Answer, Frame, FrameLayout, Model, PixelFormat, Region, Session, SessionOptions};
use std::error::Error;
use std::time::Instant;

type Outcome<T> = Result<T, Box<dyn Error>>;

const CALLS: usize = 3;
const SIZE: usize = 224;

fn median_seconds(calls: usize, mut call: impl FnMut() -> c2net::Result<()>) -> Outcome<f64> {
    let mut times = Vec::new();
    for _ in 0..calls {
        let started = Instant::now();
        call()?;
        times.push(started.elapsed().as_secs_f64());
    }
    Ok(median(times))
}

fn session(model: &str, count: usize) -> Outcome<Session> {
    let model = Model::open(model, Default::default())?;
    Ok(Session::new(&model, SessionOptions { max_batch: count.min(16), ..Default::default() })?)
}

fn time_frame(model: &str, numbers: &[String]) -> Outcome<f64> {
    let numbers = numbers.iter().map(|number| number.parse()).collect::<Result<Vec<usize>, _>>()?;
    let [width, height, count, box_width, box_height] = numbers[..] else { return Err("expected five numbers".into()) };
    let pixels: Vec<u8> = (0..3 * width * height).map(|index| (index * 31 / 7) as u8).collect();
    let frame = Frame { pixels: &pixels, layout: FrameLayout::packed(PixelFormat::Rgb8, width, height) };
    let region = |index: usize| Region {
        x: (index * (width - box_width) / count) as f64,
        y: (index * (height - box_height) / count) as f64,
        width: box_width as f64,
        height: box_height as f64,
    };
    let boxes: Vec<Region> = (0..count).map(region).collect();
    let mut answers = vec![Answer::default(); count];
    let mut session = session(model, count)?;
    median_seconds(CALLS, || session.classify(&frame, &boxes, &mut answers.as_mut_slice().into()))
}

fn time_encoded(model: &str, paths: &[String]) -> Outcome<f64> {
    let files = paths.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    let images: Vec<&[u8]> = files.iter().map(Vec::as_slice).collect();
    let mut answers = vec![Answer::default(); images.len()];
    let mut session = session(model, images.len())?;
    median_seconds(CALLS, || session.classify_encoded(&images, &mut answers.as_mut_slice().into()))
}

fn time_decoding(paths: &[String]) -> Outcome<f64> {
    let mut chip = vec![0; 3 * SIZE * SIZE];
    median_seconds(1, || {
        paths.iter().try_for_each(|path| read_chip(path.as_ref(), SIZE, &Reading::default(), &mut chip))
    })
}

fn main() -> Outcome<()> {
    // `cargo bench` adds its own flag.
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let seconds = match &arguments[..] {
        [way, model, numbers @ ..] if way == "frame" => time_frame(model, numbers)?,
        [way, model, paths @ ..] if way == "encoded" => time_encoded(model, paths)?,
        [way, paths @ ..] if way == "decode" => time_decoding(paths)?,
        _ => {
            println!("skipped: benches/ways_in/measure.py runs this");
            return Ok(());
        }
    };
    println!("{seconds}");
    Ok(())
}
