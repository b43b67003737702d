//! Calls sessions of one model from several threads for a long time: `soak MODEL CALLS SESSIONS`.
//!
//! It fails if an answer ever changes or the process grows, and prints the latencies as JSON.

use c2net::{Answer, Frame, FrameLayout, Model, ModelOptions, PixelFormat, Region, Session, SessionOptions};
use std::error::Error;
use std::sync::Barrier;
use std::time::Instant;

type Failure = Box<dyn Error + Send + Sync>;

const LAYOUT: FrameLayout = FrameLayout { format: PixelFormat::Grey16, width: 640, height: 480, stride: 1281 };
const BOXES: usize = 16;
const MOST_GROWTH_KIB: u64 = 1024;

fn resident_kib() -> Result<u64, Failure> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    Ok(status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next()).ok_or("no VmRSS")?.parse()?)
}

/// Fills in each call's milliseconds. Every thread is at `settled` while memory is measured.
fn serve(
    mut session: Session,
    frame: &Frame<'_>,
    expected: &[Answer],
    times: &mut [f32],
    settled: &Barrier,
) -> Result<(), Failure> {
    let rest = || (settled.wait(), settled.wait());
    rest();
    let served = times.iter_mut().enumerate().try_for_each(|(call, time)| {
        let started = Instant::now();
        let answer = classify(&mut session, frame, call % BOXES)?;
        *time = 1e3 * started.elapsed().as_secs_f32();
        if answer == expected[call % BOXES] { Ok(()) } else { Err(format!("call {call} gave {answer:?}").into()) }
    });
    rest();
    served
}

fn classify(session: &mut Session, frame: &Frame<'_>, which: usize) -> Result<Answer, Failure> {
    let region = Region { x: 31.0 * which as f64, y: 23.0 * which as f64, width: 90.0, height: 40.0 };
    let mut answers = [Answer::default()];
    session.classify(frame, &[region], &mut answers.as_mut_slice().into())?;
    Ok(answers[0])
}

fn main() -> Result<(), Failure> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, calls, sessions] = &arguments[..] else { return Err("usage: soak MODEL CALLS SESSIONS".into()) };
    let model = Model::open(model, ModelOptions::default())?;
    let calls = calls.parse::<usize>()?.max(1);
    let sessions = sessions.parse::<usize>()?.max(1);
    let pixels: Vec<u8> = (0..LAYOUT.bytes()?).map(|index| (index * index / 977) as u8).collect();
    let frame = Frame { pixels: &pixels, layout: LAYOUT };
    let options = SessionOptions { max_batch: 1, threads: 1, ..Default::default() };
    let mut first = Session::new(&model, options)?;
    let expected = (0..BOXES).map(|which| classify(&mut first, &frame, which)).collect::<Result<Vec<_>, _>>()?;
    let all = (0..sessions).map(|_| Session::new(&model, options)).collect::<Result<Vec<_>, _>>()?;

    let each = calls.div_ceil(sessions);
    let settled = Barrier::new(sessions + 1);
    let mut times = vec![f32::NAN; each * sessions];
    let [before, after] = std::thread::scope(|scope| {
        let frame = &frame;
        let expected = &expected;
        let settled = &settled;
        let start = |(session, times)| scope.spawn(move || serve(session, frame, expected, times, settled));
        let threads: Vec<_> = all.into_iter().zip(times.chunks_mut(each)).map(start).collect();
        let [before, after] = [(); 2].map(|()| (settled.wait(), resident_kib(), settled.wait()).1);
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)?;
        Ok::<_, Failure>([before?, after?])
    })?;
    times.sort_by(f32::total_cmp);
    let [p50, p99, max] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    let calls = times.len();
    println!(r#"{{"calls":{calls},"resident_kib":[{before},{after}],"p50_ms":{p50},"p99_ms":{p99},"max_ms":{max}}}"#);
    if after <= before + MOST_GROWTH_KIB { Ok(()) } else { Err("the process grew".into()) }
}
