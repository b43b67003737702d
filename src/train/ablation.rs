//! The C2Net paper's ablations on FGSC-23, its Tables 1 and 3 to 5, as runs that differ in a few settings.

use super::folder::{CHECKPOINT, SCORES};
use super::settings::to_table;
use super::{Ending, Request, Settings, Training, require_same};
use crate::data::DataSet;
use crate::engine::Device;
use crate::error::AtPath;
use crate::files::{read_text, read_text_within, require_empty, write_text};
use crate::progress::Progress;
use crate::report::Scores;
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use toml::{Table, Value};

const MARK: &str = "ablation.toml";

/// A row of the paper's tables.
pub struct Experiment {
    pub name: &'static str,
    pub tables: &'static [u8],
    /// Its overall and average accuracy, in percent.
    pub published: [f64; 2],
    changes: &'static [Change],
}

#[derive(Clone, Copy)]
enum Change {
    LinearHead,
    NoCounterfactual,
    NoDecoupling,
    NoFrm,
    NoAggregation,
    Maps(u8),
    Proxies(u8),
    PlainDec,
    PlainAgg,
}

/// Every row of the paper's four tables.
pub const EXPERIMENTS: [Experiment; 21] = {
    use Change::*;
    const fn row(
        name: &'static str,
        tables: &'static [u8],
        published: [f64; 2],
        changes: &'static [Change],
    ) -> Experiment {
        Experiment { name, tables, published, changes }
    }
    [
        row("baseline", &[1], [88.83, 88.66], &[LinearHead]),
        row("counterfactual", &[1], [90.78, 90.47], &[NoDecoupling, NoFrm, NoAggregation]),
        row("decoupling", &[1], [90.66, 90.37], &[NoCounterfactual, NoFrm, NoAggregation]),
        row("fdcam", &[1], [90.90, 90.63], &[NoFrm, NoAggregation]),
        row("counterfactual+fam", &[1], [90.90, 91.02], &[NoDecoupling]),
        row("decoupling+fam", &[1], [91.75, 91.32], &[NoCounterfactual]),
        row("frm", &[1], [91.02, 90.60], &[NoCounterfactual, NoDecoupling, NoAggregation]),
        row("aggregation", &[1], [90.53, 90.24], &[NoCounterfactual, NoDecoupling, NoFrm]),
        row("fam", &[1], [91.26, 90.96], &[NoCounterfactual, NoDecoupling]),
        row("fdcam+frm", &[1], [91.02, 91.39], &[NoAggregation]),
        row("fdcam+aggregation", &[1], [91.14, 91.13], &[NoFrm]),
        row("maps4", &[3], [90.66, 90.28], &[Maps(4)]),
        row("maps8", &[3], [90.90, 90.75], &[Maps(8)]),
        row("proxies1", &[4], [90.53, 90.08], &[Proxies(1)]),
        row("plain", &[5], [90.53, 89.71], &[PlainDec, PlainAgg]),
        row("log-dec", &[5], [91.38, 91.32], &[PlainAgg]),
        row("log-agg", &[5], [90.78, 90.65], &[PlainDec]),
        row("c2net", &[1, 3, 4, 5], [92.48, 91.43], &[]),
        row("maps32", &[3], [91.02, 90.71], &[Maps(32)]),
        row("proxies3", &[4], [90.78, 90.53], &[Proxies(3)]),
        row("proxies4", &[4], [90.53, 90.26], &[Proxies(4)]),
    ]
};

impl Experiment {
    /// Every variant starts from the paper's whole head, whatever else is `given`.
    fn settings(&self, given: &Table, seed: u32) -> Table {
        let mut settings = given.clone();
        settings.extend(toml::toml! { head = "c2net" heads = 16 proxies = 2 frm = true log_dec = true log_agg = true });
        for change in self.changes {
            let (key, value): (_, Value) = match *change {
                Change::LinearHead => ("head", "linear".into()),
                Change::NoCounterfactual => ("effect_weight", 0.0.into()),
                Change::NoDecoupling => ("fdcam_weight", 0.0.into()),
                Change::NoFrm => ("frm", false.into()),
                Change::NoAggregation => ("fam_weight", 0.0.into()),
                Change::Maps(maps) => ("heads", maps.into()),
                Change::Proxies(proxies) => ("proxies", proxies.into()),
                Change::PlainDec => ("log_dec", false.into()),
                Change::PlainAgg => ("log_agg", false.into()),
            };
            settings.insert(key.into(), value);
        }
        settings.insert("seed".into(), seed.into());
        settings
    }
}

/// A folder of runs that differ only as the experiments say.
pub struct Ablation<'a> {
    request: Request<'a>,
    first_seed: u32,
}

impl<'a> Ablation<'a> {
    /// `request.out` is new, or holds runs on the same data with the same settings.
    pub fn open(request: Request<'a>) -> Result<Self> {
        let settings = Settings::resolve(&request.given)?;
        let mark = request.out.join(MARK);
        let data = DataSet::read(request.data)?;
        if data.test.is_none() && data.validation.is_none() && settings.val_fraction == 0.0 {
            return Err(Error::file(request.data, "has no test or val folder to score; give a --val-fraction above 0"));
        }
        let ablation = Self { request, first_seed: settings.seed };
        match mark.exists() {
            true => {
                require_same(&ablation.description()?, &read_text(&mark)?.parse().at(&mark)?, "choose another --out")
            }
            false => require_empty(ablation.request.out),
        }?;
        Ok(ablation)
    }

    fn description(&self) -> Result<Table> {
        let data = self.request.data.canonicalize().at(self.request.data)?;
        let mut settings = self.request.given.clone();
        settings.insert("data".into(), data.to_string_lossy().as_ref().into());
        Ok(settings)
    }

    /// The scores of each split, by its name, after training the variant unless that is done. `None` if it was stopped.
    pub fn scores(
        &self,
        variant: &Experiment,
        repeat: u32,
        device: &Device,
        stop: &AtomicBool,
        progress: &dyn Progress,
    ) -> Result<Option<BTreeMap<String, Scores>>> {
        let seed = self.first_seed.wrapping_add(repeat);
        let folder = self.request.out;
        let out = &folder.join(variant.name).join(format!("seed-{seed}"));
        // Every setting is named, so that a finished run with the defaults of another release is not taken for this one.
        let given = to_table(&Settings::resolve(&variant.settings(&self.request.given, seed))?)?;
        let scores = out.join(SCORES);
        let checkpoint = out.join(CHECKPOINT);
        if !scores.exists() {
            progress.note(&format!("training {} with seed {seed}", variant.name));
        }
        if let Some(training) =
            Training::prepare(&Request { out, given, resume: true, ..self.request }, device, progress)?
        {
            write_text(&folder.join(MARK), &self.description()?.to_string())?;
            if training.run(stop, progress)? == Ending::Interrupted {
                return Ok(None);
            }
            // Dozens of them would fill a disk.
            std::fs::remove_file(&checkpoint).at(&checkpoint)?;
        }
        serde_json::from_str(&read_text_within(&scores, 64)?).map(Some).at(&scores)
    }
}
