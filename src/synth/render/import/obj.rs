//! Wavefront OBJ, with the diffuse colours and textures of its MTL files.

use super::{Cause, MAX_FILE_BYTES, Mesh};
use crate::files::read_text_within;
use crate::synth::render::ship::Face;
use glam::{Vec2, Vec3, vec2};
use std::cell::RefCell;
use std::path::Path;

/// For a face with no material.
const GREY: [f32; 3] = [0.6; 3];

pub fn read(path: &Path) -> Result<Mesh, Cause> {
    // Exporters on Windows write paths with backslashes.
    let beside = |name: &str| path.with_file_name(name.replace('\\', "/"));
    let unread = RefCell::new(None);
    let read_materials = |name: &Path| {
        let file = beside(&name.to_string_lossy());
        let parse =
            |text: String| tobj::load_mtl_buf(&mut text.as_bytes()).map_err(|cause| crate::Error::file(&file, cause));
        read_text_within(&file, 16).and_then(parse).map_err(|cause| {
            unread.replace(Some(cause));
            tobj::LoadError::OpenFileFailed
        })
    };
    let text = read_text_within(path, MAX_FILE_BYTES >> 20)?;
    let (models, materials) = tobj::load_obj_buf(&mut text.as_bytes(), &tobj::GPU_LOAD_OPTIONS, read_materials)
        .map_err(|cause| format!("is not valid OBJ ({cause})"))?;
    if let Some(cause) = unread.take() {
        return Err(format!("its materials cannot be read ({cause})").into());
    }

    let (mut mesh, mut paints) = (Mesh::default(), Vec::new());
    for material in materials.unwrap_or_default() {
        let mut add = |name: &str| -> Result<usize, Cause> {
            let image =
                image::open(beside(name)).map_err(|cause| format!("its texture {name} cannot be read ({cause})"))?;
            Ok(mesh.add_texture(&image.into_rgba8(), material.dissolve_texture.is_some()))
        };
        let texture = material.diffuse_texture.as_deref().map(&mut add).transpose()?;
        // As in Blender, a texture replaces the colour.
        paints.push((if texture.is_some() { [1.0; 3] } else { material.diffuse.unwrap_or(GREY) }, texture));
    }
    for tobj::Model { mesh: part, .. } in models {
        let painted = part.material_id.and_then(|index| paints.get(index).copied());
        let ((paint, texture), tints) = (painted.unwrap_or((GREY, None)), part.vertex_color.as_chunks::<3>().0);
        let (positions, coordinates) = (part.positions.as_chunks::<3>().0, part.texcoords.as_chunks::<2>().0);
        for three in part.indices.as_chunks::<3>().0.iter().map(|three| three.map(|index| index as usize)) {
            let encoded =
                three.iter().map(|&index| Vec3::from(*tints.get(index).unwrap_or(&paint))).sum::<Vec3>() / 3.0;
            mesh.add_face(Face {
                corners: three.map(|index| positions[index].into()),
                colour: encoded * encoded,
                texture,
                coordinates: three.map(|index| coordinates.get(index).map_or(Vec2::ZERO, |&[u, v]| vec2(u, 1.0 - v))),
            })?;
        }
    }
    Ok(mesh)
}
