//! The library's own path, from a made-up frame to answers.

use crate::data::Region;
use crate::embed::{Answer, Frame, FrameLayout, Model, Session, SessionOptions};
use crate::engine::Program;
use crate::engine::device::Buffer;
use crate::engine::random::Stream;
use crate::inference::RunnerOptions;
use crate::models::Classifier;
use crate::{Error, Result};

/// A frame, and the size of the boxes that are strewn over it.
#[derive(Clone, Copy, Debug)]
pub struct Frames {
    pub layout: FrameLayout,
    pub box_sides: [usize; 2],
    /// The frame is in a card's memory.
    pub on_device: bool,
}

pub(super) struct FrameWork {
    session: Session,
    layout: FrameLayout,
    pixels: Vec<u8>,
    /// It lies on the model's own device, whose stream stands for the host program's.
    on_device: Option<Buffer>,
    boxes: Vec<Region>,
    answers: Vec<Answer>,
}

impl FrameWork {
    pub fn new(classifier: Classifier, frames: Frames, options: &RunnerOptions) -> Result<Self> {
        let Frames { layout, box_sides: [width, height], .. } = frames;
        if width > layout.width || height > layout.height {
            return Err(Error::Setting(format!("a box of {width}×{height} does not fit the frame")));
        }
        let pixels: Vec<u8> = (0..layout.bytes()?).map(|index| Stream::new(0).bits(index) as u8).collect();
        let mut on_device = None;
        if frames.on_device {
            on_device.insert(Buffer::zeros(classifier.device(), pixels.len())?).write(0, &pixels)?;
        }
        let place = |index: usize, free: usize| (Stream::new(1).bits(index) % (free as u64 + 1)) as f64;
        let region = |index: usize| Region {
            x: place(2 * index, layout.width - width),
            y: place(2 * index + 1, layout.height - height),
            width: width as f64,
            height: height as f64,
        };
        let RunnerOptions { precision, max_batch, threads, .. } = *options;
        let model = Model::of(classifier, precision)?;
        Ok(Self {
            session: Session::new(&model, SessionOptions { max_batch, threads, ..SessionOptions::default() })?,
            layout,
            pixels,
            on_device,
            boxes: (0..max_batch).map(region).collect(),
            answers: vec![Answer::default(); max_batch],
        })
    }

    pub fn program(&mut self) -> &mut Program {
        self.session.runner().program()
    }

    pub fn enqueue(&mut self) -> Result<()> {
        let Some(frame) = &self.on_device else {
            return self.session.enqueue(&Frame { pixels: &self.pixels, layout: self.layout }, &self.boxes);
        };
        let stream = frame.device().as_cuda().map_or(std::ptr::null_mut(), |cuda| cuda.raw_stream());
        // SAFETY: the stream is of the card's primary context, and the frame outlives the session.
        unsafe { self.session.enqueue_on_device(frame.address() as u64, &self.layout, &self.boxes, stream) }
    }

    pub fn wait(&mut self) -> Result<()> {
        self.session.wait(&mut self.answers.as_mut_slice().into())
    }

    /// Takes the frame's boxes to their answers.
    pub fn classify(&mut self) -> Result<()> {
        self.enqueue()?;
        self.wait()
    }
}
