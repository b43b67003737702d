//! `c2net synth render` and `c2net demo`.

use crate::support::{Workspace, encode};
use c2net::data::find_images;
use image::{GrayImage, ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};
use std::collections::HashMap;

/// A wedge with y up and its bow to +x. Its deck is the first three corners.
const CORNERS: [[f32; 3]; 6] =
    [[5., 1., 0.], [-5., 1., -1.], [-5., 1., 1.], [5., 0., 0.], [-5., 0., -1.], [-5., 0., 1.]];
const TRIANGLES: [[u32; 3]; 7] = [[0, 1, 2], [0, 1, 4], [0, 4, 3], [0, 2, 5], [0, 5, 3], [1, 2, 5], [1, 5, 4]];
/// They put the port side of the deck on the texture's upper half.
const COORDINATES: [[f32; 2]; 6] = [[0.5, 0.5], [0.5, 0.1], [0.5, 0.9], [0.5, 0.5], [0.5, 0.1], [0.5, 0.9]];

fn png(image: RgbImage) -> Vec<u8> {
    encode(&image.into(), ImageFormat::Png)
}

/// The wedge as `obj/wedge.obj`, and as `wedge/scene.gltf` and `glb/wedge.glb`, where it is stored on end and squashed.
pub fn with_wedges() -> (Workspace, Value) {
    let workspace = Workspace::new();
    let paint = png(RgbImage::from_fn(8, 8, |_, y| Rgb(if y < 4 { [250, 0, 0] } else { [0, 250, 0] })));
    let mut obj = "\u{feff}mtllib wedge.mtl\r\nusemtl deck\r\n".to_owned();
    for ([x, y, z], [u, v]) in CORNERS.into_iter().zip(COORDINATES) {
        obj += &format!("v {x} {y} {z}\r\nvt {u} {}\r\n", 1.0 - v);
    }
    for [a, b, c] in TRIANGLES.map(|three| three.map(|index| index + 1)) {
        obj += &format!("f {a}/{a} {b}/{b} {c}/{c}\r\n");
    }
    workspace.write("obj/wedge.obj", obj);
    workspace.write("obj/wedge.mtl", "\u{feff}newmtl deck\r\nKd 0 0 0\r\nmap_Kd maps\\deck paint.png\r\n");
    workspace.write("obj/maps/deck paint.png", &paint);

    let stored = CORNERS.map(|[x, y, z]| [-y, x / 4.0, z]);
    let buffer: Vec<u8> =
        [bytemuck::bytes_of(&stored), bytemuck::bytes_of(&COORDINATES), bytemuck::bytes_of(&TRIANGLES)].concat();
    let accessor = |offset: usize, count: usize, kind: &str, component: u32| json!({"bufferView": 0, "byteOffset": offset, "count": count, "type": kind, "componentType": component});
    let mut document = json!({
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"matrix": [0, -1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 8, 8, 8, 1], "children": [1]}, {"scale": [1, 4, 1], "mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "textures": [{"source": 0}],
        "images": [{"uri": "deck%20paint.png"}],
        "accessors": [accessor(0, 6, "VEC3", 5126), accessor(72, 6, "VEC2", 5126), accessor(120, 21, "SCALAR", 5125)],
        "bufferViews": [{"buffer": 0, "byteLength": buffer.len()}],
        "buffers": [{"byteLength": buffer.len()}],
    });
    document["accessors"][0]["min"] = json!([-1, -1.25, -1]);
    document["accessors"][0]["max"] = json!([0, 1.25, 1]);
    let text = format!("{:<2000}", document.to_string());
    let words = |words: &[usize]| words.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect::<Vec<u8>>();
    let header = [&b"glTF"[..], &words(&[2, 28 + text.len() + buffer.len(), text.len()]), b"JSON"].concat();
    workspace
        .write("glb/wedge.glb", [&header[..], text.as_bytes(), &words(&[buffer.len()]), b"BIN\0", &buffer].concat());
    document["buffers"][0]["uri"] = json!("scene.bin");
    workspace.write("wedge/scene.gltf", document.to_string());
    workspace.write("wedge/scene.bin", buffer);
    ["glb", "wedge"].iter().for_each(|folder| workspace.write(&format!("{folder}/deck paint.png"), &paint));
    (workspace, document)
}

fn chips(workspace: &Workspace, out: &str) -> Vec<(HashMap<String, String>, RgbImage, GrayImage)> {
    let open = |path: &String| image::open(workspace.path(out).join(path)).unwrap();
    let rows = csv::Reader::from_path(workspace.path(out).join("poses.csv")).unwrap().into_deserialize();
    let with_pictures = |row: HashMap<String, String>| {
        let image = open(&row["image"]).into_rgb8();
        let mask = open(&row["mask"]).into_luma8();
        (row, image, mask)
    };
    rows.map(Result::unwrap).map(with_pictures).collect()
}

/// To the right and upwards.
fn middle(image: &RgbImage, counts: impl Fn(u32, u32, [u8; 3]) -> bool) -> [f32; 2] {
    let places: Vec<_> = image.enumerate_pixels().filter(|(x, y, pixel)| counts(*x, *y, pixel.0)).collect();
    let sum = places.iter().fold([0.0; 2], |[right, up], (x, y, _)| [right + *x as f32, up - *y as f32]);
    sum.map(|sum| sum / places.len() as f32)
}

#[test]
fn each_format_gives_the_same_ship_on_its_heading_and_under_its_mask() {
    let (workspace, _) = with_wedges();
    workspace.write("sea/blue.png", png(RgbImage::from_pixel(61, 300, Rgb([0, 0, 120]))));
    let [obj, gltf, glb] = ["obj/wedge.obj", "wedge/scene.gltf", "glb/wedge.glb"].map(|mesh| {
        let options = "--count 12 --size 80 --off-nadir 0 --moored 0 --backgrounds sea";
        workspace.c2net(&format!("synth render {mesh} --out {mesh}.out {options}")).succeeds();
        chips(&workspace, &format!("{mesh}.out"))
    });
    for (index, (row, image, mask)) in obj.iter().enumerate() {
        assert!([&gltf, &glb].iter().all(|other| other[index].1 == *image && other[index].2 == *mask));
        assert!(row["class"] == "wedge" && image.width().max(image.height()) == 80);
        let (east, north) = row["heading"].parse::<f32>().unwrap().to_radians().sin_cos();
        let [red, green] = [0, 1].map(|lit| middle(image, |_, _, rgb| rgb[lit] > 150 && rgb[1 - lit] < 110));
        assert!((red[1] - green[1]) * east - (red[0] - green[0]) * north > 2.0, "red is to port: {row:?}");
        let [ship, frame] = [255, 0].map(|least| middle(image, |x, y, _| mask[(x, y)][0] >= least));
        assert!((ship[0] - frame[0]) * east + (ship[1] - frame[1]) * north < -3.0, "the wide end is astern: {row:?}");
        // Neither sea nor foam is ever redder or greener than it is blue.
        let painted = |&Rgb([red, green, blue]): &Rgb<u8>| red.max(green) > blue.saturating_add(60);
        let pairs = || image.pixels().zip(mask.iter()).map(|(pixel, &level)| (painted(pixel), level == 255));
        let both = pairs().filter(|(a, b)| a & b).count();
        let either = pairs().filter(|(a, b)| a | b).count();
        assert!(10 * both > 8 * either && mask.iter().all(|level| [0, 255].contains(level)), "{both} of {either}");
    }
}

#[test]
fn a_quay_and_a_neighbour_stay_out_of_the_mask() {
    let (workspace, _) = with_wedges();
    let [at_sea, moored] = [0, 1].map(|share| {
        workspace
            .c2net(&format!("synth render obj --out {share} --count 24 --size 64 --off-nadir 0 --moored {share}"))
            .succeeds();
        chips(&workspace, &share.to_string())
    });
    for ((open, water, mask), (row, harbour, same)) in at_sea.iter().zip(&moored) {
        assert!(open["quay"] == "0" && row["quay"] != "0" && row["wake"] == "0.0", "{row:?}");
        assert!(mask == same && water != harbour, "{row:?}");
    }
    assert!(moored.iter().any(|chip| chip.0["neighbour"] == "true"));
}

#[test]
fn the_fleet_depends_on_the_seed_alone_and_overwrites_nothing() {
    let workspace = Workspace::new();
    let [one, three, other] = [("a", "--threads 1"), ("b", "--threads 3"), ("c", "--seed 1")].map(|(out, option)| {
        workspace.c2net(&format!("synth render --out {out} --count 23 --size 48 {option}")).succeeds();
        chips(&workspace, out)
    });
    assert!(one.len() == 23 && one == three && one.iter().zip(&other).all(|(a, b)| a.1 != b.1));
    assert_eq!(std::fs::read_dir(workspace.path("a/images")).unwrap().count(), 10);
    for (row, image, mask) in &one {
        let (width, height) = mask.dimensions();
        assert!(
            image.dimensions() == (width, height) && mask.iter().filter(|&&level| level > 0).count() > 40,
            "{row:?}"
        );
    }
    workspace.c2net("synth render --out a --seed 2").fails(1, &["a: is not empty"]);
    assert!(chips(&workspace, "a") == one && workspace.path("a/sheet.png").exists());
}

#[test]
fn a_bad_mesh_or_background_is_named_before_anything_is_written() {
    let (workspace, document) = with_wedges();
    let refused = |inputs: &str, causes: &[&str]| {
        workspace.c2net(&format!("synth render {inputs} --out out --count 2")).fails(1, causes);
        assert!(!workspace.path("out").exists());
    };
    for (place, value, cause) in [
        ("/nodes/0/children", json!([0]), "do not form a tree"),
        ("/images/0/uri", json!("gone.png"), "texture gone.png"),
        ("/buffers/0/uri", json!("gone.bin"), ".bin file"),
        ("/accessors/0/count", json!(3), "vertex that is not there"),
        ("/accessors/2/count", json!(1u64 << 40), "triangles"),
        ("/nodes/1/scale", json!([40, 4, 1]), "--up"),
        ("/nodes/1/scale", json!([0, 0, 0]), "no surface"),
    ] {
        let mut changed = document.clone();
        *changed.pointer_mut(place).unwrap() = value;
        workspace.write("wedge/bad.gltf", changed.to_string());
        refused("wedge/bad.gltf", &["wedge/bad.gltf", cause]);
    }
    for (name, contents, cause) in [
        ("cut.glb", &workspace.read("glb/wedge.glb")[..900], "not valid glTF"),
        ("empty.obj", b"", "no triangles"),
        ("nan.obj", b"v 0 0 nan\nv 1 0 0\nv 0 0 1\nf 1 2 3\n", "not a finite number"),
        ("wedge.obj", &workspace.read("obj/wedge.obj"), "wedge.mtl"),
        ("ship.stl", b"solid", "is not a .gltf"),
    ] {
        workspace.write(name, contents);
        refused(name, &[name, cause]);
    }
    refused("obj/wedge.obj --up x", &["stands on end"]);
    refused("obj/wedge.obj glb/wedge.glb", &["second class"]);
    refused("obj/maps", &["holds no .gltf"]);
    refused("--backgrounds glb", &["wedge.glb"]);
}

#[test]
fn the_demo_scores_unseen_renders_and_says_that_they_are_synthetic() {
    let workspace = Workspace::new();
    let demo = workspace.c2net("demo --count 60 --offline").succeeds();
    assert!(demo.stderr.contains("synthetic") && workspace.path("runs/demo/annotated/000000-harbour.jpg").exists());
    let next = demo.stderr.lines().last().unwrap().trim().strip_prefix("c2net ").unwrap();
    assert_eq!([demo.stdout.lines().count(), workspace.c2net(next).succeeds().stdout.lines().count()], [11, 11]);
    let files =
        find_images(&workspace.path("runs/demo/renders/images")).map(|path| std::fs::read(path.unwrap()).unwrap());
    assert_eq!(files.collect::<std::collections::HashSet<_>>().len(), 70);
    assert!(workspace.text("runs/demo/run/report.html").contains("10 images"));
    let model = workspace.read("runs/demo/run/model.safetensors");
    workspace.c2net("demo --count 60").succeeds();
    assert!(workspace.read("runs/demo/run/model.safetensors") == model);
}

#[test]
fn meshes_as_exporters_write_them_give_the_same_ship() {
    let (workspace, mut document) = with_wedges();
    let render = |mesh: &str| {
        std::fs::remove_dir_all(workspace.path("out")).ok();
        workspace.c2net(&format!("synth render {mesh} --out out --count 2 --size 48")).succeeds();
        chips(&workspace, "out").into_iter().map(|(_, image, _)| image).collect::<Vec<_>>()
    };
    let clean = render("obj/wedge.obj");
    let text = workspace.text("obj/wedge.obj");
    let text = text
        .replace("\u{feff}mtllib ", "mtllib spare.mtl ")
        .replace("\nf ", "\nf \\\r\n  ")
        .replace("\r\nvt", " # a corner\r\nvt");
    workspace.write("obj/wedge.obj", [b"# Fr\xe9gate, from C:\\ships\\\n", text.as_bytes()].concat());
    workspace.write("obj/spare.mtl", b"# \xa9\nnewmtl grey\nKa spectral sky.rfl\nKd 0.5\n");
    workspace.write("obj/wedge.mtl", "newmtl deck\nmap_Kd -bm 0.2 -s 1 -1 1 -o 0 1 -clamp off maps/deck paint.tga\n");
    let paint = image::open(workspace.path("obj/maps/deck paint.png")).unwrap();
    workspace.write("obj/maps/deck paint.tga", encode(&paint.flipv(), ImageFormat::Tga));
    assert!(render("obj/wedge.obj") == clean);

    document["materials"][0]["pbrMetallicRoughness"]["baseColorFactor"] = json!([1, 1, 1, 0.3]);
    document["materials"][0]["alphaMode"] = json!("MASK");
    document["materials"][0]["alphaCutoff"] = json!(0.25);
    workspace.write("wedge/scene.gltf", document.to_string());
    assert!(render("wedge/scene.gltf") == clean);
}
