//! From a launch's arguments to the bytes that its kernel is given.

use super::recipe::Arg;
use super::signatures::Parameter;
use super::{Cuda, DeviceMemory};
use crate::engine::Result;
use crate::engine::device::Operands;

/// One argument, in its first bytes. It is aligned for a tensor map.
#[repr(C, align(64))]
pub(super) struct Cell([u8; 192]);

impl Arg {
    pub(super) fn parameter(&self) -> Parameter {
        match self {
            Self::Int(_) => Parameter::Int,
            Self::Float(_) => Parameter::Float,
            Self::Struct(_) | Self::TensorMap(_) => Parameter::Bytes(self.size()),
            _ => Parameter::Pointer,
        }
    }

    fn alignment(&self) -> usize {
        match self {
            Self::Struct(fields) => fields.iter().map(Self::alignment).max().unwrap_or(1),
            Self::TensorMap(_) => 64,
            _ => self.size(),
        }
    }

    /// As C++ lays it out.
    fn size(&self) -> usize {
        match self {
            Self::Int(_) | Self::Float(_) => 4,
            Self::TensorMap(_) => 128,
            Self::Struct(fields) => {
                let append = |end: usize, field: &Self| end.next_multiple_of(field.alignment()) + field.size();
                fields.iter().fold(0, append).next_multiple_of(self.alignment())
            }
            _ => 8,
        }
    }

    /// Whether all that the kernel reads of it before its wait stays the same throughout the program.
    pub(super) fn is_safe_to_read_early(&self, operands: &Operands) -> bool {
        match self {
            Self::Weights(input) => operands.inputs[*input].is_constant,
            Self::Struct(fields) => fields.iter().all(|field| field.is_safe_to_read_early(operands)),
            _ => true,
        }
    }
}

/// Gives one step's arguments their addresses. The context is current.
pub(super) struct Binder<'a> {
    pub cuda: &'a Cuda,
    pub operands: &'a Operands,
    /// What tables are allocated goes here.
    pub tables: &'a mut Vec<DeviceMemory>,
}

impl Binder<'_> {
    /// A pointer's address, or a number's bits.
    pub fn word(&mut self, argument: &Arg) -> Result<u64> {
        Ok(match *argument {
            Arg::Input(index) | Arg::Weights(index) => self.operands.inputs[index].address,
            Arg::Output(index) => self.operands.outputs[index].address,
            Arg::Scratch(offset) => self.operands.scratch + offset,
            Arg::Null => 0,
            Arg::Int(value) => value,
            Arg::Float(value) => value.to_bits() as usize,
            Arg::Table(ref entries) => {
                let words = self.words(entries)?;
                let table = self.cuda.allocate(8 * words.len())?;
                let address = table.address();
                self.tables.push(table);
                self.cuda.upload(address, bytemuck::cast_slice(&words))?;
                address
            }
            Arg::Struct(_) | Arg::TensorMap(_) => unreachable!("{argument:?} is more than a word"),
        } as u64)
    }

    pub fn words(&mut self, arguments: &[Arg]) -> Result<Vec<u64>> {
        arguments.iter().map(|argument| self.word(argument)).collect()
    }

    pub fn cell(&mut self, argument: &Arg) -> Result<Cell> {
        let mut cell = Cell([0; _]);
        self.write(argument, &mut cell.0)?;
        Ok(cell)
    }

    fn write(&mut self, argument: &Arg, target: &mut [u8]) -> Result<()> {
        let target = &mut target[..argument.size()];
        match argument {
            Arg::Struct(fields) => {
                let mut offset = 0_usize;
                for field in fields {
                    offset = offset.next_multiple_of(field.alignment());
                    self.write(field, &mut target[offset..])?;
                    offset += field.size();
                }
            }
            Arg::TensorMap(map) => {
                let encoded = map.encode(self.operands.inputs[map.input].address)?;
                target.copy_from_slice(bytemuck::cast_slice(&encoded.opaque));
            }
            _ => target.copy_from_slice(&self.word(argument)?.to_le_bytes()[..argument.size()]),
        }
        Ok(())
    }
}
