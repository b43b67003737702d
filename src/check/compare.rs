//! Runs a case on a device, and holds each op's results against its f64 reference.

use super::{Case, Recording, Verdict};
use crate::engine::ops::conv::ConvFilterGrad;
use crate::engine::ops::conv::quantized::Quantize;
use crate::engine::ops::elementwise::Combine;
use crate::engine::program::Placement;
use crate::engine::tape::{Node, Source, Tolerance, Values, formula, values_of};
use crate::engine::{DType, Device, HostTensor, Program, Result, Tape, Tensor};

fn tolerance(tape: &Tape, node: &Node, result: Tensor) -> Tolerance {
    let is_fused_away =
        |tensor: &Tensor| matches!(tape.values[tensor.id].source, Source::Computed) && !tape.outputs.contains(tensor);
    if node.op_as::<Quantize>().is_some() && is_fused_away(&node.inputs[0]) {
        // The CPU's stem gives bytes from weights in i16, which adds a little to the half level of rounding.
        return Tolerance::Absolute(0.6);
    }
    // cuDNN rounds a 16-bit convolution's filter gradient to its type.
    let rounded = if node.op_as::<ConvFilterGrad>().is_some() { node.inputs[0] } else { result };
    Tolerance::of(&*node.op, tape.spec(rounded).dtype)
}

impl Recording {
    fn replay(&self, inputs: &[Option<HostTensor>]) -> Result<Program> {
        let mut program = Program::with_tapes(&self.device, vec![self.tape.clone()], Placement::Isolated)?;
        for (id, (value, contents)) in self.tape.values.iter().zip(inputs).enumerate() {
            match (&value.source, contents) {
                (Source::State(state), Some(contents)) => state.write::<f32>(bytemuck::cast_slice(contents.bytes()))?,
                (_, Some(contents)) => program.write_host(Tensor::at(id), contents)?,
                (_, None) => {}
            }
        }
        program.run()?;
        Ok(program)
    }
}

impl Case {
    /// The case compiled, with its inputs in place, after one replay.
    pub fn program(&self, device: &Device) -> Result<Program> {
        let recording = self.record(device)?;
        recording.replay(&recording.draw(&self.name))
    }

    /// Every tensor that the case leaves on `device`, for comparing runs bit for bit.
    pub fn results(&self, device: &Device) -> Result<Vec<HostTensor>> {
        let recording = self.record(device)?;
        let mut program = recording.replay(&recording.draw(&self.name))?;
        recording.tape.outputs.iter().map(|&output| program.read_host(output)).collect()
    }

    /// Runs the case on `device`, and holds each op against its reference.
    pub fn check(&self, device: &Device) -> Result<Verdict> {
        let recording = self.record(device)?;
        let tape = &recording.tape;
        let inputs = recording.draw(&self.name);
        let mut program = recording.replay(&inputs)?;
        let mut values: Vec<Option<Values>> = inputs.into_iter().map(|input| input.map(values_of)).collect();
        let mut verdict = Verdict::default();
        for node in &tape.nodes {
            let inputs: Vec<Values> = node.inputs.iter().flat_map(|input| values[input.id].clone()).collect();
            let results = node.outputs.iter().copied().chain(node.updated());
            let references = node.op.reference(&inputs);
            assert_eq!(references.len(), node.outputs.len() + node.updated().count(), "the reference of {:?}", node.op);
            for (number, (result, expected)) in results.zip(references).enumerate() {
                if !tape.outputs.contains(&result) {
                    // A fused sum is still rounded to its type, which shows in the f32 totals that follow.
                    let dtype = if node.op_as::<Combine>().is_some() { tape.spec(result).dtype } else { DType::F32 };
                    values[result.id] = Some(formula(move |index| dtype.round(expected(index))));
                    continue;
                }
                let found = program.read_host(result)?;
                let place = |index| format!("element {index} of result {number} of {:?}", node.op);
                verdict.compare(&found, &expected, tolerance(tape, node, result), self.samples, &place);
                values[result.id] = Some(values_of(found));
            }
        }
        Ok(verdict)
    }
}
