//! What the compiler's output says of each kernel. `build.rs` uses this file too.

/// The kind of a kernel's parameter, as far as PTX tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Pointer,
    Int,
    Float,
    /// A structure of so many bytes, passed by value.
    Bytes(usize),
    Other,
}

/// What `await_predecessors()` of `kernels/intrinsics.cuh` leaves in the PTX for every target.
pub const WAIT_MARK: &str = "// c2net awaits its inputs";

/// One kernel of a compiled unit.
pub struct Signature {
    /// Such as `c2net::norm::bf16x8::apply`.
    pub name: String,
    pub symbol: String,
    pub parameters: Vec<Parameter>,
    /// The size of its blocks.
    pub threads: usize,
    /// It calls `await_predecessors()`.
    pub waits: bool,
}

/// All of a PTX text that [`signatures`] reads, which is a small part of it.
pub fn outline(ptx: &str) -> String {
    let outline_of = |entry: &str| {
        let declaration = entry.split('{').next().unwrap_or_default();
        let mark = if entry.contains(WAIT_MARK) { WAIT_MARK } else { "" };
        format!(".entry {declaration}{{{mark}}}\n")
    };
    ptx.split(".entry ").skip(1).map(outline_of).collect()
}

fn array_length(declaration: &str) -> Option<usize> {
    declaration.split_once('[')?.1.split_once(']')?.0.parse().ok()
}

/// The kernels that a PTX text defines.
pub fn signatures(ptx: &str) -> Vec<Signature> {
    let parameter = |declaration: &str| match declaration.split_whitespace().nth(1) {
        Some(".u64") => Parameter::Pointer,
        Some(".u32") => Parameter::Int,
        Some(".f32") => Parameter::Float,
        Some(".align") => array_length(declaration).map_or(Parameter::Other, Parameter::Bytes),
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

/// What one kernel takes of a multiprocessor.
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
    let mut rest = symbol.strip_prefix("_ZN")?;
    let mut parts = Vec::new();
    while !rest.starts_with('E') {
        let (length, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let part;
        (part, rest) = tail.split_at_checked(length.parse().ok()?)?;
        parts.push(part);
    }
    Some(parts.join("::"))
}
