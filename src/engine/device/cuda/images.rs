//! The kernels as `build.rs` embedded them.

/// One compiled [`Unit`](super::units::Unit).
pub struct Image {
    /// The unit's name.
    pub name: &'static str,
    /// The [`outline`](super::signatures::outline) of its PTX.
    pub outline: &'static str,
    /// The PTX is that of its oldest target.
    deflated_ptx: &'static [u8],
    pub cubins: &'static [Cubin],
}

/// A unit's machine code for one target.
pub struct Cubin {
    /// `90` for sm_90.
    pub target: &'static str,
    deflated: &'static [u8],
    /// The compiler's report of registers, shared memory and spills.
    pub log: &'static str,
}

fn inflate(deflated: &[u8]) -> Vec<u8> {
    miniz_oxide::inflate::decompress_to_vec(deflated).expect("build.rs deflated it")
}

impl Image {
    pub fn ptx(&self) -> String {
        String::from_utf8_lossy(&inflate(self.deflated_ptx)).into_owned()
    }
}

impl Cubin {
    pub fn code(&self) -> Vec<u8> {
        inflate(self.deflated)
    }

    /// 90 for sm_90 and sm_90a.
    pub fn capability(&self) -> u32 {
        self.target.trim_end_matches('a').parse().expect("NVRTC accepted the target")
    }

    /// Code runs on cards of its own major version and the same or a later minor one. Jetson's runs only on Jetson.
    pub fn runs_on(&self, capability: u32) -> bool {
        let own = self.capability();
        let exclusive = own == 87 || self.target.ends_with('a');
        own == capability || (!exclusive && own / 10 == capability / 10 && own < capability)
    }
}

/// Differs between any two builds whose sources or compilers for the kernels differ.
pub const BUILD: &str = env!("C2NET_BUILD");

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
