//! Scores, the history of a run, and the HTML page that shows them.

mod chart;
mod history;
mod page;
mod scores;

pub(crate) use chart::COLOURS;
pub use history::History;
pub use page::Report;
pub(crate) use page::standalone_page;
pub use scores::{ClassScore, Scores, percent};
