//! Scores, the history of a run, and the HTML page that shows them.

mod chart;
mod findings;
mod gallery;
mod history;
mod map;
mod overlay;
mod page;
mod review;
mod scores;
mod tsne;

pub(crate) use chart::COLOURS;
pub use findings::Findings;
pub use history::History;
pub use overlay::overlay;
pub use page::Report;
pub(crate) use page::standalone_page;
pub use scores::{ClassScore, Scores, percent, unseen};
