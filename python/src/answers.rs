//! What a call returns.

use c2net::{BoxStatus, Results, Session};
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList};

/// The answer for one box or image. With `errors="keep"`, one that failed has an `error`, no label, and NaN for its scores.
#[pyclass(frozen, get_all, module = "c2net")]
pub struct Answer {
    label: Option<String>,
    class_index: i32,
    probability: f32,
    novelty: f32,
    is_novel: bool,
    error: Option<String>,
}

#[pymethods]
impl Answer {
    fn __repr__(&self) -> String {
        match (&self.label, &self.error) {
            (Some(label), _) => {
                format!("Answer(label={label:?}, probability={:.4}, novelty={:.4})", self.probability, self.novelty)
            }
            (None, error) => format!("Answer(error={:?})", error.as_deref().unwrap_or_default()),
        }
    }
}

/// The buffers that one call fills.
pub struct Filled {
    answers: Vec<c2net::Answer>,
    probabilities: Vec<f32>,
    logits: Vec<f32>,
    embeddings: Vec<f32>,
    /// Why there is no answer, by each such place in order.
    pub errors: Vec<(usize, String)>,
}

impl Filled {
    /// Runs `classify` with room for `count` answers.
    pub fn by(
        session: &mut Session,
        count: usize,
        classify: impl FnOnce(&mut Session, &mut Results<'_>) -> c2net::Result<()>,
    ) -> c2net::Result<Self> {
        let classes = session.model().labels().len();
        let mut answers = vec![c2net::Answer::default(); count];
        let [mut probabilities, mut logits, mut embeddings] =
            [classes, classes, session.model().embedding_length()].map(|length| vec![0.0; count * length]);
        let mut results = Results {
            answers: &mut answers,
            probabilities: &mut probabilities,
            logits: &mut logits,
            embeddings: &mut embeddings,
            attention: &mut [],
        };
        classify(session, &mut results)?;
        let failed = (0..count).filter(|&place| answers[place].status != BoxStatus::Answered);
        let errors = failed.map(|place| (place, session.cause(place).to_owned())).collect();
        Ok(Self { answers, probabilities, logits, embeddings, errors })
    }

    /// Moves each row to its place. `places[row]` is where that row belongs.
    pub fn reordered(self, places: &[usize]) -> Self {
        fn scatter<T: Clone>(rows: Vec<T>, places: &[usize]) -> Vec<T> {
            let length = rows.len() / places.len().max(1);
            let mut moved = rows.clone();
            for (row, &place) in rows.chunks_exact(length.max(1)).zip(places) {
                moved[place * length..][..length].clone_from_slice(row);
            }
            moved
        }
        let mut errors: Vec<_> = self.errors.into_iter().map(|(row, cause)| (places[row], cause)).collect();
        errors.sort();
        let [probabilities, logits, embeddings] =
            [self.probabilities, self.logits, self.embeddings].map(|rows| scatter(rows, places));
        Self { answers: scatter(self.answers, places), probabilities, logits, embeddings, errors }
    }
}

/// An answer for each box or image, in their order, and the model's outputs as arrays with a row for each.
#[pyclass(frozen, sequence, module = "c2net")]
pub struct Answers {
    pub model: c2net::Model,
    pub filled: Filled,
}

impl Answers {
    fn answer(&self, place: usize) -> Answer {
        let c2net::Answer { class_index, probability, novelty, is_novel, .. } = self.filled.answers[place];
        let label = usize::try_from(class_index).ok().map(|class| self.model.labels()[class].clone());
        let errors = &self.filled.errors;
        let error = errors.binary_search_by_key(&place, |(place, _)| *place).ok().map(|found| errors[found].1.clone());
        Answer { label, class_index, probability, novelty, is_novel, error }
    }

    fn matrix<'py>(&self, py: Python<'py>, values: &[f32], columns: usize) -> PyResult<Bound<'py, PyArray2<f32>>> {
        PyArray1::from_slice(py, values).reshape([self.__len__(), columns])
    }
}

#[pymethods]
impl Answers {
    fn __len__(&self) -> usize {
        self.filled.answers.len()
    }

    fn __getitem__(&self, index: isize) -> PyResult<Answer> {
        let count = self.__len__();
        let place = if index < 0 { count.wrapping_add_signed(index) } else { index as usize };
        if place < count {
            Ok(self.answer(place))
        } else {
            Err(PyIndexError::new_err(format!("there are {count} answers")))
        }
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, (0..self.__len__()).map(|place| self.answer(place)))?.try_iter()
    }

    fn __repr__(&self) -> String {
        format!("<{} answers>", self.__len__())
    }

    /// A calibrated probability for each class.
    #[getter]
    fn probabilities<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f32>>> {
        self.matrix(py, &self.filled.probabilities, self.model.labels().len())
    }

    /// A logit for each class, before the temperature.
    #[getter]
    fn logits<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f32>>> {
        self.matrix(py, &self.filled.logits, self.model.labels().len())
    }

    /// What the last layer classifies.
    #[getter]
    fn embeddings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f32>>> {
        self.matrix(py, &self.filled.embeddings, self.model.embedding_length())
    }
}
