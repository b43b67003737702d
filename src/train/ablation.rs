//! The C2Net paper's ablations on FGSC-23, its Tables 1 and 3 to 5, as runs that differ in a few settings.

use toml::{Table, Value};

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
    /// Every variant starts from the paper's whole head, whatever else is given.
    pub fn settings(&self) -> Table {
        let mut settings =
            toml::toml! { head = "c2net" heads = 16 proxies = 2 frm = true log_dec = true log_agg = true };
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
        settings
    }
}
