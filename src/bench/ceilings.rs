use crate::engine::device::cuda::{Convolutions, Cuda, CudaOptions};
use crate::engine::program::Placement;
use crate::engine::{DType, Device, Program, Result, Spec, Tape};

/// The most that a device was seen to do.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Ceilings {
    pub f32_gflops: f64,
    /// The rate in the precision of the convolutions.
    pub convolution_gflops: f64,
    /// Bytes read plus bytes written.
    pub gigabytes_per_second: f64,
}

impl Ceilings {
    /// Takes a second or two. `dtype` is the precision of the convolutions.
    pub fn measure(device: &Device, dtype: DType) -> Result<Self> {
        let gflops = |dtype| {
            let rate = match device.micro_kernel_rate(dtype)? {
                Some(rate) => rate,
                // Our use of cuDNN has no int8, and every supported card multiplies bytes twice as fast as halves.
                None if dtype == DType::U8 => 2.0 * large_product_rate(device, DType::F16)?,
                None => large_product_rate(device, dtype)?,
            };
            Result::Ok(rate / 1e9)
        };
        let f32_gflops = gflops(DType::F32)?;
        let convolution_gflops = if dtype == DType::F32 { f32_gflops } else { gflops(dtype)? };
        Ok(Self { f32_gflops, convolution_gflops, gigabytes_per_second: device.copy_bandwidth(512 << 20)? / 1e9 })
    }

    /// The compute ceiling for work in this type.
    pub fn gflops(&self, arithmetic: DType) -> f64 {
        if arithmetic == DType::F32 { self.f32_gflops } else { self.convolution_gflops }
    }
}

/// A 16384 × 4096 × 4096 matrix product on random values, as a 1×1 convolution.
fn large_product_rate(device: &Device, dtype: DType) -> Result<f64> {
    // It is cuDNN's, whichever convolutions the device has been told to use.
    let with_cudnn = |cuda: &Cuda| {
        Device::cuda(cuda.card.ordinal, CudaOptions { convolutions: Convolutions::Cudnn, ..cuda.options.clone() })
    };
    let device = &device.as_cuda().map_or(Ok(device.clone()), with_cudnn)?;
    let mut tape = Tape::new();
    let key = tape.input(Spec::new(DType::U32, &[4]));
    let x = tape.uniform(key, 0, &[1, 128, 128, 4096])?;
    let filter = tape.uniform(key, 1, &[4096, 1, 1, 4096])?;
    let y = tape.cast(x, dtype).and_then(|x| tape.conv(x, filter, 1, 0))?;
    // Only its mean is kept, so that the result needs no pinned memory.
    tape.mean_pool(y).map(|mean| tape.output(mean))?;
    let mut program = Program::new(device, tape)?;
    let mut best = 0.0;
    program.write(key, &[0_u32; 4])?;
    for _ in 0..6 {
        let seconds = program.run_timed()?;
        best =
            program.steps().iter().zip(seconds).map(|(step, seconds)| step.flops as f64 / seconds).fold(best, f64::max);
    }
    Ok(best)
}

/// Pushes everything out of a device's caches, by going through more memory than they hold.
pub struct CacheFlush(Program);

impl CacheFlush {
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        let mut tape = Tape::new();
        let x = tape.input(Spec::f32(&[bytes.div_ceil(8)]));
        tape.convert(x, 2.0, DType::F32).map(|y| tape.output(y))?;
        Ok(Self(Program::with_tapes(device, vec![tape], Placement::Isolated)?))
    }

    pub fn run(&mut self) -> Result<()> {
        self.0.run()
    }
}
