//! From a launch's arguments to the bytes that its kernel is given.

use super::{Arg, Arguments, Cuda, DeviceMemory};
use crate::engine::Result;
use crate::engine::device::Operands;

/// One argument, in its first bytes. It is aligned for a tensor map.
#[repr(C, align(64))]
pub(super) struct Cell([u8; 192]);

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
            Arg::Address(value) | Arg::Int(value) => value,
            Arg::Float(value) => value.to_bits() as usize,
            Arg::Table(ref rows) => {
                let words = self.words(rows.iter().flat_map(Arguments::values))?;
                let table = self.cuda.allocate(8 * words.len())?;
                let address = table.address();
                self.tables.push(table);
                self.cuda.upload(address, bytemuck::cast_slice(&words))?;
                address
            }
            Arg::Struct(_) | Arg::TensorMap(_) => unreachable!("{argument:?} is more than a word"),
        } as u64)
    }

    pub fn words<'a>(&mut self, arguments: impl IntoIterator<Item = &'a Arg>) -> Result<Vec<u64>> {
        arguments.into_iter().map(|argument| self.word(argument)).collect()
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
                for field in fields.values() {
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
