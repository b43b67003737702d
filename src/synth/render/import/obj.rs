//! Wavefront OBJ, with the diffuse colours and textures of its MTL files.

use super::{Cause, MAX_FILE_BYTES, Mesh};
use crate::files::read_lossily;
use crate::synth::render::face::Face;
use glam::{Affine2, Vec2, Vec3, vec2};
use image::ImageReader;
use std::cell::RefCell;
use std::path::{Path, PathBuf};

/// The colour of a face with no material.
const GREY: [f32; 3] = [0.6; 3];

/// Exporters on Windows write paths with backslashes.
fn beside(file: &Path, name: &str) -> PathBuf {
    file.with_file_name(name.trim_matches('"').replace('\\', "/"))
}

/// A line for each statement, as `rewrite` gives it from its keyword and the rest. Comments come in any encoding.
fn statements(path: &Path, mebibytes: u64, rewrite: impl Fn(&str, &str) -> String) -> crate::Result<String> {
    let text = read_lossily(path, mebibytes)?.0;
    let mut statement = String::new();
    let mut rewritten = String::new();
    for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        statement.push_str(line.trim_end_matches('\\'));
        statement.push(' ');
        if !line.ends_with('\\') {
            let (keyword, rest) = statement.split_once(char::is_whitespace).unwrap_or_default();
            rewritten += &rewrite(keyword, rest.trim());
            statement.clear();
        }
    }
    Ok(rewritten)
}

/// The numbers of a statement, without a comment after them.
fn numbers(rest: &str) -> &str {
    rest.split('#').next().unwrap_or_default()
}

fn geometry(path: &Path) -> crate::Result<String> {
    statements(path, MAX_FILE_BYTES >> 20, |keyword, rest| match keyword {
        // A space separates several files, unless it is in the name of one.
        "mtllib" if !beside(path, rest).exists() => {
            rest.split_whitespace().map(|name| format!("mtllib {name}\n")).collect()
        }
        "v" | "vt" | "f" => format!("{keyword} {}\n", numbers(rest)),
        _ => format!("{keyword} {rest}\n"),
    })
}

/// Only what the renderer uses is kept, so that nothing else can be refused.
fn materials(path: &Path) -> crate::Result<String> {
    statements(path, 16, |keyword, rest| match &*keyword.to_lowercase() {
        // One number is a grey, and any past the third are passed over.
        "kd" => format!("Kd {}\n", numbers(rest).split_whitespace().cycle().take(3).collect::<Vec<_>>().join(" ")),
        "map_kd" => format!("map_Kd {rest}\n"),
        kept @ ("newmtl" | "map_d") => format!("{kept} {rest}\n"),
        _ => String::new(),
    })
}

/// The file that a `map_Kd` names after its options, and the scale and offset that those give.
fn texture_map(mut rest: &str) -> (&str, Affine2) {
    let mut scale = Vec2::ONE;
    let mut offset = Vec2::ZERO;
    while let Some((option, after)) = rest.split_once(char::is_whitespace).filter(|_| rest.starts_with('-')) {
        rest = after.trim_start();
        let mut values = Vec::new();
        let most = if ["-o", "-s", "-t"].contains(&option) {
            3
        } else if option == "-mm" {
            2
        } else {
            1
        };
        // Every option has one value, and the further ones are numbers that may be left out.
        while let Some((word, after)) = rest.split_once(char::is_whitespace).filter(|_| values.len() < most) {
            if !values.is_empty() && word.parse::<f32>().is_err() {
                break;
            }
            values.push(word.parse::<f32>().unwrap_or_default());
            rest = after.trim_start();
        }
        let vector = |otherwise| Vec2::from([0, 1].map(|axis| values.get(axis).copied().unwrap_or(otherwise)));
        match option {
            "-s" => scale = vector(1.0),
            "-o" => offset = vector(0.0),
            _ => {}
        }
    }
    (rest, Affine2::from_scale_angle_translation(scale, 0.0, offset))
}

pub fn read(path: &Path) -> Result<Mesh, Cause> {
    let unread = RefCell::new(None);
    let read_materials = |name: &Path| {
        let file = beside(path, &name.to_string_lossy());
        let parse =
            |text: String| tobj::load_mtl_buf(&mut text.as_bytes()).map_err(|cause| crate::Error::file(&file, cause));
        materials(&file).and_then(parse).map_err(|cause| {
            unread.replace(Some(cause));
            tobj::LoadError::OpenFileFailed
        })
    };
    let (models, materials) =
        tobj::load_obj_buf(&mut geometry(path)?.as_bytes(), &tobj::GPU_LOAD_OPTIONS, read_materials)
            .map_err(|cause| format!("is not valid OBJ ({cause})"))?;
    if let Some(cause) = unread.take() {
        return Err(format!("its materials cannot be read ({cause})").into());
    }

    let mut mesh = Mesh::default();
    let mut paints = Vec::new();
    for material in materials.unwrap_or_default() {
        let Some((name, mapping)) = material.diffuse_texture.as_deref().map(texture_map) else {
            paints.push((material.diffuse.unwrap_or(GREY), None, Affine2::IDENTITY));
            continue;
        };
        let decode =
            || -> Result<_, Cause> { Ok(ImageReader::open(beside(path, name))?.with_guessed_format()?.decode()?) };
        let image = decode().map_err(|cause| format!("its texture {name} cannot be read ({cause})"))?;
        // As in Blender, a texture replaces the colour.
        let cutoff = material.dissolve_texture.map(|_| 0.5);
        paints.push(([1.0; 3], Some(mesh.add_texture(image.into_rgba8(), cutoff)), mapping));
    }
    for tobj::Model { mesh: part, .. } in models {
        let painted = part.material_id.and_then(|index| paints.get(index).copied());
        let (paint, texture, mapping) = painted.unwrap_or((GREY, None, Affine2::IDENTITY));
        let tints = part.vertex_color.as_chunks::<3>().0;
        let on_texture = |&place: &[f32; 2]| vec2(0.0, 1.0) + vec2(1.0, -1.0) * mapping.transform_point2(place.into());
        let positions = part.positions.as_chunks::<3>().0;
        let coordinates = part.texcoords.as_chunks::<2>().0;
        for three in part.indices.as_chunks::<3>().0.iter().map(|three| three.map(|index| index as usize)) {
            let encoded =
                three.iter().map(|&index| Vec3::from(*tints.get(index).unwrap_or(&paint))).sum::<Vec3>() / 3.0;
            mesh.add_face(Face {
                corners: three.map(|index| positions[index].into()),
                colour: encoded * encoded,
                texture,
                coordinates: three.map(|index| coordinates.get(index).map_or(Vec2::ZERO, on_texture)),
            })?;
        }
    }
    Ok(mesh)
}
