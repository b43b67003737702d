//! A launch's arguments. Each has the name of its parameter in the `.cu` file, so their order cannot be wrong.

use super::TensorMap;
use super::declarations::{Declaration, fields};
use super::signatures::Parameter;
use crate::engine::device::Operands;

/// One argument, before the op's tensors have addresses.
#[derive(Clone, Debug)]
pub enum Arg {
    Input(usize),
    /// An input that the kernel reads before its wait. It then starts early only if the program never writes that input.
    Weights(usize),
    Output(usize),
    /// So many bytes into the op's scratch.
    Scratch(usize),
    /// A pointer to memory that is none of the op's tensors.
    Address(usize),
    Null,
    /// A pointer to an array of structures in device memory. Each of their fields takes eight bytes.
    Table(Vec<Arguments>),
    Int(usize),
    Float(f32),
    /// A structure that is passed by value.
    Struct(Arguments),
    TensorMap(TensorMap),
}

/// An op's first inputs, to be named by a pattern: `let [x, bias] = inputs();`.
pub fn inputs<const N: usize>() -> [Arg; N] {
    std::array::from_fn(Arg::Input)
}

/// An op's first outputs, to be named in the same way.
pub fn outputs<const N: usize>() -> [Arg; N] {
    std::array::from_fn(Arg::Output)
}

macro_rules! conversions {
    ($($value:ident: $type:ty => $arg:expr;)*) => {$(
        impl From<$type> for Arg {
            fn from($value: $type) -> Self {
                $arg
            }
        }
    )*};
}

conversions! {
    count: usize => Self::Int(count);
    flag: bool => Self::Int(flag.into());
    value: f32 => Self::Float(value);
    values: [f32; 3] => Self::Struct(Arguments(values.map(|value| ("", value.into())).into()));
    fields: Arguments => Self::Struct(fields);
    map: TensorMap => Self::TensorMap(map);
}

impl Arg {
    /// Null unless `present`.
    pub fn when(self, present: bool) -> Self {
        if present { self } else { Self::Null }
    }

    /// The kind of parameter that takes it.
    pub(super) fn parameter(&self) -> Parameter {
        match self {
            Self::Int(_) => Parameter::Int,
            Self::Float(_) => Parameter::Float,
            Self::Struct(_) | Self::TensorMap(_) => Parameter::Bytes(self.size()),
            _ => Parameter::Pointer,
        }
    }

    pub(super) fn alignment(&self) -> usize {
        match self {
            Self::Struct(fields) => fields.values().map(Self::alignment).max().unwrap_or(1),
            Self::TensorMap(_) => 64,
            _ => self.size(),
        }
    }

    /// As C++ lays it out.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Int(_) | Self::Float(_) => 4,
            Self::TensorMap(_) => 128,
            Self::Struct(fields) => {
                let append = |end: usize, field: &Self| end.next_multiple_of(field.alignment()) + field.size();
                fields.values().fold(0, append).next_multiple_of(self.alignment())
            }
            _ => 8,
        }
    }

    /// Whether all that the kernel reads of it before its wait stays the same throughout the program.
    pub(super) fn is_safe_to_read_early(&self, operands: &Operands) -> bool {
        match self {
            Self::Weights(input) => operands.inputs[*input].is_constant,
            Self::Struct(fields) => fields.values().all(|field| field.is_safe_to_read_early(operands)),
            _ => true,
        }
    }
}

/// The arguments of a kernel, or the fields of a structure, by name. `arguments!` makes them.
#[derive(Clone, Debug, Default)]
pub struct Arguments(pub Vec<(&'static str, Arg)>);

/// `arguments! { x, rows: self.rows }` is written like a struct's fields, in any order.
macro_rules! arguments {
    ($($name:ident $(: $value:expr)?),* $(,)?) => {
        $crate::engine::device::cuda::Arguments(vec![$(
            (stringify!($name), Clone::clone(&$crate::engine::device::cuda::arguments!(@value $name $($value)?)).into())
        ),*])
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}
pub(crate) use arguments;

impl Arguments {
    /// These and `more` together.
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Arg> {
        self.0.iter().map(|(_, value)| value)
    }

    /// Puts them in the order that `kernels/<family>.cu` declares, and does so for the structures among them.
    pub(super) fn arrange(&mut self, declared: &[Declaration], family: &str) -> Result<(), String> {
        let place = |name: &str| declared.iter().position(|declaration| declaration.name == name);
        self.0.sort_by_key(|(name, _)| place(name));
        let given: Vec<&str> = self.0.iter().map(|(name, _)| *name).collect();
        let expected: Vec<&str> = declared.iter().map(|declaration| declaration.name).collect();
        if given != expected {
            return Err(format!("takes {expected:?}, and was given {given:?}"));
        }
        for ((_, value), declaration) in self.0.iter_mut().zip(declared) {
            let structures = match value {
                Arg::Struct(structure) => std::slice::from_mut(structure),
                Arg::Table(rows) => rows,
                _ => continue,
            };
            // An array of numbers has no fields, and keeps its order.
            if let Some(fields) = fields(family, declaration.type_name) {
                structures.iter_mut().try_for_each(|structure| structure.arrange(&fields, family))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::declarations::parameters;
    use super::*;

    #[test]
    fn arguments_take_the_places_of_their_names_and_a_wrong_name_is_refused() {
        let declared = parameters("sums", "rows").unwrap();
        let [matrix, totals] = inputs();
        let mut shuffled = arguments! { columns: 3_usize, totals, row_count: 2_usize, matrix };
        shuffled.arrange(&declared, "sums").unwrap();
        assert_eq!(format!("{:?}", shuffled.values().collect::<Vec<_>>()), "[Input(0), Input(1), Int(2), Int(3)]");
        let mut misnamed = arguments! { columns: 3_usize, totals, rows: 2_usize, matrix };
        assert!(misnamed.arrange(&declared, "sums").unwrap_err().contains("row_count"));
    }
}
