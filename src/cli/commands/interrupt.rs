//! Ctrl-C during training.

use crate::cli::shared::say;
use crate::train::Ending;
use anyhow::Result;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

/// The shell's status for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// From here on, the first Ctrl-C only sets this flag.
pub fn watch() -> Result<&'static AtomicBool> {
    static STOP: AtomicBool = AtomicBool::new(false);
    ctrlc::set_handler(|| {
        if STOP.swap(true, Ordering::Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
        say("\nstopping after this step; press Ctrl-C again to stop at once");
    })?;
    Ok(&STOP)
}

/// `resumer` is what goes on with the run.
pub fn status(ending: Ending, resumer: &str) -> ExitCode {
    if ending == Ending::Finished {
        return ExitCode::SUCCESS;
    }
    say(&format!("stopped with a checkpoint; {resumer} goes on from here"));
    ExitCode::from(INTERRUPTED)
}
