use crate::cli::shared::{DeviceArgs, table};
use crate::engine::Device;
use crate::engine::device::cpu::Isa;
use crate::engine::device::cuda::images::{IMAGES, TOOLKIT};
use crate::engine::device::cuda::libraries::{self, dotted};
use crate::engine::device::cuda::{Card, CudaOptions, Notices, nvrtc::Nvrtc};
use crate::engine::program::retry_failed_tiles;
use crate::inference::{DeviceChoice, Kernels, verify};
use crate::models::pretrained;
use anyhow::Result;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

/// Tests the card afresh, whatever is remembered of it.
fn test_card(card: &Card, options: &CudaOptions, cpu: &Device, kernels: Kernels) -> Result<Device> {
    let device = Device::cuda(card.ordinal, options.clone())?;
    if kernels == Kernels::Own {
        retry_failed_tiles(&device)?;
    }
    verify(&device, cpu, kernels)?;
    Ok(device)
}

/// Fails only if the device that `--device` means cannot be used.
pub fn run(args: &DeviceArgs) -> Result<ExitCode> {
    let mut rows = vec![vec!["c2net".into(), env!("CARGO_PKG_VERSION").into()]];
    let mut row = |name: &str, finding: Result<String, String>| {
        rows.push(vec![name.into(), finding.unwrap_or_else(|cause| cause)])
    };
    let outcome =
        |tested: &Result<Device>| tested.as_ref().map_or_else(ToString::to_string, |_| "self-test passed".into());

    let cpu = args.cpu(args.threads())?;
    let tested_cpu = verify(&cpu, &Device::cpu_with(args.threads(), Isa::Portable)?, Kernels::Own)
        .map(|()| cpu.clone())
        .map_err(Into::into);
    row("processor", Ok(format!("{cpu}: {}", outcome(&tested_cpu))));
    let targets = IMAGES
        .first()
        .map(|image| image.cubins.iter().map(|cubin| format!("sm_{} ", cubin.target)).collect::<String>());
    let built_in = targets.map(|targets| format!("{targets}and PTX, from CUDA {}", dotted(TOOLKIT)));
    row("kernels", built_in.ok_or_else(|| "sources only; a GPU needs NVRTC at run time".into()));
    row(
        "driver",
        libraries::driver_version()
            .map(|version| format!("CUDA {}", dotted(version)))
            .map_err(|cause| cause.to_string()),
    );
    row(
        "cuDNN",
        libraries::cudnn().map(|cudnn| format!("{cudnn}, {}", cudnn.path.display())).map_err(|cause| cause.to_string()),
    );
    row("NVRTC", Nvrtc::load(u32::MAX).map(|nvrtc| format!("{}, {}", dotted(nvrtc.version()), nvrtc.path.display())));

    let mut tested_cards = Vec::new();
    match Card::all() {
        Ok(cards) => {
            for card in cards {
                let name = format!("cuda:{}", card.ordinal);
                let options = CudaOptions { notices: Arc::new(Notices::default()), ..args.cuda_options() };
                let [own, with_cudnn] =
                    [Kernels::Own, Kernels::Cudnn].map(|kernels| test_card(&card, &options, &cpu, kernels));
                row(
                    &name,
                    Ok(format!("{}, sm_{}, {} MiB", card.name, card.limits.capability, card.memory_bytes >> 20)),
                );
                row("  f16, bf16 and int8", Ok(outcome(&own)));
                row("  training and f32", Ok(outcome(&with_cudnn)));
                for notice in options.notices.all() {
                    row("", Ok(notice));
                }
                tested_cards.push(if args.inference_kernels() == Kernels::Own { own.ok() } else { with_cudnn.ok() });
            }
        }
        Err(cause) if libraries::driver_version().is_ok() => row("cuda", Err(cause.to_string())),
        Err(_) => {}
    }

    let cached: Vec<String> = pretrained::manifest()
        .into_iter()
        .filter(|(_, entry)| entry.cache_path().exists())
        .map(|(name, _)| name)
        .collect();
    let cached = if cached.is_empty() { "no weights yet".into() } else { cached.join(", ") };
    row("cache", Ok(format!("{}: {cached}", crate::files::cache_folder().display())));
    let card = |ordinal: usize| tested_cards.get(ordinal).cloned().flatten();
    let chosen = match args.device {
        DeviceChoice::Auto => card(0).or(tested_cpu.ok()),
        DeviceChoice::Cpu => tested_cpu.ok(),
        DeviceChoice::Cuda(ordinal) => card(ordinal),
    };
    let precision = args.precision()?;
    let chosen = chosen.ok_or_else(|| "nothing: see above".to_owned()).and_then(|device| {
        precision
            .for_inference(&device)
            .map(|dtype| format!("{device} in {}", crate::models::Precision::from(dtype)))
            .map_err(|cause| cause.to_string())
    });
    row("will use", chosen.clone());
    std::io::stdout().write_all(table(&rows, 2).as_bytes())?;
    Ok(if chosen.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
