//! CycleGAN's pool of past images, which keeps a critic from forgetting what its generator once made.

use crate::engine::nn::{Init, Parameter, Parameters, Piece};
use crate::engine::random::Stream;
use crate::engine::{Device, Result};

const CAPACITY: usize = 50;

/// It lives on the host, and phases through its tensor only to and from a checkpoint.
pub struct Pool {
    images: Vec<f32>,
    pub tensor: Parameter,
}

impl Pool {
    pub fn new(name: String, image_shape: &[usize]) -> Result<Self> {
        let piece = Piece::new(name, &[&[CAPACITY], image_shape].concat(), Init::Constant(0.0));
        let mut host = Parameters::new(&Device::cpu(1)?);
        let state = host.declare_flat(vec![piece.clone()])?;
        Ok(Self {
            images: vec![0.0; piece.elements()],
            tensor: Parameter { state, pieces: vec![piece], trainable: false },
        })
    }

    /// Until it is full it keeps a copy of each image. From then on, half of them are swapped for one of its own.
    /// `offered` is the number that came before these.
    pub fn exchange(&mut self, images: &mut [f32], offered: usize, stream: Stream) {
        let length = self.images.len() / CAPACITY;
        for (number, image) in (offered..).zip(images.chunks_exact_mut(length)) {
            let slot = if number < CAPACITY { number } else { stream.bits(number) as usize % (2 * CAPACITY) };
            match self.images.chunks_exact_mut(length).nth(slot) {
                Some(empty) if number < CAPACITY => empty.copy_from_slice(image),
                Some(past) => past.swap_with_slice(image),
                None => {}
            }
        }
    }

    pub fn store(&self) -> Result<()> {
        self.tensor.state.write(&self.images)
    }

    pub fn restore(&mut self) -> Result<()> {
        self.tensor.state.to_vec().map(|images| self.images = images)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn once_full_it_gives_back_an_earlier_image_half_of_the_time_and_none_twice_from_the_pool() {
        let mut pool = Pool::new("pool".into(), &[1]).unwrap();
        let mut images = (0..1050).map(|n| n as f32).collect::<Vec<_>>();
        images.chunks_mut(7).enumerate().for_each(|(step, batch)| pool.exchange(batch, 7 * step, Stream::new(0)));
        assert!(
            images.iter().enumerate().all(|(at, &image)| image <= at as f32 && (at >= CAPACITY || image == at as f32))
        );
        let mut earlier: Vec<_> = images
            .iter()
            .enumerate()
            .filter(|&(at, &image)| image < at as f32)
            .map(|(_, &image)| image as u32)
            .collect();
        let count = earlier.len();
        earlier.sort();
        earlier.dedup();
        assert!((450..550).contains(&count) && earlier.len() == count);
    }
}
