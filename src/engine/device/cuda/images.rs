//! The kernels as `build.rs` embedded them, and their signatures as the compiler saw them.

pub struct Image {
    /// The name of the `.cu` file.
    pub family: &'static str,
    deflated_ptx: &'static [u8],
    pub cubins: &'static [Cubin],
}

pub struct Cubin {
    /// 90 for sm_90.
    pub target: u32,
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
}

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Pointer,
    Int,
    Float,
    Other,
}

/// What `await_inputs()` of `kernels/intrinsics.cuh` leaves in the PTX for every target.
pub const WAIT_MARK: &str = "// c2net awaits its inputs";

pub struct Signature {
    /// Such as `c2net::norm::bf16x8::apply`.
    pub name: String,
    pub symbol: String,
    pub parameters: Vec<Parameter>,
    /// The size of its blocks.
    pub threads: usize,
    /// It calls `await_inputs()`.
    pub waits: bool,
}

/// The kernels that a PTX text defines.
pub fn signatures(ptx: &str) -> Vec<Signature> {
    let parameter = |declaration: &str| match declaration.split_whitespace().nth(1) {
        Some(".u64") => Parameter::Pointer,
        Some(".u32") => Parameter::Int,
        Some(".f32") => Parameter::Float,
        _ => Parameter::Other,
    };
    let signature = |entry: &str| {
        let (symbol, declarations) = entry.split_once(')')?.0.split_once('(')?;
        let bound = entry.split_once('{')?.0.split_once(".maxntid ").map_or("", |(_, bound)| bound);
        Some(Signature {
            name: demangle(symbol)?,
            symbol: symbol.to_owned(),
            waits: entry.contains(WAIT_MARK),
            parameters: declarations.split(',').map(parameter).collect(),
            threads: bound.split([',', '\n']).next()?.trim().parse().unwrap_or(0),
        })
    };
    ptx.split(".entry ").skip(1).filter_map(signature).collect()
}

#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub registers: usize,
    /// Static shared memory only.
    pub shared_bytes: usize,
    /// Spilled registers, and anything else that went to the stack.
    pub spill_bytes: usize,
}

/// What the compiler's `log` says of one kernel.
pub fn resources(log: &str, symbol: &str) -> Option<Resources> {
    let report = log.split_once(&format!("Function properties for {symbol}\n"))?.1.split("Compiling entry").next()?;
    let before = |words: &str| report.split_once(words)?.0.rsplit(' ').next()?.parse().ok();
    Some(Resources {
        registers: before(" registers")?,
        shared_bytes: before(" bytes smem").unwrap_or(0),
        spill_bytes: before(" bytes stack frame")?,
    })
}

/// The name of a plain function in namespaces: `_ZN`, each part after its length, then `E`.
fn demangle(symbol: &str) -> Option<String> {
    let (mut rest, mut parts) = (symbol.strip_prefix("_ZN")?, Vec::new());
    while !rest.starts_with('E') {
        let (length, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let part;
        (part, rest) = tail.split_at_checked(length.parse().ok()?)?;
        parts.push(part);
    }
    Some(parts.join("::"))
}
