//! `predict` with boxes, explanations and shards.

use crate::support::{C2NET, Workspace, chip_of, encode, finish, program, seeded};
use c2net::data::{BoxFrame, RegionError, Scene};
use c2net::engine::random::Stream;
use c2net::labels::{Labels, Shape, Source};
use c2net::{Reading, Region};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageBuffer, ImageEncoder, ImageFormat, Rgb, RgbImage};
use proptest::prelude::*;
use serde_json::{Value, json};

fn deep_scene() -> DynamicImage {
    ImageBuffer::from_fn(90, 60, |x, y| {
        Rgb([0, 1, 2].map(|c| (300 + x * y + Stream::new(c).bits((90 * y + x) as usize) as u32 % 700) as u16))
    })
    .into()
}

fn with_scenes() -> Workspace {
    let workspace = Workspace::new();
    workspace.model("model", &["a", "b"]);
    for name in ["scenes/north/port.png", "scenes/south/port.png", "scenes/bay.png"] {
        workspace.write(name, encode(&deep_scene(), ImageFormat::Png));
    }
    workspace
}

#[test]
fn a_box_and_its_pixels_in_a_file_agree_and_bad_rows_stand_alone() {
    let workspace = with_scenes();
    workspace.write("chip.png", encode(&deep_scene().crop_imm(70, 10, 20, 35), ImageFormat::Png));
    workspace.write(
        "boxes.csv",
        "xmin,ymin,xmax,ymax,label,note\n69.7,10.2,200,45,tug,=1+1\n95,0,99,9,,\n1,1,ten,9,,\n5,5,5,9,,-3.5\n",
    );
    let run = workspace.c2net("predict model scenes/bay.png --boxes boxes.csv --format jsonl --logits");
    let answers = run.fails(1, &["wholly outside", "line 4 of boxes.csv: xmax is \"ten\"", "above zero"]).json_lines();
    let alone = workspace.c2net("predict model chip.png --format jsonl --logits").succeeds().json_lines();
    assert!(
        answers.len() == 4
            && answers[0]["logits"] == alone[0]["logits"]
            && answers[0]["novelty"] == alone[0]["novelty"]
    );
    assert_eq!(
        [&answers[0]["input_label"], &answers[0]["note"], &answers[1]["box"]["x"]],
        [&json!("tug"), &json!("=1+1"), &json!(95.0)]
    );

    let csv = workspace.c2net("predict model scenes/bay.png --boxes boxes.csv --format csv").stdout;
    let lines: Vec<&str> = csv.lines().collect();
    assert!(
        lines[0].ends_with("error,novelty,novel,x,y,width,height,input_label,note,longitude,latitude,length_m,width_m")
            && lines[1].ends_with(",tug,'=1+1,,,,")
            && lines[4].ends_with(",-3.5,,,,")
    );
    assert!(csv::Reader::from_reader(csv.as_bytes()).records().all(|record| record.is_ok()));
}

#[test]
fn each_row_finds_its_own_image_or_says_why_not() {
    let workspace = with_scenes();
    let paths = ["bay.png", r"south\port.png", "./scenes/north/port.png", "port.png", "gone.png"];
    workspace.write(
        "boxes.csv",
        format!("path,x,y,width,height\n{}", paths.map(|path| format!("{path},1,1,9,9\n")).concat()),
    );
    let run = workspace
        .c2net("predict model scenes --boxes boxes.csv --format jsonl")
        .fails(1, &["port.png [1,1,9,9]: fits several", "gone.png [1,1,9,9]: is not among"]);
    let answered: Vec<Value> = run
        .json_lines()
        .into_iter()
        .filter(|line| line["label"].is_string())
        .map(|line| line["path"].clone())
        .collect();
    assert_eq!(answered, ["scenes/bay.png", "scenes/north/port.png", "scenes/south/port.png"]);
}

#[test]
fn boxes_go_to_every_input_only_when_no_column_names_the_inputs() {
    let workspace = with_scenes();
    for name in ["1.png", "2.png"] {
        workspace.write(name, workspace.read("scenes/bay.png"));
    }
    let run = |titles: &str, cells: [&str; 2]| {
        let rows = cells.map(|cells| format!("{cells},1,1,9,9,0\n")).concat();
        workspace.write("boxes.csv", format!("{titles},x,y,width,height,angle\n{rows}"));
        workspace.c2net("predict model 1.png 2.png scenes/bay.png --boxes boxes.csv --format jsonl")
    };
    for (titles, cells, paths) in [
        ("File Name", ["bay.png", "2.png"], "2.png scenes/bay.png"),
        ("id,image_id", ["2,1", "1,2"], "1.png 2.png"),
        ("tile", ["bay", "bay"], "scenes/bay.png scenes/bay.png"),
        ("label,track", ["bay,1", "bay,7"], "1.png 1.png 2.png 2.png scenes/bay.png scenes/bay.png"),
    ] {
        let answers = run(titles, cells).succeeds().json_lines();
        assert_eq!(answers.iter().map(|line| line["path"].as_str().unwrap()).collect::<Vec<_>>().join(" "), paths);
    }
    for (titles, cells, cause) in [
        ("scene", ["dock", "quay"], "is not among the inputs"),
        ("source", ["dock.tif", "quay.tif"], "is not among the inputs"),
        ("track", ["1", "2"], "may or may not name the inputs"),
        ("before,after", ["1.png,2.png", "2.png,bay.png"], "name different inputs"),
    ] {
        assert!(!run(titles, cells).fails(1, &[cause]).stdout.contains("probability"));
    }
}

#[test]
fn answers_keep_the_order_of_the_rows_and_a_tiny_box_has_none() {
    let workspace = with_scenes();
    let rows: String =
        (0..40).map(|row| format!("{row},{},20,{},{row}\n", row * 17 % 40, if row == 7 { 3 } else { 20 })).collect();
    workspace.write("boxes.csv", format!("x,y,width,height,id\n{rows}"));
    let predict = "predict model scenes/bay.png --boxes boxes.csv --format jsonl --logits";
    let answers = workspace.c2net(predict).fails(1, &["under 4 pixels"]).json_lines();
    assert!(answers.len() == 40 && (0..40).all(|row| answers[row]["id"] == json!(row.to_string())));
    workspace.write("boxes.csv", "x,y,width,height\n2,34,20,20");
    assert_eq!(workspace.c2net(predict).succeeds().json_lines()[0]["logits"], answers[2]["logits"]);
}

#[test]
fn names_that_are_not_text_stay_apart() {
    use std::os::unix::ffi::OsStrExt;
    let workspace = with_scenes();
    for name in [b"\xe4.png", b"\xf6.png"] {
        std::fs::write(
            workspace.path("scenes/north").join(std::ffi::OsStr::from_bytes(name)),
            workspace.read("scenes/bay.png"),
        )
        .unwrap();
    }
    let answers = workspace.c2net("predict model scenes/north --format jsonl").succeeds().json_lines();
    assert_eq!([&answers[1]["path"], &answers[2]["path"]], [r"scenes/north/\xe4.png", r"scenes/north/\xf6.png"]);
}

type Row = (Result<Shape, String>, Vec<String>);

fn rows(bytes: impl AsRef<[u8]>) -> Result<Vec<Row>, String> {
    let workspace = Workspace::new();
    workspace.write("boxes.csv", bytes);
    let boxes = Labels::read(&Source { paths: vec![workspace.path("boxes.csv")], ..Source::default() })
        .map_err(|error| error.to_string())?;
    Ok(boxes.rows().map(|row| (row.checked_shape().cloned(), row.others.clone())).collect())
}

#[test]
fn a_boxes_file_is_the_same_however_it_was_saved_or_says_what_is_ambiguous() {
    let clean = "x,y,width,height,id\n1.5,2,1200,4.125,é\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        "\u{feff}X, Y ,Width,HEIGHT,id,\r\n,,,,,\r\n\r\n1.5,2,1200,4.125,é,\r\n".as_bytes(),
        "sep=;\nHarbour survey\n\nid;height;width;y;x\né;4,125;1200;2;1,5".as_bytes(),
        &utf16,
    ] {
        assert_eq!(rows(saved), rows(clean));
    }
    assert_eq!(rows(clean).unwrap()[0].0, Ok(Shape::Upright(Region { x: 1.5, y: 2.0, width: 1200.0, height: 4.125 })));
    for (text, cause) in [
        ("x,y,width,height\n1,2,\"1,200\",4", "may be thousands"),
        ("x;y;width;height\n1;2;1.200;4", "may be thousands"),
        ("x,y,width,height\n1,5,2,1200,4", "more cells than the header"),
        ("x,y,width,height\n1,2,NaN,4", "not a number"),
        ("1,2,3,4", "has no header"),
        ("x,y,width,height\n0.1,0.4,0.8,0.2\n0,0,1.002,1", "look like fractions"),
        ("x,y,width,height,Angle (deg)\n1,2,30,40,-15", "is turned by"),
        ("cx,cy,width,height,angle\n50,50,30,40,1.57", "in radians"),
        ("file,label,a,b,c,d\nbay.png,tug,1,2,30,40", "none titled as a box's"),
        ("file,label,left,top,w,h\nbay.png,tug,1,2,30,40", "has no header"),
        ("x,y,width,height,X\n", "two columns named"),
        ("x,y,width,height,xmin,ymin,xmax,ymax\n", "has both"),
        ("x,y,width,height,note\n1,2,3,4,\"open\n5,6,7,8,lost\n", "line 2 opens a quote"),
    ] {
        let message = rows(text).and_then(|rows| rows[0].0.clone()).unwrap_err();
        assert!(message.contains(cause) && message.contains("boxes.csv"), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_box_is_clipped_to_the_image_or_refused(numbers in prop::array::uniform4(prop_oneof![3 => -30.0..90.0, 1 => any::<f64>(), 1 => prop::num::f64::ANY]), sides in [1..60usize, 1..60usize]) {
        let [x, y, width, height]: [f64; 4] = numbers;
        let overlaps = numbers.iter().all(|number| number.is_finite()) && width > 0.0 && height > 0.0
            && x < sides[0] as f64 && y < sides[1] as f64 && x + width > 0.0 && y + height > 0.0;
        let window = Region { x, y, width, height }.clipped(sides);
        prop_assert_eq!(window.is_ok() || window == Err(RegionError::TooSmall), overlaps);
        let seen = |start: f64, length: f64, side: usize| (start + length).min(side as f64) - start.max(0.0);
        prop_assert!(window != Err(RegionError::TooSmall) || seen(x, width, sides[0]).min(seen(y, height, sides[1])) < 4.0);
        if let Ok(window) = window {
            for (first, count, start, length, side) in [(window.x, window.width, x, width, sides[0]), (window.y, window.height, y, height, sides[1])] {
                prop_assert!(count >= 4 && first + count <= side);
                prop_assert!((first as f64 - start.max(0.0)).abs() <= 1.0 && ((first + count) as f64 - (start + length).min(side as f64)).abs() <= 1.5);
            }
        }
    }

    #[test]
    fn a_displayed_box_is_that_part_of_the_upright_image(exif in 1..=8u8, x in 0..4u32, y in 0..4u32, width in 4..7u32, height in 4..6u32) {
        let picture = RgbImage::from_fn(11, 7, |x, y| Rgb([x as u8, y as u8, 9]));
        let mut bytes = Vec::new();
        let mut encoder = PngEncoder::new(&mut bytes);
        encoder.set_exif_metadata([b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[exif, 0, 0, 0, 0, 0, 0, 0][..]].concat()).unwrap();
        picture.write_with_encoder(encoder).unwrap();
        let scene = Scene::from_bytes("photo".as_ref(), &bytes).unwrap();
        let reading = Reading::default();
        let region = Region { x: x.into(), y: y.into(), width: width.into(), height: height.into() };
        let part = |frame| scene.view(frame).and_then(|view| scene.read(view.stored_window(region.clipped(view.sides()).unwrap()), &reading));
        let upright = scene.read(scene.whole(), &reading).unwrap();
        prop_assert!(part(Some(BoxFrame::Displayed)).unwrap() == image::imageops::crop_imm(&upright, x, y, width, height).to_image());
        prop_assert!(part(Some(BoxFrame::Stored)).unwrap().pixels().any(|pixel| pixel.0 == [x as u8, y as u8, 9]));
        prop_assert_eq!(part(None).is_err_and(|error| error.to_string().contains("--box-frame")), exif > 1);
    }
}

#[test]
fn explain_writes_the_chip_and_its_overlays_under_names_of_their_own() {
    let workspace = with_scenes();
    workspace.c2net("predict model scenes --explain scenes/why").fails(2, &["inside an input folder"]);
    let answers = workspace.c2net("predict model scenes --explain why --format jsonl").succeeds().json_lines();
    assert_eq!(std::fs::read_dir(workspace.path("why")).unwrap().count(), 9);
    let picture =
        |index: usize| image::open(workspace.path(answers[1]["explain"][index].as_str().unwrap())).unwrap().into_rgb8();
    assert!(picture(0).into_raw() == chip_of(&workspace.path("scenes/bay.png"), 32, &Reading::default()).unwrap());
    assert!(picture(1).dimensions() == (32, 32) && picture(1) != picture(0) && picture(2).dimensions() == (134, 134));
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort();
    lines
}

#[test]
fn shards_answer_each_file_exactly_once() {
    let workspace = with_scenes();
    let predict = "predict model scenes archive missing.png --format jsonl";
    workspace.ships("archive", &[("tug", 7)]);
    let whole = workspace.c2net(predict).stdout;
    assert_eq!(whole.lines().count(), 11);
    let by_hand = [0, 1, 2].map(|index| workspace.c2net(&format!("{predict} --shard {index}/3")).stdout);
    assert!(
        sorted_lines(&by_hand.concat()) == sorted_lines(&whole) && by_hand.iter().all(|part| part.lines().count() >= 3)
    );
    let auto = || workspace.c2net_command(&format!("{predict} --shard auto"));
    assert_eq!(finish(auto().env("SLURM_PROCID", "2").env("SLURM_STEP_NUM_TASKS", "3")).stdout, by_hand[2]);
    // A batch script and an interactive shell are one process each, whatever their job's size.
    finish(auto().envs([("SLURM_PROCID", "0"), ("SLURM_NTASKS", "3")])).fails(2, &["found no rank"]);
    finish(auto().envs([("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "3"), ("SLURM_PTY_PORT", "9")]))
        .fails(2, &["found no rank"]);
    finish(&mut auto()).fails(2, &["found no rank"]);
    workspace.c2net(&format!("{predict} --shard 3/3")).fails(2, &["the first is 0/N"]);

    if program("mpirun") {
        // Slurm's variables are those of a batch script, which every rank inherits.
        let options = "--allow-run-as-root --oversubscribe --mca plm_rsh_agent false -n 3";
        let mut mpirun = workspace.command("mpirun", options);
        mpirun
            .args(["sh", "-c", r#"SLURM_PROCID=0 SLURM_NTASKS=1 "$0" "$@"; true"#, C2NET])
            .args(predict.split(' '))
            .args(["--device", "cpu", "--shard", "auto"]);
        assert_eq!(sorted_lines(&finish(&mut mpirun).succeeds().stdout), sorted_lines(&whole));
    }
}
