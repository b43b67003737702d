//! The Rust library, calibration, and the ONNX export.

use crate::support::{Workspace, encode, finish, oracle, seeded};
use c2net::engine::Device;
use c2net::engine::ops::crop::YuvMatrix;
use c2net::engine::random::Stream;
use c2net::inference::probe::{self, distance};
use c2net::models::Classifier;
use c2net::*;
use image::{DynamicImage, ImageBuffer, ImageFormat};
use proptest::prelude::*;
use serde_json::Value;
use std::sync::LazyLock;

const ON_CPU: ModelOptions = ModelOptions { device: DeviceChoice::Cpu, precision: Precision::F32 };

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let workspace = Workspace::new();
    workspace.model("model", &["a", "b", "c"]);
    workspace.read("model")
});
static MODEL: LazyLock<Model> = LazyLock::new(|| Model::from_bytes(&BYTES, ON_CPU).unwrap());

fn session(max_batch: usize) -> Session {
    Session::new(&MODEL, SessionOptions { max_batch, threads: 1, ..SessionOptions::default() }).unwrap()
}

/// The answers, and the probabilities, logits, embeddings and attention.
fn everything(count: usize, call: impl FnOnce(&mut Results<'_>) -> Result<()>) -> (Vec<Answer>, [Vec<f32>; 4]) {
    let mut answers = vec![Answer::default(); count];
    let mut rows = [3, 3, 256, 16].map(|length| vec![0.0; count * length]);
    let [probabilities, logits, embeddings, attention] = &mut rows;
    call(&mut Results { answers: &mut answers, probabilities, logits, embeddings, attention }).unwrap();
    (answers, rows)
}

/// NV12 by the standards' own formula, in floats. It may be one level from the fixed-point weights.
fn yuv_to_rgb(format: PixelFormat, [y, u, v]: [f64; 3]) -> [f64; 3] {
    let [red_share, blue_share] = if format == PixelFormat::Nv12 { [0.299, 0.114] } else { [0.2126, 0.0722] };
    let luma = (y - 16.0).max(0.0) * 255.0 / 219.0;
    let red = luma + (v - 128.0) * 255.0 / 112.0 * (1.0 - red_share);
    let blue = luma + (u - 128.0) * 255.0 / 112.0 * (1.0 - blue_share);
    let green = (luma - red_share * red - blue_share * blue) / (1.0 - red_share - blue_share);
    [red, green, blue].map(|colour| colour.clamp(0.0, 255.0))
}

/// The frame as an ordinary picture.
fn picture_of(Frame { pixels, layout }: &Frame<'_>) -> DynamicImage {
    use PixelFormat::*;
    let bytes = if matches!(layout.format, Grey16 | Rgb16 | Bgr16) { 2 } else { 1 };
    let picture = ImageBuffer::from_fn(layout.width as u32, layout.height as u32, |x, y| {
        let [x, y] = [x as usize, y as usize];
        let pixel = &pixels[y * layout.stride + x * layout.format.pixel_bytes()..];
        let bands = match layout.format {
            Grey8 | Grey16 => [0, 0, 0],
            Rgb8 | Rgb16 | Rgba8 => [0, 1, 2],
            Bgr8 | Bgr16 | Bgra8 => [2, 1, 0],
            format => {
                let pair = &pixels[(layout.height + y / 2) * layout.stride + x / 2 * 2..];
                let matrix = if format == Nv12 { YuvMatrix::BT601 } else { YuvMatrix::BT709 };
                let rgb = matrix.rgb(pixel[0], [pair[0], pair[1]]);
                let exact = yuv_to_rgb(format, [pixel[0], pair[0], pair[1]].map(f64::from));
                assert!(rgb.iter().zip(exact).all(|(&byte, exact)| (f64::from(byte) - exact).abs() < 1.0));
                return image::Rgb(rgb.map(|byte| 257 * u16::from(byte)));
            }
        };
        image::Rgb(bands.map(|band| u16::from_le_bytes([pixel[band * bytes], pixel[band * bytes + bytes - 1]])))
    });
    if bytes == 2 { picture.into() } else { DynamicImage::from(picture).into_rgb8().into() }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn boxes_of_a_raw_frame_agree_with_their_pixels_as_files(
        format in prop::sample::select(PixelFormat::ALL.to_vec()),
        padding in 0..5usize,
        boxes in prop::collection::vec([0..68u32, 0..48u32, 4..90u32, 4..60u32], 1..=7),
        max_batch in 1..=5usize,
    ) {
        let layout = FrameLayout { format, width: 71, height: 51, stride: format.row_bytes(71) + padding };
        let pixels: Vec<u8> = (0..layout.bytes().unwrap()).map(|index| Stream::new(0).bits(index) as u8 | 1).collect();
        let frame = Frame { pixels: &pixels, layout };
let mut session = session(max_batch);
        let files: Vec<_> = boxes.iter().map(|&[x, y, width, height]| encode(&picture_of(&frame).crop_imm(x, y, width, height), ImageFormat::Png)).collect();
        let regions: Vec<_> = boxes.iter().map(|numbers| numbers.map(f64::from)).map(|[x, y, width, height]| Region { x, y, width, height }).collect();
        let raw = everything(boxes.len(), |results| session.classify(&frame, &regions, results));
        let encoded = everything(boxes.len(), |results| session.classify_encoded(&files.iter().map(Vec::as_slice).collect::<Vec<_>>(), results));
        let halves = everything(boxes.len(), |results| session.enqueue(&frame, &regions).and_then(|()| session.wait(results)));
        prop_assert!(raw == encoded && raw == halves && raw.0.iter().all(|answer| answer.status == BoxStatus::Answered));
    }

    #[test]
    fn a_damaged_model_is_an_error_or_a_model(place in 0..14_000usize, byte in any::<u8>(), cut in prop::option::weighted(0.2, 0..46_000_000usize)) {
        let mut bytes = BYTES[..cut.map_or(BYTES.len(), |cut| cut.min(BYTES.len() - 1))].to_vec();
        bytes.get_mut(place).into_iter().for_each(|old| *old = byte);
        match Model::from_bytes(&bytes, ON_CPU) {
            Ok(model) => {
                let options = SessionOptions { max_batch: 1, ..SessionOptions::default() };
                prop_assert!(cut.is_none() && Session::new(&model, options).is_ok());
            }
            Err(error) => prop_assert!(error.to_string().starts_with("the model's bytes: ") && !error.needs_restart()),
        }
    }
}

#[test]
fn sessions_on_many_threads_answer_as_the_command_does() {
    let workspace = Workspace::new();
    workspace.write("model", &*BYTES);
    workspace.ships("data", &[("a", 7)]);
    let printed = workspace.c2net("predict model data --format jsonl --logits --precision f32").succeeds().json_lines();
    let column = |key: &str| -> Vec<Value> { printed.iter().map(|answer| answer[key].clone()).collect() };
    let logits: Vec<[f32; 3]> = serde_json::from_value(column("logits").into()).unwrap();
    let novelties: Vec<f32> = serde_json::from_value(column("novelty").into()).unwrap();
    let files: Vec<Vec<u8>> = (0..7).map(|index| workspace.read(&format!("data/a/{index}.png"))).collect();
    let files: Vec<&[u8]> = files.iter().map(Vec::as_slice).collect();
    let serve = |count: usize| {
        let (answers, [probabilities, found, embeddings, attention]) =
            everything(count, |results| session(7).classify_encoded(&files[..count], results));
        assert!(
            found == logits[..count].as_flattened()
                && answers.iter().zip(&novelties).all(|(answer, &novelty)| answer.novelty == novelty)
        );
        assert!(
            (probabilities.iter().sum::<f32>() - count as f32).abs() < 1e-4
                && answers[0].probability == probabilities[answers[0].class_index as usize]
        );
        assert!(
            embeddings[..128] != embeddings[128..256] && attention.iter().all(|&weight| weight > 0.0 && weight < 1.0)
        );
    };
    std::thread::scope(|scope| (1..=7).for_each(|count| drop(scope.spawn(move || serve(count)))));

    let too_few = session(1).classify_encoded(&files[..1], &mut Results::default()).unwrap_err();
    assert_eq!(too_few.to_string(), "answers has room for 0 values, and 1 are needed");
}

#[test]
fn a_split_call_keeps_each_failure_at_its_own_place() {
    let picture = |shade: u8| encode(&image::GrayImage::from_pixel(9, 7, [shade].into()).into(), ImageFormat::Png);
    let files = [Vec::new(), picture(10), picture(200), b"<html>".to_vec(), Vec::new(), picture(90)];
    let files: Vec<&[u8]> = files.iter().map(Vec::as_slice).collect();
    let mut session = session(2);
    let (answers, [_, logits, ..]) = everything(6, |results| session.classify_encoded(&files, results));
    for (index, file) in files.iter().enumerate() {
        let (alone, [_, expected, ..]) = everything(1, |results| self::session(1).classify_encoded(&[file], results));
        assert_eq!(answers[index].status, alone[0].status);
        assert_eq!(format!("{:?}", &logits[3 * index..][..3]), format!("{expected:?}"));
    }
    assert!(session.cause(3).starts_with("image 3: is not a JPEG") && session.cause(5).is_empty());
}

#[test]
fn an_empty_sea_is_not_stretched_into_noise() {
    let sea = ImageBuffer::from_fn(40, 40, |x, y| {
        image::Luma([1000 + Stream::new(0).bits((40 * y + x) as usize) as u16 % 12])
    });
    let scene = data::Scene::from_bytes("sea".as_ref(), &encode(&sea.into(), ImageFormat::Png)).unwrap();
    assert!((1..16).contains(scene.read(scene.whole(), &Reading::default()).unwrap().iter().max().unwrap()));
}

#[test]
fn training_calibrates_on_held_out_images_and_the_answers_use_it() {
    let workspace = Workspace::new();
    workspace.model("start", &["a", "b"]);
    workspace.ships("data/train", &[("a", 6), ("b", 6)]);
    workspace.ships("data/val", &[("a", 20), ("b", 20)]);
    assert!(
        workspace
            .c2net("train data --out run --init start --epochs 2 --batch 4")
            .succeeds()
            .stderr
            .contains("calibrated: temperature")
    );
    let calibration =
        Model::open(workspace.path("run/model.safetensors"), ON_CPU).unwrap().architecture().calibration.unwrap();
    let answers =
        workspace.c2net("predict run/model.safetensors data/val --format jsonl --logits").succeeds().json_lines();
    assert_eq!(answers.iter().filter(|answer| answer["novel"] == true).count(), 2);
    for answer in answers {
        let gap = (answer["logits"][0].as_f64().unwrap() - answer["logits"][1].as_f64().unwrap()).abs();
        let expected = 1.0 / (1.0 + (-gap / f64::from(calibration.temperature)).exp());
        assert!((answer["probability"].as_f64().unwrap() - expected).abs() < 1e-5 && calibration.temperature != 1.0);
    }
}

#[test]
fn onnx_runtime_gives_our_logits() {
    let workspace = Workspace::new();
    let cpu = Device::cpu(2).unwrap();
    let names = Some(["tug", "a \"liner\"", "舰"].map(String::from).into());
    for architecture in [
        Architecture::numbered(3, Backbone::Resnet50, 97).with(|model| model.class_names = names),
        Architecture::numbered(4, Backbone::Resnet18, 64).with(|model| model.heads = 5).with(|model| model.width = 1),
        Architecture::numbered(2, Backbone::Resnet18, 32).with(|model| model.head = HeadKind::Linear),
    ] {
        Classifier::patterned(architecture.clone(), &cpu, 0).unwrap().save(&workspace.path("model")).unwrap();
        workspace.c2net("export model --onnx model").fails(2, &["would overwrite"]);
        workspace.c2net("export model --onnx model.onnx").succeeds();
        workspace.write("chips", probe::chips(4, architecture.size, 1));
        let Some(mut runtime) = oracle(&workspace, "run_onnx.py", "model.onnx chips") else { return };
        let theirs = finish(&mut runtime).succeeds().json_lines().remove(0);
        let (found, ours): (Vec<f32>, _) = (
            serde_json::from_value(theirs["logits"].clone()).unwrap(),
            probe::logits(&architecture, &cpu, Precision::F32, 2).unwrap(),
        );
        assert!(
            found.len() == ours.len()
                && distance(&found, &ours) < 1e-5
                && found.iter().zip(&ours).all(|(a, b)| (a - b).abs() < 1e-4)
        );
        assert!(theirs["batch"] == "batch" && theirs["labels"] == serde_json::json!(architecture.labels()));
    }
}
