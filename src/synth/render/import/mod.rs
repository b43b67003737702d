//! Mesh files.

mod gltf;
mod obj;

use super::face::{Face, Texture};
use super::ship::Ship;
use crate::error::AtPath;
use crate::{Error, Result};
use glam::{Vec3, vec3};
use image::RgbaImage;
use std::panic::catch_unwind;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 512 << 20;
const MAX_FACES: usize = 2_000_000;
/// A chip has fewer pixels than a larger texture, which would sparkle.
const TEXTURE_SIDE: u32 = 512;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The axis of a mesh that points to the sky.
#[derive(Clone, Copy, Debug, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Up {
    X,
    Y,
    Z,
}

#[derive(Default)]
struct Mesh {
    faces: Vec<Face>,
    textures: Vec<Texture>,
}

impl Mesh {
    fn add_face(&mut self, face: Face) -> std::result::Result<(), Cause> {
        if self.faces.len() == MAX_FACES {
            return Err(format!("has over {MAX_FACES} triangles; decimate it").into());
        }
        if !face.corners.iter().chain([&face.colour]).all(|vector| vector.is_finite()) {
            return Err("has a vertex or a colour that is not a finite number".into());
        }
        self.faces.push(face);
        Ok(())
    }

    /// It has holes where its alpha is below the `cutoff`.
    fn add_texture(&mut self, mut pixels: RgbaImage, cutoff: Option<f32>) -> usize {
        if let Some(cutoff) = cutoff {
            pixels.pixels_mut().for_each(|pixel| pixel[3] = 255 * u8::from(f32::from(pixel[3]) / 255.0 >= cutoff));
        }
        let pixels =
            image::imageops::thumbnail(&pixels, pixels.width().min(TEXTURE_SIDE), pixels.height().min(TEXTURE_SIDE));
        self.textures.push(Texture { pixels, cuts_out: cutoff.is_some() });
        self.textures.len() - 1
    }
}

type Reader = fn(&Path) -> std::result::Result<Mesh, Cause>;

fn reader(path: &Path) -> Option<Reader> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "gltf" | "glb" => Some(gltf::read),
        "obj" => Some(obj::read),
        _ => None,
    }
}

pub fn is_mesh(path: &Path) -> bool {
    reader(path).is_some()
}

pub fn import(path: &Path, up: Up) -> Result<Ship> {
    let read = reader(path).ok_or("is not a .gltf, .glb or .obj file").at(path)?;
    if !std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES) {
        return Err(Error::file(path, format!("is not a regular file of at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    // The readers panic on some damaged files.
    let Mesh { faces, textures } = catch_unwind(|| read(path)).unwrap_or_else(|_| Err("is damaged".into())).at(path)?;
    if faces.is_empty() {
        return Err(Error::file(path, "has no triangles"));
    }
    let upright = |Vec3 { x, y, z }| match up {
        Up::X => vec3(y, z, x),
        Up::Y => vec3(z, x, y),
        Up::Z => vec3(x, y, z),
    };
    Ship::from_mesh(faces.into_iter().map(|face| face.moved(upright)).collect(), textures).at(path)
}
