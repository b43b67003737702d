//! glTF and GLB: the default scene's triangles, with their nodes' transforms and their base colours.

use super::{Cause, MAX_FACES, Mesh};
use crate::synth::render::face::Face;
use glam::{Affine2, Mat4, Vec2, Vec3, Vec4};
use gltf::image::{Data, Format, Source};
use gltf::material::AlphaMode;
use gltf::mesh::Mode;
use image::RgbaImage;
use std::collections::HashMap;
use std::path::Path;

struct Reader<'a> {
    folder: &'a Path,
    buffers: Vec<gltf::buffer::Data>,
    /// The textures so far, by their image's index and the bits of their cutoff.
    textures: HashMap<(usize, Option<u32>), usize>,
    mesh: Mesh,
}

pub fn read(path: &Path) -> Result<Mesh, Cause> {
    let gltf::Gltf { document, blob } =
        gltf::Gltf::open(path).map_err(|cause| format!("is not valid glTF ({cause})"))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let buffers = gltf::import_buffers(&document, Some(folder), blob)
        .map_err(|cause| format!("its buffers, such as a .bin file beside it, cannot be read ({cause})"))?;
    let mut reader = Reader { folder, buffers, textures: HashMap::new(), mesh: Mesh::default() };
    let scene = document.default_scene().or_else(|| document.scenes().next()).ok_or("has no scene")?;
    let mut waiting = scene.nodes().map(|node| (node, Mat4::IDENTITY)).collect::<Vec<_>>();
    let mut visits = 0;
    while let Some((node, parent)) = waiting.pop() {
        visits += 1;
        if visits > document.nodes().len() {
            return Err("its nodes do not form a tree".into());
        }
        let transform = parent * Mat4::from_cols_array_2d(&node.transform().matrix());
        for primitive in node.mesh().iter().flat_map(gltf::Mesh::primitives) {
            reader.add(&primitive, transform)?;
        }
        waiting.extend(node.children().map(|child| (child, transform)));
    }
    Ok(reader.mesh)
}

fn rgba(Data { pixels, format, width, height }: Data) -> Result<RgbaImage, Cause> {
    let (channels, bytes) = match format {
        Format::R8 | Format::R8G8 | Format::R8G8B8 | Format::R8G8B8A8 => (pixels.len() / (width * height) as usize, 1),
        Format::R32G32B32FLOAT | Format::R32G32B32A32FLOAT => return Err("a texture is floating-point".into()),
        _ => (pixels.len() / (2 * width * height) as usize, 2),
    };
    Ok(RgbaImage::from_fn(width, height, |x, y| {
        // The last byte of a sample is its highest.
        let sample = |channel: usize| pixels[((y * width + x) as usize * channels + channel + 1) * bytes - 1];
        let [red, green, blue] = [0, 1, 2].map(|channel| sample(if channels < 3 { 0 } else { channel }));
        [red, green, blue, if channels % 2 == 0 { sample(channels - 1) } else { 255 }].into()
    }))
}

fn triangles(indices: &[u32], mode: Mode) -> Vec<[u32; 3]> {
    match mode {
        Mode::Triangles => indices.as_chunks().0.to_vec(),
        Mode::TriangleStrip => indices.windows(3).map(|three| [three[0], three[1], three[2]]).collect(),
        Mode::TriangleFan => indices.windows(3).map(|three| [indices[0], three[1], three[2]]).collect(),
        _ => Vec::new(),
    }
}

impl Reader<'_> {
    fn texture(&mut self, image: &gltf::Image<'_>, cutoff: Option<f32>) -> Result<usize, Cause> {
        let key = (image.index(), cutoff.map(f32::to_bits));
        if let Some(&index) = self.textures.get(&key) {
            return Ok(index);
        }
        let name = match image.source() {
            Source::Uri { uri, .. } if !uri.starts_with("data:") => uri.to_owned(),
            _ => image.index().to_string(),
        };
        let data = Data::from_source(image.source(), Some(self.folder), &self.buffers)
            .map_err(|cause| format!("its texture {name} cannot be read ({cause})"))?;
        let index = self.mesh.add_texture(rgba(data)?, cutoff);
        self.textures.insert(key, index);
        Ok(index)
    }

    fn add(&mut self, primitive: &gltf::Primitive<'_>, transform: Mat4) -> Result<(), Cause> {
        let material = primitive.material();
        let metallic = material.pbr_metallic_roughness();
        let (factor, info) = match material.pbr_specular_glossiness() {
            Some(glossy) => (glossy.diffuse_factor(), glossy.diffuse_texture()),
            None => (metallic.base_color_factor(), metallic.base_color_texture()),
        };
        // The texture's alpha is multiplied by the factor's. Nothing is blended, so what is half clear is left out.
        let cutoff = match material.alpha_mode() {
            AlphaMode::Opaque => None,
            AlphaMode::Mask => Some(material.alpha_cutoff().unwrap_or(0.5)),
            AlphaMode::Blend => Some(0.5),
        };
        let cutoff = cutoff.map(|cutoff| cutoff / factor[3].max(f32::MIN_POSITIVE));
        if cutoff > Some(1.0) {
            return Ok(());
        }
        if primitive
            .attributes()
            .map(|(_, values)| values)
            .chain(primitive.indices())
            .any(|values| values.count() > 3 * MAX_FACES)
        {
            return Err(format!("has over {MAX_FACES} triangles; decimate it").into());
        }
        let texture = info.as_ref().map(|info| self.texture(&info.texture().source(), cutoff)).transpose()?;
        let mapping = info.as_ref().and_then(gltf::texture::Info::texture_transform).map_or(Affine2::IDENTITY, |map| {
            Affine2::from_scale_angle_translation(map.scale().into(), -map.rotation(), map.offset().into())
        });
        let values = primitive.reader(|buffer| self.buffers.get(buffer.index()).map(|data| &data[..]));
        let positions = values.read_positions().ok_or("a mesh's positions cannot be read")?;
        let positions: Vec<Vec3> = positions.map(|position| transform.transform_point3(position.into())).collect();
        let coordinates = values.read_tex_coords(info.map_or(0, |info| info.tex_coord()));
        let coordinates: Vec<Vec2> = coordinates
            .into_iter()
            .flat_map(|all| all.into_f32())
            .map(|uv| mapping.transform_point2(uv.into()))
            .collect();
        let tints: Vec<Vec3> =
            values.read_colors(0).into_iter().flat_map(|all| all.into_rgb_f32()).map(Vec3::from).collect();
        let indices: Vec<u32> = match primitive.indices() {
            Some(_) => values.read_indices().ok_or("a mesh's indices cannot be read")?.into_u32().collect(),
            None => (0..positions.len() as u32).collect(),
        };
        if indices.iter().any(|&index| index as usize >= positions.len()) {
            return Err("a triangle names a vertex that is not there".into());
        }
        for three in triangles(&indices, primitive.mode()).into_iter().map(|three| three.map(|index| index as usize)) {
            let tint = three.iter().map(|&index| tints.get(index).unwrap_or(&Vec3::ONE)).sum::<Vec3>() / 3.0;
            self.mesh.add_face(Face {
                corners: three.map(|index| positions[index]),
                colour: Vec4::from(factor).truncate() * tint,
                texture,
                coordinates: three.map(|index| coordinates.get(index).copied().unwrap_or_default()),
            })?;
        }
        Ok(())
    }
}
