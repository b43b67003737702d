use std::fmt;

/// A family of micro-kernels, chosen at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// Plain Rust, which the compiler vectorises for the target's baseline.
    Portable,
    Avx2,
    /// AVX2 with the `vpdpbusd` dot product of bytes.
    Avx2Vnni,
    Avx512,
    Avx512Vnni,
    /// AVX-512 with that and the `vdpbf16ps` dot product.
    Avx512Bf16,
    /// The tiles and packing of [`Isa::Avx512Bf16`] on plain arrays: slow, but it runs on any processor.
    Avx512Emulated,
}

/// The processor's maker, where speeds differ by that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Amd,
    Other,
}

impl Maker {
    pub fn of_this_processor() -> Self {
        // Only AMD's processors have SSE4a.
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("sse4a") {
            return Self::Amd;
        }
        Self::Other
    }
}

impl Isa {
    /// Best first.
    pub const ALL: [Self; 7] = [
        Self::Avx512Bf16,
        Self::Avx512Vnni,
        Self::Avx512,
        Self::Avx2Vnni,
        Self::Avx2,
        Self::Portable,
        Self::Avx512Emulated,
    ];

    /// The fastest family that this processor can run.
    pub fn best() -> Self {
        Self::ALL.into_iter().find(|isa| isa.is_available()).unwrap_or(Self::Portable)
    }

    pub fn is_available(self) -> bool {
        match self {
            Self::Portable | Self::Avx512Emulated => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni => Self::Avx2.is_available() && is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.is_available() && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.is_available() && is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => Self::Avx512Vnni.is_available() && is_x86_feature_detected!("avx512bf16"),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }

    /// Whether it includes AVX2 and FMA.
    pub fn has_avx2(self) -> bool {
        !matches!(self, Self::Portable | Self::Avx512Emulated)
    }

    /// Whether it has an instruction for pairs of bf16.
    pub fn multiplies_bf16(self) -> bool {
        matches!(self, Self::Avx512Bf16 | Self::Avx512Emulated)
    }

    /// AMD's `vdpbf16ps` does twice the work of an FMA in the same time, and Intel's is slower than the two FMAs. This is
    /// a rule and not a timing, so that a processor gives the same answers on every start.
    pub fn is_faster_in_bf16(self, maker: Maker) -> bool {
        self == Self::Avx512Bf16 && maker == Maker::Amd
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx2Vnni => "avx2-vnni",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512-vnni",
            Self::Avx512Bf16 => "avx512-bf16",
            Self::Avx512Emulated => "avx512-emulated",
        }
    }

    /// Runs `work`, which must be `#[inline(always)]`, compiled for the best vectors of this processor.
    #[inline(always)]
    pub fn with_best_vectors(work: impl FnOnce()) {
        // SAFETY: the best family is an available one.
        unsafe { Self::best().vectorised(work) }
    }

    /// Runs `work`, which must be `#[inline(always)]`, compiled for AVX2 where this family has it.
    /// The loops that go through here wait for memory, so wider vectors would not help them.
    ///
    /// # Safety
    /// The family must be available.
    #[inline(always)]
    pub(super) unsafe fn vectorised(self, work: impl FnOnce()) {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2() {
            #[target_feature(enable = "avx2,fma")]
            fn with_avx2(work: impl FnOnce()) {
                work();
            }
            // SAFETY: each of these families is available only with AVX2 and FMA.
            return unsafe { with_avx2(work) };
        }
        work();
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl std::str::FromStr for Isa {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || format!("expected one of {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|isa| isa.name() == name).ok_or_else(known)
    }
}
