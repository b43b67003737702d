//! Decoding that works ahead of its consumer, in bounded memory.

use super::{Readings, read_chip};
use crate::Error;
use rayon::prelude::*;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

/// Reads the files side by side, each into its place among the `chips`, and returns the errors in the files' order.
pub fn read_chips<'a>(
    paths: impl IndexedParallelIterator<Item = &'a Path>,
    size: usize,
    reading: &dyn Readings,
    chips: &mut [u8],
) -> Vec<Error> {
    let read = |(path, chip)| read_chip(path, size, reading, chip).err();
    paths.zip(chips.par_chunks_exact_mut(3 * size * size)).with_max_len(1).filter_map(read).collect()
}

/// An iterator that runs on a thread of its own, a bounded number of items ahead.
pub struct Prefetch<T> {
    items: Receiver<T>,
    producer: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Prefetch<T> {
    pub fn new(mut source: impl Iterator<Item = T> + Send + 'static, ahead: usize) -> Self {
        let (sender, items) = sync_channel(ahead);
        // Sending fails once the consumer has gone, which ends the thread.
        let producer = std::thread::spawn(move || drop(source.try_for_each(|item| sender.send(item))));
        Self { items, producer: Some(producer) }
    }

    /// The next item, if it has been made already.
    pub fn try_next(&mut self) -> Option<T> {
        self.items.try_recv().ok()
    }

    /// Waits for one item, and adds as many as are ready, up to `limit` in all. Empty at the end.
    pub fn next_ready(&mut self, limit: usize) -> Vec<T> {
        self.next().into_iter().chain(self.items.try_iter()).take(limit).collect()
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let item = self.items.recv().ok();
        // A producer that died must not look like one that finished.
        if let Some(Err(panic)) = self.producer.take_if(|_| item.is_none()).map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        item
    }
}
