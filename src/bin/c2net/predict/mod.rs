mod output;

use crate::shared::{DeviceArgs, say, settled_precision, tuned};
use anyhow::Result;
use c2net::Error;
use c2net::classifier::{Session, SessionOptions};
use c2net::data::{Prefetch, find_images, read_chip};
use c2net::models::{Model, Precision};
use output::{Format, Printer};
use rayon::prelude::*;
use std::ffi::OsStr;
use std::io::BufRead;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// Files, folders (searched recursively), or - for paths on standard input, one a line
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[arg(long, default_value = "table")]
    format: Format,
    /// How many classes to list for each image
    #[arg(long, value_name = "K", default_value = "3", value_parser = clap::value_parser!(u16).range(1..))]
    top_k: u16,
    /// Add the logits, in class order
    #[arg(long)]
    logits: bool,
    /// Average over each image's eight flips and quarter turns
    #[arg(long)]
    tta: bool,
}

type Paths = Box<dyn Iterator<Item = c2net::Result<PathBuf>> + Send>;

/// The images that one input names. A folder without any is an error, so that no input goes unanswered.
fn images_of(input: &Path) -> Paths {
    let mut images = find_images(input).peekable();
    match images.peek() {
        Some(_) => Box::new(images),
        None => Box::new(std::iter::once(Err(Error::file(input, "holds no images")))),
    }
}

fn images_on_standard_input() -> Paths {
    let lines = std::io::BufReader::new(std::io::stdin()).split(b'\n');
    // A read error would repeat for ever, so it is reported once and ends the list.
    let lines = lines.scan(false, |failed, line| (!std::mem::replace(failed, line.is_err())).then_some(line));
    Box::new(lines.flat_map(|line| -> Paths {
        match line.as_deref().map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)) {
            Ok(line) if line.trim_ascii().is_empty() => Box::new(std::iter::empty()),
            Ok(line) => images_of(Path::new(OsStr::from_bytes(line.strip_suffix(b"\r").unwrap_or(line)))),
            Err(cause) => Box::new(std::iter::once(Err(Error::file(Path::new("-"), cause)))),
        }
    }))
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let model = Model::open(&args.model, &device_args.open(tuned())?)?;
    let (size, classes) = (model.architecture().size, model.architecture().classes.len());
    let mut options =
        SessionOptions { precision: device_args.precision()?, tta: args.tta, ..SessionOptions::default() };
    if args.input.iter().all(|input| input.is_file()) {
        // Larger batches would never run, and would only delay the first answer.
        options.max_batch = options.max_batch.min(args.input.len());
    }
    let settled = settled_precision(options.precision, &model)?;
    if options.precision == Precision::Auto {
        say(&format!("precision: {settled}"));
    }
    let mut session = Session::new(&model, options)?;

    let appetite = session.appetite();
    let expand = |input: PathBuf| if input.as_os_str() == "-" { images_on_standard_input() } else { images_of(&input) };
    let mut paths = Prefetch::new(args.input.clone().into_iter().flat_map(expand), 4 * appetite);
    let read = move |path: c2net::Result<PathBuf>| path.and_then(|path| Ok((read_chip(&path, size)?, path)));
    // A batch is whatever has arrived, so a lone path on standard input is answered at once.
    let batches = std::iter::from_fn(move || Some(paths.next_ready(appetite)).filter(|batch| !batch.is_empty()));
    let batches = Prefetch::new(batches.map(move |batch| batch.into_par_iter().map(read).collect::<Vec<_>>()), 2);

    let mut printer = Printer::new(args.format, model.architecture(), args.top_k.into(), args.logits)?;
    let mut status = ExitCode::SUCCESS;
    for batch in batches {
        let chips: Vec<&[u8]> = batch.iter().flatten().map(|(chip, _)| &chip[..]).collect();
        let mut logits = vec![0.0; chips.len() * classes];
        session.classify(&chips.concat(), &mut logits)?;
        let mut rows = logits.chunks_exact(classes);
        for item in batch {
            match item {
                Ok((_, path)) => printer.answer(&path, rows.next().unwrap_or_default())?,
                Err(Error::File { path, cause }) => {
                    printer.failure(&path, &cause)?;
                    status = ExitCode::FAILURE;
                }
                Err(other) => return Err(other.into()),
            }
        }
    }
    Ok(status)
}
