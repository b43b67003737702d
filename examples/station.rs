//! Classifies boxes of a raw RGB frame: `station MODEL FRAME.rgb WIDTH HEIGHT X,Y,W,H...`

use c2net::{Answer, BoxStatus, Frame, FrameLayout, Model, ModelOptions, PixelFormat, Region, Session, SessionOptions};
use std::error::Error;

fn region(text: &str) -> Result<Region, Box<dyn Error>> {
    let numbers = text.split(',').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [x, y, width, height] = numbers[..] else { return Err("a box is X,Y,W,H".into()) };
    Ok(Region { x, y, width, height })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, frame, width, height, boxes @ ..] = &arguments[..] else {
        return Err("usage: station MODEL FRAME.rgb WIDTH HEIGHT X,Y,W,H...".into());
    };
    let boxes = boxes.iter().map(|text| region(text)).collect::<Result<Vec<_>, _>>()?;

    // Once, at start-up. Each thread would have a session of its own on the same model.
    let model = Model::open(model, ModelOptions::default())?;
    let mut session = Session::new(&model, SessionOptions { max_batch: boxes.len().max(1), ..Default::default() })?;
    let mut answers = vec![Answer::default(); boxes.len()];

    // For every frame.
    let pixels = std::fs::read(frame)?;
    let width = width.parse()?;
    let height = height.parse()?;
    let frame =
        Frame { pixels: &pixels, layout: FrameLayout { format: PixelFormat::Rgb8, width, height, stride: 3 * width } };
    session.classify(&frame, &boxes, &mut answers.as_mut_slice().into())?;
    for (index, answer) in answers.iter().enumerate() {
        match answer.status {
            BoxStatus::Answered => println!(
                "{} {:.4} {:.4}",
                model.labels()[answer.class_index as usize],
                answer.probability,
                answer.novelty
            ),
            _ => println!("error: {}", session.cause(index)),
        }
    }
    Ok(())
}
