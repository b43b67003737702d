//! The class `Model`, which is the library's model with a session for each thread that is calling it.

use crate::answers::{Answers, Filled};
use crate::frame::{Channels, Samples};
use crate::on_card::OnCard;
use crate::{Error, exception};
use c2net::{Frame, ModelOptions, Precision, Region, Results, Session, SessionOptions};
use numpy::{AllowTypeChange, PyArrayLikeDyn, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

type Boxes<'py> = PyArrayLikeDyn<'py, f64, AllowTypeChange>;
/// The arguments that open the same model again.
type Arguments = (PathBuf, String, String, usize, usize, String);

/// A classifier on one device. Any number of threads may call it at once, and it pickles by its path.
#[pyclass(frozen, module = "c2net")]
pub struct Model {
    model: c2net::Model,
    path: PathBuf,
    device: String,
    precision: String,
    options: SessionOptions,
    /// The sessions that no call is using, each with the process that made it.
    idle: Mutex<Vec<(u32, Session)>>,
}

fn regions(boxes: &Boxes<'_>) -> PyResult<Vec<Region>> {
    let numbers: Vec<f64> = boxes.as_array().iter().copied().collect();
    if !matches!(boxes.shape(), [_, 4] | [0]) {
        return Err(PyValueError::new_err(format!(
            "boxes is N×4 of x, y, width and height, and its shape is {:?}",
            boxes.shape()
        )));
    }
    Ok(numbers.as_chunks().0.iter().map(|&[x, y, width, height]| Region { x, y, width, height }).collect())
}

fn keeps_errors(errors: &str) -> PyResult<bool> {
    match errors {
        "raise" | "keep" => Ok(errors == "keep"),
        other => Err(PyValueError::new_err(format!("errors is {other:?}; expected \"raise\" or \"keep\""))),
    }
}

impl Model {
    fn idle_session(&self, process: u32) -> c2net::Result<Session> {
        loop {
            let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
            match idle {
                Some((maker, session)) if maker == process => return Ok(session),
                // After a fork its threads are gone, so it can be neither used nor ended.
                Some(inherited) => std::mem::forget(inherited),
                None => return Session::new(&self.model, self.options),
            }
        }
    }

    /// Runs `classify` on a session of its own, without the GIL.
    fn fill(
        &self,
        py: Python<'_>,
        count: usize,
        classify: impl FnOnce(&mut Session, &mut Results<'_>) -> c2net::Result<()> + Send,
    ) -> PyResult<Filled> {
        let work = || {
            let process = std::process::id();
            let mut session = self.idle_session(process)?;
            let filled = Filled::by(&mut session, count, classify);
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((process, session));
            filled
        };
        py.detach(work).map_err(exception)
    }

    /// `noun` is what the call classified.
    fn answers(&self, filled: Filled, noun: &str, keeps_errors: bool) -> PyResult<Answers> {
        match filled.errors.first() {
            Some((place, cause)) if !keeps_errors => Err(Error::new_err(format!("{noun} {place}: {cause}"))),
            _ => Ok(Answers { model: self.model.clone(), filled }),
        }
    }

    fn fill_from_card(
        &self,
        py: Python<'_>,
        frame: &OnCard<'_>,
        colours: [usize; 3],
        boxes: &[Region],
    ) -> PyResult<Filled> {
        let unfit = || {
            PyValueError::new_err(
                "a frame on a card needs its pixels side by side, in RGB or BGR order; make it contiguous",
            )
        };
        let (address, layout) = frame.samples.in_place(colours).ok_or_else(unfit)?;
        let stream = frame.stream;
        self.fill(py, boxes.len(), |session, results| {
            // SAFETY: the stream is the frame's own, and the frame is kept alive until the wait is over.
            unsafe { session.enqueue_on_device(address as u64, &layout, boxes, stream as *mut _) }?;
            session.wait(results)
        })
    }

    /// The array of these `samples` must stay alive.
    fn fill_from_host(
        &self,
        py: Python<'_>,
        samples: Samples,
        colours: [usize; 3],
        boxes: &[Region],
    ) -> PyResult<Filled> {
        self.fill(py, boxes.len(), |session, results| match samples.in_place(colours) {
            Some((address, layout)) => {
                // SAFETY: these bytes run from the array's first sample to its last.
                let pixels = unsafe { std::slice::from_raw_parts(address as *const u8, layout.bytes()?) };
                session.classify(&Frame { pixels, layout }, boxes, results)
            }
            None => {
                // SAFETY: the caller holds the array.
                let (pixels, layout) = unsafe { samples.gather(colours, boxes, self.margin()) }?;
                session.classify(&Frame { pixels: &pixels, layout }, boxes, results)
            }
        })
    }
}

#[pymethods]
impl Model {
    /// `threads` of 0 is one for each core. With `expected_hash`, any other model is refused.
    #[new]
    #[pyo3(signature = (path, device="auto", precision="auto", max_batch=16, threads=0, expected_hash=None))]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        device: &str,
        precision: &str,
        max_batch: usize,
        threads: usize,
        expected_hash: Option<&str>,
    ) -> PyResult<Self> {
        let unknown =
            |name: &str, value: &str, expected: &str| PyValueError::new_err(format!("{name} is {value:?}; {expected}"));
        let known_precision = Precision::ALL.into_iter().find(|known| known.to_string() == precision);
        let model_options = ModelOptions {
            device: device.parse().map_err(|expected| unknown("device", device, expected))?,
            precision: known_precision
                .ok_or_else(|| unknown("precision", precision, "expected auto, f32, bf16, f16 or int8"))?,
        };
        let model = py.detach(|| c2net::Model::open(&path, model_options)).map_err(exception)?;
        if expected_hash.is_some_and(|expected| expected != model.hash()) {
            return Err(exception(c2net::Error::file(
                &path,
                "is not the model that was expected; has the file been replaced?",
            )));
        }
        let options = SessionOptions { max_batch, threads, ..SessionOptions::default() };
        let session = py.detach(|| Session::new(&model, options)).map_err(exception)?;
        let idle = Mutex::new(vec![(std::process::id(), session)]);
        Ok(Self {
            model,
            path: std::path::absolute(path)?,
            device: device.into(),
            precision: precision.into(),
            options,
            idle,
        })
    }

    /// Classifies `boxes` of a frame, or without them the whole frame. The frame is an H×W or H×W×C array of uint8 or uint16,
    /// on the host or on the card, and `boxes` is N×4 of x, y, width and height.
    #[pyo3(signature = (frame, boxes=None, *, channels=None, errors="raise"))]
    fn classify(
        &self,
        frame: &Bound<'_, PyAny>,
        boxes: Option<Boxes<'_>>,
        channels: Option<Channels>,
        errors: &str,
    ) -> PyResult<Answers> {
        let py = frame.py();
        let keeps_errors = keeps_errors(errors)?;
        let boxes = boxes.as_ref().map(regions).transpose()?;
        let is_array = frame.is_instance_of::<PyUntypedArray>();
        let filled = if !is_array && let Some(frame) = OnCard::of(frame)? {
            let colours = frame.samples.colours(channels, self.model.architecture())?;
            self.fill_from_card(py, &frame, colours, &boxes.unwrap_or_else(|| vec![frame.samples.whole()]))?
        } else {
            let array = if is_array { frame.clone() } else { py.import("numpy")?.call_method1("asarray", (frame,))? };
            let samples = Samples::of_array(array.cast()?)?;
            let colours = samples.colours(channels, self.model.architecture())?;
            self.fill_from_host(py, samples, colours, &boxes.unwrap_or_else(|| vec![samples.whole()]))?
        };
        self.answers(filled, "box", keeps_errors)
    }

    /// Classifies whole image files.
    #[pyo3(signature = (paths, *, errors="raise"))]
    fn classify_files(&self, py: Python<'_>, paths: Vec<PathBuf>, errors: &str) -> PyResult<Answers> {
        let keeps_errors = keeps_errors(errors)?;
        let filled = self.fill(py, paths.len(), |session, results| session.classify_files(&paths, results))?;
        self.answers(filled, "file", keeps_errors)
    }

    /// Classifies `boxes` of an image file. Of a TIFF only the boxes are read, so the scene may be larger than the memory.
    #[pyo3(signature = (path, boxes, *, errors="raise"))]
    fn classify_scene(&self, py: Python<'_>, path: PathBuf, boxes: Boxes<'_>, errors: &str) -> PyResult<Answers> {
        let keeps_errors = keeps_errors(errors)?;
        let boxes = regions(&boxes)?;
        // From the top of the file down, each strip or tile is decoded once.
        let mut places: Vec<usize> = (0..boxes.len()).collect();
        places.sort_by(|&a, &b| boxes[a].y.total_cmp(&boxes[b].y));
        let in_order: Vec<Region> = places.iter().map(|&place| boxes[place]).collect();
        let filled =
            self.fill(py, boxes.len(), |session, results| session.classify_scene(&path, &in_order, results))?;
        self.answers(filled.reordered(&places), "box", keeps_errors)
    }

    /// The name of each class, by its index.
    #[getter]
    fn labels(&self) -> &[String] {
        self.model.labels()
    }

    /// The SHA-256 of the model's file.
    #[getter]
    fn hash(&self) -> &str {
        self.model.hash()
    }

    /// The device and the precision that were chosen.
    #[getter]
    fn description(&self) -> &str {
        self.model.description()
    }

    /// The share of a box's sides that is added on every side.
    #[getter]
    fn margin(&self) -> f64 {
        self.model.architecture().margin
    }

    /// The kernels that the card has passed over, each with the reason.
    #[getter]
    fn notices(&self) -> Vec<String> {
        self.model.notices()
    }

    fn __repr__(&self) -> String {
        format!("<c2net.Model of {} classes from {:?}, on {}>", self.labels().len(), self.path, self.description())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, Arguments) {
        let SessionOptions { max_batch, threads, .. } = self.options;
        (
            py.get_type::<Self>(),
            (self.path.clone(), self.device.clone(), self.precision.clone(), max_batch, threads, self.hash().into()),
        )
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let idle = self.idle.get_mut().unwrap_or_else(PoisonError::into_inner);
        idle.drain(..).filter(|(maker, _)| *maker != std::process::id()).for_each(std::mem::forget);
    }
}
