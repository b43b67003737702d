use serde::{Deserialize, Serialize};

/// What a run measured in each finished epoch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub columns: Vec<String>,
    pub epochs: Vec<Vec<f64>>,
}

impl History {
    pub fn push(&mut self, measures: Vec<(String, f64)>) {
        let (columns, values): (Vec<String>, _) = measures.into_iter().unzip();
        // A resumed run can have fewer measures, where every validation image has turned out to copy a training image.
        for epoch in self.epochs.iter_mut().filter(|_| columns != self.columns) {
            let earlier = |name| self.columns.iter().position(|column| column == name).map_or(0.0, |at| epoch[at]);
            *epoch = columns.iter().map(earlier).collect();
        }
        self.columns = columns;
        self.epochs.push(values);
    }

    pub fn write_csv(&self, file: &mut dyn std::io::Write) -> std::io::Result<()> {
        let mut csv = csv::Writer::from_writer(file);
        csv.write_record(std::iter::once("epoch").chain(self.columns.iter().map(String::as_str)))?;
        for (index, values) in self.epochs.iter().enumerate() {
            csv.write_record(
                std::iter::once((index + 1).to_string()).chain(values.iter().map(|&value| (value as f32).to_string())),
            )?;
        }
        csv.flush()
    }

    /// The columns that `wanted` accepts, each with its value by epoch.
    pub(super) fn series(&self, wanted: impl Fn(&str) -> bool) -> Vec<(&str, Vec<f64>)> {
        let columns = self.columns.iter().enumerate().filter(|(_, name)| wanted(name));
        columns.map(|(index, name)| (name.as_str(), self.epochs.iter().map(|epoch| epoch[index]).collect())).collect()
    }
}
