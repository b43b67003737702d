//! `--baseline`: compares each row with the same one of an earlier run.

use super::Row;
use crate::Error;
use crate::cli::shared::{say, table};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Rows are the same if they agree on these.
const IDENTITY: [&str; 12] = [
    "device",
    "work",
    "backbone",
    "head",
    "size",
    "precision",
    "batch",
    "graph",
    "sessions",
    "input",
    "frame",
    "arrival_rate",
];

/// The rows of an earlier run.
pub struct Baseline {
    path: PathBuf,
    rows: Vec<Value>,
}

/// The median latency and the throughput.
fn speeds(row: &Value) -> Option<(f64, f64)> {
    let positive = |value: &Value| value.as_f64().filter(|&figure| figure > 0.0);
    Some((positive(&row["latency_ms"]["p50"])?, positive(&row["images_per_second"])?))
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::file(path, format!("is not the output of `run --format json`: {cause}"))
        };
        let rows: Vec<Value> =
            serde_json::from_str(&crate::files::read_text(path)?).map_err(|cause| invalid(&cause))?;
        ensure!(
            !rows.is_empty() && rows.iter().all(|row| speeds(row).is_some()),
            invalid(&"it needs rows with latency_ms.p50 and images_per_second")
        );
        Ok(Self { path: path.to_owned(), rows })
    }

    /// Fails if a row has regressed by more than `tolerance`, a share, or if none could be compared.
    pub fn judge(&self, rows: &[Row], tolerance: f64) -> Result<()> {
        let mut lines = Vec::new();
        let mut compared = 0;
        let mut regressions = 0;
        for row in rows {
            let now = serde_json::to_value(row)?;
            // A tool that rewrites the file may turn 100.0 into 100.
            let same = |a: &Value, b: &Value| a == b || a.as_f64().is_some_and(|number| Some(number) == b.as_f64());
            let is_same = |earlier: &&Value| IDENTITY.iter().all(|&key| same(&earlier[key], &now[key]));
            // A card's name does not hold the threads, so of several such rows the one with as many is taken.
            let earlier =
                self.rows.iter().filter(is_same).min_by_key(|earlier| !same(&earlier["threads"], &now["threads"]));
            let name = format!("{}, sessions {}", row.subject, row.sessions);
            let Some((earlier, (then_p50, then_rate))) = earlier.zip(earlier.and_then(speeds)) else {
                lines.push(vec![name, "not in the baseline".into()]);
                continue;
            };
            let latency = row.figures.latency_ms.p50 / then_p50;
            let throughput = row.figures.images_per_second / then_rate;
            let regressed = latency.max(throughput.recip()) > 1.0 + tolerance;
            let notes = [(regressed, " REGRESSION"), (earlier["hardware"] != now["hardware"], " (other hardware)")];
            let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
            lines.push(vec![name, format!("p50 ×{latency:.3}, throughput ×{throughput:.3}{notes}")]);
            compared += 1;
            regressions += usize::from(regressed);
        }
        say(table(&lines, 2).trim_end());
        ensure!(compared > 0, Error::file(&self.path, format!("has no row with the same {}", IDENTITY.join(", "))));
        ensure!(
            regressions == 0,
            "{regressions} of {compared} rows are over {:.0}% slower than in {}",
            100.0 * tolerance,
            self.path.display()
        );
        Ok(())
    }
}
