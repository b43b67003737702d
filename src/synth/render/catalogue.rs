//! The classes to render, and where their ships come from.

use super::chip::render;
use super::fleet::{Builder, FLEET};
use super::import::{Up, import, is_mesh};
use super::pose::{Look, Pose};
use super::ship::Ship;
use crate::data::find_images;
use crate::error::AtPath;
use crate::synth::Chip;
use crate::synth::draw::Draw;
use crate::{Error, Result};
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A class's name, and its meshes or its builder.
#[derive(Clone)]
pub struct Class {
    pub name: String,
    ships: Ships,
}

#[derive(Clone)]
enum Ships {
    Built(Builder),
    Imported(Vec<(PathBuf, Arc<Ship>)>),
}

/// Every download from Sketchfab is `scene.gltf`, in a folder named after the ship.
fn name_of(path: &Path) -> Result<String> {
    let whole = if path.file_name().is_some() { std::path::absolute(path) } else { path.canonicalize() }.at(path)?;
    let name = match whole.file_stem() {
        _ if whole.is_dir() => whole.file_name(),
        Some(stem) if stem == "scene" => whole.parent().and_then(Path::file_name),
        stem => stem,
    };
    let usable = name.and_then(|name| name.to_str()).filter(|name| !name.starts_with('.'));
    usable.map(str::to_owned).ok_or("gives no name for a class; rename it").at(path)
}

impl Class {
    pub fn fleet() -> Vec<Self> {
        FLEET.map(|(name, builder)| Self { name: name.into(), ships: Ships::Built(builder) }).into()
    }

    /// A class for each mesh file, and for each folder of them.
    pub fn from_paths(paths: &[PathBuf], up: Up) -> Result<Vec<Self>> {
        let names = paths.iter().map(|path| name_of(path)).collect::<Result<Vec<_>>>()?;
        if let Some(index) = (0..names.len()).find(|&index| names[..index].contains(&names[index])) {
            let advice = "put the meshes of one class in one folder, and name that";
            return Err(Error::file(&paths[index], format!("is a second class called {:?}; {advice}", names[index])));
        }
        let load = |(path, name): (&PathBuf, String)| {
            let mut files = find_images(path).collect::<Result<Vec<_>>>()?;
            files.retain(|file| file == path || is_mesh(file));
            if files.is_empty() {
                return Err(Error::file(path, "holds no .gltf, .glb or .obj file"));
            }
            let ships = files.into_par_iter().map(|file| import(&file, up).map(|ship| (file, Arc::new(ship))));
            Ok(Self { name, ships: Ships::Imported(ships.collect::<Result<_>>()?) })
        };
        paths.par_iter().zip(names).map(load).collect()
    }

    /// Its chip of this `number`, and the mesh that it shows.
    pub(in crate::synth) fn render(&self, number: usize, look: Look, draw: &mut Draw) -> (Chip, Option<&Path>) {
        let pose = Pose::draw(draw, look);
        let (mesh, ship) = self.ship(number, draw);
        (render(&ship, &pose, look.side, None, draw), mesh)
    }

    /// A class's meshes take turns. A built-in ship has no file.
    pub(super) fn ship(&self, number: usize, draw: &mut Draw) -> (Option<&Path>, Arc<Ship>) {
        match &self.ships {
            Ships::Built(builder) => (None, builder(draw).into()),
            Ships::Imported(ships) => (Some(&ships[number % ships.len()].0), ships[number % ships.len()].1.clone()),
        }
    }
}
