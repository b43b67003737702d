//! Presents an image in strips to the reader as one in small tiles.
//!
//! The reader decodes a strip whole, and one strip may be the whole scene. So it is given a TIFF that exists only as a
//! directory, whose tiles are gathered from the real strips when it asks for them. It still undoes the predictor, the
//! byte order and the palette.

use super::streams::{self, Stream, Strip};
use super::{Cause, failure};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use tiff_reader::source::{SharedSource, TiffSource};
use tiff_reader::{ByteOrder, Ifd, TiffError, TiffFile};

/// A compressed strip of up to this size is left to the reader. It is also the size of a tile of whole rows.
const BAND_BYTES: usize = 2 << 20;
/// The width and height of a tile of uncompressed pixels.
const TILE: [usize; 2] = [512, 64];
const MOST_TILES: usize = 1 << 22;
/// They say what the samples are: bits, photometric, count, planes, predictor, palette, inks, extras and format.
const COPIED_TAGS: [u16; 9] = [258, 262, 277, 284, 317, 320, 332, 338, 339];
const YCBCR: u16 = 6;
/// Where the tiles seem to start, which is past any directory.
const FIRST_TILE: u64 = 1 << 32;

/// A view of a file in which its strips appear as tiles.
pub struct Retiled {
    pub file: TiffFile,
    pub is_sequential: bool,
}

#[derive(Clone, Copy)]
struct Layout {
    height: usize,
    strip_rows: usize,
    /// It counts one plane, like `tile_row_bytes`.
    row_bytes: usize,
    tile_row_bytes: usize,
    tile_rows: usize,
}

impl Layout {
    fn tile_bytes(self) -> usize {
        self.tile_row_bytes * self.tile_rows
    }

    /// The tiles across and down a plane.
    fn tiles(self) -> [usize; 2] {
        [self.row_bytes.div_ceil(self.tile_row_bytes), self.height.div_ceil(self.tile_rows)]
    }
}

struct Tiles {
    directory: Vec<u8>,
    layout: Layout,
    strips: Vec<Strip>,
    /// For each plane, the strip that was read last, and its stream.
    streams: Vec<Mutex<Option<(usize, Stream)>>>,
}

impl Retiled {
    /// `None` where the reader does as well by itself, or the strips cannot be read in part.
    pub fn of(source: &SharedSource, order: ByteOrder, tags: &Ifd) -> Result<Option<Self>, Cause> {
        let stored = tags.raster_layout().map_err(failure)?;
        let planes = if stored.planar_configuration == 2 { stored.samples_per_pixel } else { 1 };
        let bytes_of = |pixels: usize| {
            (pixels * (stored.samples_per_pixel / planes)).saturating_mul(stored.bits_per_sample.into()).div_ceil(8)
        };
        let row_bytes = bytes_of(stored.width);
        let strip_rows = stored.height.min(tags.rows_per_strip() as usize);
        let compression = tags.compression();
        let is_sequential = compression != streams::NONE;
        let is_worthwhile =
            row_bytes.saturating_mul(strip_rows) > BAND_BYTES || (!is_sequential && stored.width > 8 * TILE[0]);
        let is_plain = tags.fill_order() == 1 && tags.photometric_interpretation() < Some(YCBCR);
        if tags.is_tiled() || strip_rows == 0 || !is_worthwhile || !is_plain || !streams::can_stream(compression) {
            return Ok(None);
        }
        // A predictor runs along whole rows.
        let [tile_width, tile_rows] =
            if is_sequential || stored.predictor != 1 { [stored.width, (BAND_BYTES / row_bytes).max(1)] } else { TILE };
        let layout =
            Layout { height: stored.height, strip_rows, row_bytes, tile_row_bytes: bytes_of(tile_width), tile_rows };
        let places = tags.strip_offsets().into_iter().flatten().zip(tags.strip_byte_counts().into_iter().flatten());
        let strips: Vec<Strip> =
            places.map(|(offset, length)| Strip { source: source.clone(), offset, length, compression }).collect();
        let count = (layout.tiles()[0] * planes).saturating_mul(layout.tiles()[1]);
        if strips.len() != planes * stored.height.div_ceil(strip_rows) || count > MOST_TILES {
            return Ok(None);
        }

        let tile_bytes = layout.tile_bytes() as u64;
        let mut entries: Vec<(u16, Vec<u64>)> =
            COPIED_TAGS.iter().filter_map(|&code| Some((code, tags.tag(code)?.value.as_u64_vec()?))).collect();
        let sides = [(256, stored.width), (257, stored.height), (322, tile_width), (323, tile_rows)];
        entries.extend(sides.map(|(code, side)| (code, vec![side as u64])));
        entries.push((324, (0..count as u64).map(|tile| FIRST_TILE + tile * tile_bytes).collect()));
        entries.push((325, vec![tile_bytes; count]));
        entries.sort_by_key(|entry| entry.0);
        let streams = (0..planes).map(|_| Mutex::default()).collect();
        let tiles = Tiles { directory: big_tiff(order, &entries), layout, strips, streams };
        Ok(Some(Self { file: super::open(Arc::new(tiles))?, is_sequential }))
    }
}

/// A BigTIFF's header and one directory of these tags, each with its numbers.
fn big_tiff(order: ByteOrder, entries: &[(u16, Vec<u64>)]) -> Vec<u8> {
    let is_little = order == ByteOrder::LittleEndian;
    let number = |value: u64, size: usize| {
        if is_little { value.to_le_bytes()[..size].to_vec() } else { value.to_be_bytes()[8 - size..].to_vec() }
    };
    let mark = if is_little { b"II" } else { b"MM" };
    let mut head = [mark.to_vec(), number(43, 2), number(8, 2), number(0, 2), number(16, 8)].concat();
    head.extend(number(entries.len() as u64, 8));
    let tail_start = head.len() + 20 * entries.len() + 8;
    let mut tail = Vec::new();
    for (code, values) in entries {
        // The types are SHORT, LONG and LONG8.
        let (kind, size) = match code {
            _ if COPIED_TAGS.contains(code) => (3, 2),
            324 | 325 => (16, 8),
            _ => (4, 4),
        };
        let mut bytes: Vec<u8> = values.iter().flat_map(|&value| number(value, size)).collect();
        if bytes.len() > 8 {
            let place = number((tail_start + tail.len()) as u64, 8);
            tail.extend(std::mem::replace(&mut bytes, place));
        }
        bytes.resize(8, 0);
        head.extend([number((*code).into(), 2), number(kind, 2), number(values.len() as u64, 8), bytes].concat());
    }
    [head, number(0, 8), tail].concat()
}

impl Tiles {
    fn gather(&self, tile: usize) -> io::Result<Vec<u8>> {
        let Layout { height, strip_rows, row_bytes, tile_row_bytes, tile_rows } = self.layout;
        let [across, down] = self.layout.tiles();
        let plane = tile / (across * down);
        let top = tile / across % down * tile_rows;
        let left = tile % across * tile_row_bytes;
        let mut bytes = vec![0; self.layout.tile_bytes()];
        for (row, line) in (top..height).zip(bytes.chunks_exact_mut(tile_row_bytes)) {
            let index = plane * height.div_ceil(strip_rows) + row / strip_rows;
            let strip = &self.strips[index];
            let position = (row % strip_rows * row_bytes + left) as u64;
            let line = &mut line[..tile_row_bytes.min(row_bytes - left)];
            if strip.is_sparse() {
                continue;
            }
            if strip.compression == streams::NONE {
                line.copy_from_slice(&strip.stored(position, line.len())?);
                continue;
            }
            let mut last = self.streams[plane].lock().unwrap_or_else(PoisonError::into_inner);
            let ongoing = last.take().filter(|(of, stream)| *of == index && stream.position() <= position);
            let mut stream = ongoing.map_or_else(|| Stream::new(strip), |(_, stream)| Ok(stream))?;
            stream.read_at(position, line)?;
            *last = Some((index, stream));
        }
        Ok(bytes)
    }
}

impl TiffSource for Tiles {
    fn len(&self) -> u64 {
        u64::MAX / 2
    }

    fn read_exact_at(&self, offset: u64, length: usize) -> Result<Vec<u8>, TiffError> {
        match offset.checked_sub(FIRST_TILE) {
            Some(start) => self
                .gather(start as usize / self.layout.tile_bytes())
                .map_err(|cause| TiffError::Other(cause.to_string())),
            // The reader also looks past the header, for a note that GDAL leaves there.
            None => Ok(self
                .directory
                .iter()
                .copied()
                .chain(std::iter::repeat(0))
                .skip(offset as usize)
                .take(length)
                .collect()),
        }
    }
}
