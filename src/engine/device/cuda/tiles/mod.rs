//! The tiles of the tensor-core kernels. Each is one compiled form of its file, and `build.rs` uses this module too.

mod table;

pub use table::{Layer, Pick, picks};

/// The type of a tile's activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F16,
    Bf16,
    /// int8
    U8,
}

impl Element {
    pub fn size(self) -> usize {
        if self == Self::U8 { 1 } else { 2 }
    }

    /// The name that the kernels have for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::U8 => "u8",
        }
    }
}

/// A tile of `kernels/stem.cu`, in pooled pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StemTile {
    pub down: usize,
    pub across: usize,
    pub warps: usize,
    /// How many blocks fit a multiprocessor.
    pub blocks: usize,
}

/// A tile of `kernels/latency_conv.cu`. It suits sums of exactly one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LatencyTile {
    /// A warp has this many times 16 pixels.
    pub mt: usize,
    /// A warp has this many times 8 filters.
    pub nt: usize,
    /// The warps that lie side by side along the filters.
    pub wn: usize,
    /// The warps that share the sum.
    pub wk: usize,
    /// Each of those takes so many taps of so many chunks.
    pub taps: usize,
    pub chunks: usize,
}

impl LatencyTile {
    /// The channels that four threads load at once.
    pub const CHUNK_BYTES: usize = 64;

    pub fn rows(self) -> usize {
        16 * self.mt
    }

    pub fn columns(self) -> usize {
        8 * self.nt * self.wn
    }

    /// The channels that a warp takes of each of its taps.
    pub fn band_bytes(self) -> usize {
        Self::CHUNK_BYTES * self.chunks
    }

    pub fn sum_bytes(self) -> usize {
        self.wk * self.taps * self.band_bytes()
    }
}

/// A tile of `kernels/hopper_conv.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HopperTile {
    /// A warpgroup has this many times 64 pixels.
    pub mt: usize,
    pub columns: usize,
    /// The two warpgroups take tiles in turn, instead of sharing each.
    pub alternate: bool,
    /// The bytes of the sum in one stage of the ring: 64 or 128.
    pub depth: usize,
}

impl HopperTile {
    pub fn rows(self) -> usize {
        64 * self.mt * if self.alternate { 1 } else { 2 }
    }

    fn stage_bytes(self) -> usize {
        (self.rows() + self.columns) * self.depth
    }

    fn stages(self) -> usize {
        (220_000 / self.stage_bytes()).min(12)
    }
}

/// Which kernel a tile is of, and its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Stem(StemTile),
    Latency(LatencyTile),
    Hopper(HopperTile),
    /// `kernels/head.cu`, on a square trunk.
    Head {
        side: usize,
    },
}

/// A tensor-core kernel at one type and one set of sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub element: Element,
    pub form: Form,
}

impl Tile {
    /// Every tile that is built in.
    pub fn shipped() -> Vec<Self> {
        let mut tiles = Vec::new();
        for pick in picks() {
            if !tiles.contains(&pick.tile) {
                tiles.push(pick.tile);
            }
        }
        tiles
    }

    /// The name of its `.cu` file.
    pub fn family(self) -> &'static str {
        match self.form {
            Form::Stem(_) => "stem",
            Form::Latency(_) => "latency_conv",
            Form::Hopper(_) => "hopper_conv",
            Form::Head { .. } => "head",
        }
    }

    /// The one kernel in that file.
    pub fn kernel(self) -> &'static str {
        match self.form {
            Form::Stem(_) => "convolve_and_pool",
            Form::Latency(_) | Form::Hopper(_) => "convolve",
            Form::Head { .. } => "classify",
        }
    }

    /// Its sizes, under the names that the kernel knows them by.
    pub fn constants(self) -> Vec<(&'static str, usize)> {
        match self.form {
            Form::Stem(StemTile { down, across, warps, blocks }) => {
                vec![("DOWN", down), ("ACROSS", across), ("WARPS", warps), ("BLOCKS", blocks)]
            }
            Form::Latency(LatencyTile { mt, nt, wn, wk, taps, chunks }) => {
                vec![("MT", mt), ("NT", nt), ("WN", wn), ("WK", wk), ("TAPS", taps), ("CHUNKS", chunks)]
            }
            Form::Hopper(tile) => vec![
                ("MT", tile.mt),
                ("COLUMNS", tile.columns),
                ("ALTERNATE", tile.alternate.into()),
                ("DEPTH", tile.depth),
                ("STAGES", tile.stages()),
            ],
            Form::Head { side } => vec![("SIDE", side)],
        }
    }

    /// Its type and its constants, such as `f16_2x4x1x3x3x2`.
    pub fn variant(self) -> String {
        let sizes: Vec<String> = self.constants().iter().map(|(_, value)| value.to_string()).collect();
        format!("{}_{}", self.element.name(), sizes.join("x"))
    }

    /// The dynamic shared memory of a block. The kernel asserts that it is enough.
    pub fn shared_bytes(self) -> usize {
        match self.form {
            Form::Stem(_) => 0,
            Form::Latency(tile) => {
                let padding = if tile.columns().is_multiple_of(16) { 8 } else { 0 };
                4 * tile.wk * tile.rows() * (tile.columns() + padding)
            }
            Form::Hopper(tile) => tile.stages() * tile.stage_bytes() + 1280,
            Form::Head { side } => (14_272 + 2432 * side + 676 * side * side).next_multiple_of(16),
        }
    }
}

impl std::fmt::Display for Tile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}::{}", self.family(), self.variant())
    }
}
