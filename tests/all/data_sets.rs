//! Finding a data set's classes and splits, holding out validation images, and the class-names file.

use crate::support::{Workspace, encode, seeded};
use c2net::data::{DataSet, Sample, Survey, hold_out, read_class_names};
use c2net::engine::random::Stream;
use c2net::progress::Silent;
use image::ImageFormat;
use proptest::prelude::*;

fn read(files: &[&str]) -> Result<DataSet, String> {
    let workspace = Workspace::new();
    files.iter().for_each(|file| workspace.write(&format!("data/{file}"), ""));
    DataSet::read(&workspace.path("data")).map_err(|error| error.to_string())
}

#[test]
fn classes_sort_naturally_and_a_file_needs_no_extension() {
    let data = read(&[
        "10/a.jpg",
        "2/b",
        "2/deeper/c.png",
        "2/b.xml",
        "13.Aux/d.png",
        "13.Aux/d.png.msk",
        "runs/first/config.toml",
        "runs/first/split.csv",
        "runs/first/why/a.png",
        "test/config.toml",
        "readme.txt",
        "__MACOSX/2/._b",
        ".git/x",
    ])
    .unwrap();
    let classes: Vec<_> =
        data.train.unwrap().classes.into_iter().map(|(name, images)| format!("{name}:{}", images.len())).collect();
    assert_eq!((classes.join(" "), data.is_split), ("2:2 10:1 13.Aux:1".into(), false));
}

#[test]
fn an_ambiguous_layout_is_an_error() {
    assert!(read(&["a/1.png", "stray.jpg"]).err().unwrap().contains("stray.jpg: is in no class"));
    assert!(read(&["train/a/1.png", "Train/a/1.png"]).err().unwrap().contains("is the same split as"));
    assert!(read(&["a/notes.txt"]).err().unwrap().contains("holds no images"));
    for files in [["train/1.png", "val/1.png"], ["a/1.png", "Test/1.png"], ["train/a/1.png", "train/val/1.png"]] {
        assert!(read(&files).err().unwrap().contains("cannot be a class"));
    }
    assert!(read(&["images/a/1.png", "masks/a/1.png"]).err().unwrap().contains("are not classes"));
}

fn noise(seed: usize) -> [u8; 1024] {
    std::array::from_fn(|pixel| Stream::new(seed as u64).bits(pixel) as u8)
}

#[test]
fn in_a_large_class_copies_stay_together_and_synthetic_chips_stay_in() {
    // Pairs, then one picture many times, then blank ones of two levels.
    let group = |place: usize| match place {
        0..6000 => place / 2,
        6000..6300 => 6000,
        6300..6500 => 6300 + place % 2,
        _ => place,
    };
    let thumbnails: Vec<_> = (0..7000)
        .map(|place| if (6300..6500).contains(&place) { [place as u8 % 2; 1024] } else { noise(group(place)) })
        .collect();
    let name = |place: usize| if place < 6500 { format!("{place}.png") } else { format!("synthetic-{place:06}.png") };
    let samples: Vec<_> = (0..7000).map(|place| Sample { path: name(place).into(), label: 0 }).collect();
    let held = hold_out(&samples, &thumbnails, 0.2, 0, &Silent);
    assert_eq!(held.iter().filter(|&&held| held).count(), 1300);
    let first_of = |place: usize| if place < 6000 { place / 2 * 2 } else { group(place) };
    assert!((0..6500).all(|place| held[place] == held[first_of(place)]) && !held[6500..].contains(&true));
}

#[test]
fn a_turned_copy_stays_with_its_original() {
    let workspace = Workspace::new();
    let mut samples = Vec::new();
    for index in 0..12 {
        let blocks = image::RgbImage::from_fn(64, 64, |x, y| {
            [Stream::new(index).bits((y / 8 * 8 + x / 8) as usize) as u8; 3].into()
        });
        let original = image::DynamicImage::from(blocks);
        for (name, bytes) in [
            ("png", encode(&original, ImageFormat::Png)),
            ("jpg", encode(&original.rotate90().brighten(9), ImageFormat::Jpeg)),
        ] {
            workspace.write(&format!("{index}.{name}"), bytes);
            samples.push(Sample { path: workspace.path(&format!("{index}.{name}")), label: 0 });
        }
    }
    let survey = Survey::of(&samples, &c2net::Reading::default(), "", &Silent).unwrap();
    let held = hold_out(&samples, &survey.thumbnails, 0.5, 0, &Silent);
    assert!(held.iter().filter(|&&held| held).count() == 12 && held.chunks(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn class_names_read_as_people_save_them() {
    let workspace = Workspace::new();
    let folders = ["0", "1"].map(String::from);
    let names = |bytes: &[u8]| {
        workspace.write("names.csv", bytes);
        read_class_names(&workspace.path("names.csv"), &folders).map_err(|error| error.to_string())
    };
    let utf16: Vec<u8> = "\u{feff}0\ttug, small\r\n1\tbärge\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        "0,\"tug, small\"\n1,bärge".as_bytes(),
        "\u{feff}Ships\r\nFOLDER;NAME;\r\n;;\r\n 1 ; bärge;\r\n0;tug, small;\r\n7;spare".as_bytes(),
        &utf16,
        "Name,checked,Folder\n\"tug, small\",yes,0\nbärge,no,1".as_bytes(),
    ] {
        assert_eq!(names(file).unwrap(), ["tug, small", "bärge"]);
    }
    for (file, cause) in [
        (&b"0,tug, small\n1,b"[..], "several names"),
        (b"folder,name\n0,tug, small\n1,b", "several names"),
        (b"0,a\n0,b\n1,c", "twice"),
        (b"0,a\n1,a", "both named"),
        (b"0,a\n1,b\xe4rge", "not UTF-8"),
    ] {
        assert!(names(file).unwrap_err().contains(cause));
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_split_is_stratified_repeatable_and_leaves_every_class(counts in prop::collection::vec(1..25usize, 1..5), fraction in 0.0..0.99, seed: u64) {
        let labels = counts.iter().enumerate().flat_map(|(label, &count)| std::iter::repeat_n(label, count));
        let samples: Vec<Sample> = labels.map(|label| Sample { path: "".into(), label }).collect();
        let survey: Vec<_> = (0..samples.len()).map(noise).collect();
        let held = hold_out(&samples, &survey, fraction, seed, &Silent);
        prop_assert_eq!(&held, &hold_out(&samples, &survey, fraction, seed, &Silent));
        for (label, &count) in counts.iter().enumerate() {
            let taken = samples.iter().zip(&held).filter(|&(sample, &held)| held && sample.label == label).count();
            prop_assert!(taken < count && (taken as f64 - fraction * count as f64).abs() < 1.0);
        }
    }
}
