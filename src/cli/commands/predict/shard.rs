//! Splitting the images among processes. Every process lists them all, and takes every Nth.

/// A rank's variable and the count's. `mpirun`'s come first, because its ranks inherit Slurm's from the job. Only `srun`
/// sets the step's count; a batch script, which is one process, has a rank and the job's `SLURM_NTASKS`.
const LAUNCHERS: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];
/// It is set in the shell of `srun --pty`, whose other tasks do not run what is typed there.
const INTERACTIVE: &str = "SLURM_PTY_PORT";

/// This process's share of the images.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
    pub from_launcher: bool,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1, from_launcher: false };

    pub fn takes(&self, position: usize) -> bool {
        position % self.count == self.index
    }

    fn of([index, count]: [&str; 2], from_launcher: bool) -> Result<Self, String> {
        match (index.trim().parse(), count.trim().parse()) {
            (Ok(index), Ok(count)) if index < count => Ok(Self { index, count, from_launcher }),
            _ => Err(format!("{index}/{count} is no shard; of N shards the first is 0/N and the last N-1/N")),
        }
    }
}

impl std::str::FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text != "auto" {
            return Self::of(text.split_once('/').ok_or("expected I/N or auto")?.into(), false);
        }
        let set = |[rank, count]: [&str; 2]| std::env::var(rank).ok().zip(std::env::var(count).ok());
        let mut launchers = LAUNCHERS
            .into_iter()
            .filter(|[rank, _]| *rank != "SLURM_PROCID" || std::env::var_os(INTERACTIVE).is_none());
        let (rank, count) = launchers.find_map(set).ok_or("found no rank; run it under srun or mpirun, or give I/N")?;
        Self::of([&rank, &count], true)
    }
}
