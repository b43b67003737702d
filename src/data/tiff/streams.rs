//! A strip's bytes from front to back, decompressed in constant memory.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use tiff_reader::source::SharedSource;
use weezl::{BitOrder, LzwStatus};

// The values of the compression tag.
pub const NONE: u16 = 1;
const LZW: u16 = 5;
const DEFLATE: u16 = 8;
const PACKBITS: u16 = 32773;
const OLD_DEFLATE: u16 = 32946;
const ZSTD: u16 = 50000;

pub fn can_stream(compression: u16) -> bool {
    [NONE, LZW, DEFLATE, PACKBITS, OLD_DEFLATE, ZSTD].contains(&compression)
}

/// Reading it takes bytes from its front.
#[derive(Clone)]
pub struct Strip {
    pub source: SharedSource,
    pub offset: u64,
    pub length: u64,
    pub compression: u16,
}

impl Strip {
    /// GDAL leaves out a strip of zeros.
    pub fn is_sparse(&self) -> bool {
        self.offset == 0 || self.length == 0
    }

    pub fn stored(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        if position + length as u64 > self.length {
            return Err(io::Error::other("a strip is too short"));
        }
        self.source.read_exact_at(self.offset.saturating_add(position), length).map_err(io::Error::other)
    }
}

impl Read for Strip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.length as usize);
        buffer[..count].copy_from_slice(&self.stored(0, count)?);
        self.offset += count as u64;
        self.length -= count as u64;
        Ok(count)
    }
}

/// A strip that is being decompressed, and how far that has come.
pub struct Stream {
    decoder: Box<dyn Read + Send>,
    position: u64,
}

impl Stream {
    pub fn new(strip: &Strip) -> io::Result<Self> {
        let input = BufReader::with_capacity(1 << 16, strip.clone());
        let decoder: Box<dyn Read + Send> = match strip.compression {
            LZW => Box::new(Lzw(input, weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8))),
            PACKBITS => Box::new(PackBits { input, run: Vec::new() }),
            ZSTD => Box::new(ruzstd::decoding::StreamingDecoder::new(input).map_err(io::Error::other)?),
            _ => Box::new(flate2::bufread::ZlibDecoder::new(input)),
        };
        Ok(Self { decoder, position: 0 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// `position` is not behind the stream's.
    pub fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        io::copy(&mut self.decoder.by_ref().take(position - self.position), &mut io::sink())?;
        self.position = position + bytes.len() as u64;
        self.decoder.read_exact(bytes)
    }
}

struct Lzw(BufReader<Strip>, weezl::decode::Decoder);

impl Read for Lzw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let result = self.1.decode_bytes(self.0.fill_buf()?, buffer);
            self.0.consume(result.consumed_in);
            match result.status {
                _ if result.consumed_out > 0 => return Ok(result.consumed_out),
                Ok(LzwStatus::Ok) => {}
                Ok(LzwStatus::Done | LzwStatus::NoProgress) => return Ok(0),
                Err(cause) => return Err(io::Error::new(ErrorKind::InvalidData, cause)),
            }
        }
    }
}

struct PackBits {
    input: BufReader<Strip>,
    /// What is left of the present run.
    run: Vec<u8>,
}

impl Read for PackBits {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.run.is_empty() {
            let mut header = [0];
            self.input.read_exact(&mut header)?;
            // So many bytes follow, and stand so many times.
            let (bytes, times) = match usize::from(header[0]) {
                literal @ 0..128 => (literal + 1, 1),
                128 => (0, 0),
                repeated => (1, 257 - repeated),
            };
            self.run.resize(bytes, 0);
            self.input.read_exact(&mut self.run)?;
            self.run = self.run.repeat(times);
        }
        let count = (&self.run[..]).read(buffer)?;
        self.run.drain(..count);
        Ok(count)
    }
}
