use super::model::CModel;
use super::status::{Status, guarded};
use super::{c_string, hand_out, null, release, sized, slice};
use crate::data::{Reading, Region};
use crate::embed::{self, Answer, Frame, FrameLayout, PixelFormat, Results};
use crate::{Error, Result};
use std::ffi::{CString, c_char, c_void};

/// Working memory, and threads or a CUDA stream, of its own. One thread may use it at a time.
pub struct CSession {
    session: embed::Session,
    cause: CString,
}

/// Zero is the default of every field but `size`. The last three override what the model remembers.
#[repr(C)]
pub struct CSessionOptions {
    /// sizeof(c2net_session_options)
    pub size: usize,
    /// The most boxes or images that the network takes at once, up to 1024. A call with more is split. Default: 16.
    pub max_batch: usize,
    /// The CPU's threads, counting the caller's. With a card they copy and decode. Default: one for each core.
    pub threads: usize,
    /// Three bands of encoded images, counted from 1, that are red, green and blue.
    pub bands: *const u16,
    /// Two samples: those deeper than 8 bits that become black and white.
    pub range: *const f64,
    /// One sample, which marks a pixel with no data.
    pub nodata: *const f64,
}

#[repr(C)]
pub struct CFrame {
    /// sizeof(c2net_frame)
    pub size: usize,
    pub pixels: *const c_void,
    pub width: usize,
    pub height: usize,
    /// The bytes from the start of one row to the next. 0 means that rows follow without a gap.
    pub stride: usize,
    /// A c2net_pixel_format.
    pub format: u32,
    /// Not 0 if `pixels` is in the memory of the model's card. The work then follows what is on `stream`, and what is
    /// put on it later follows the work. Keep the frame allocated until then.
    pub on_device: u32,
    /// A CUstream or cudaStream_t of the card's primary context. Null is the default stream.
    pub stream: *mut c_void,
}

/// The bytes of a JPEG, PNG, BMP, TIFF or WebP file.
#[repr(C)]
pub struct CImage {
    pub bytes: *const c_void,
    pub length: usize,
}

/// The caller's buffers, each with a row for every box. All but `answers` may be null.
/// The rows of a box that was not answered are NaN.
#[repr(C)]
pub struct CResults {
    /// sizeof(c2net_results)
    pub size: usize,
    /// How many boxes each buffer has room for.
    pub capacity: usize,
    pub answers: *mut Answer,
    /// [capacity][classes]
    pub probabilities: *mut f32,
    /// [capacity][classes]
    pub logits: *mut f32,
    /// [capacity][embedding_length]
    pub embeddings: *mut f32,
    /// [capacity][attention_side][attention_side][attention_maps], over the letterboxed chip.
    pub attention: *mut f32,
}

unsafe fn borrowed<'a>(session: *mut CSession) -> Result<&'a mut embed::Session> {
    // SAFETY: the header's contract.
    unsafe { session.as_mut() }.map(|handle| &mut handle.session).ok_or_else(|| null("session"))
}

/// The first `count` rows of the caller's buffers.
unsafe fn buffers<'a>(given: *const CResults, session: &embed::Session, count: usize) -> Result<Results<'a>> {
    let model = session.model();
    let [side, maps] = session.model().attention_shape();
    // SAFETY: the header's contract, and `count` is within the capacity. The answers are written before they are lent.
    unsafe {
        let given = sized("results", given)?;
        if given.capacity < count {
            return Err(Error::Setting(format!("results.capacity is {}, and {count} is needed", given.capacity)));
        } else if count == 0 {
            return Ok(Results::default());
        } else if given.answers.is_null() {
            return Err(null("results.answers"));
        }
        given.answers.write_bytes(0, count);
        let rows = |start: *mut f32, length: usize| {
            if start.is_null() { &mut [] } else { std::slice::from_raw_parts_mut(start, count * length) }
        };
        Ok(Results {
            answers: std::slice::from_raw_parts_mut(given.answers, count),
            probabilities: rows(given.probabilities, model.labels().len()),
            logits: rows(given.logits, model.labels().len()),
            embeddings: rows(given.embeddings, model.embedding_length()),
            attention: rows(given.attention, side * side * maps),
        })
    }
}

/// Enqueues the boxes, and with `results` waits for them too.
unsafe fn submit(
    session: &mut embed::Session,
    frame: *const CFrame,
    boxes: &[Region],
    results: Option<&mut Results<'_>>,
) -> Result<()> {
    // SAFETY: the header's contract.
    unsafe {
        let CFrame { pixels, width, height, stride, format, on_device, stream, .. } = sized("frame", frame)?;
        let known = PixelFormat::ALL.into_iter().find(|&known| known as u32 == format);
        let format =
            known.ok_or_else(|| Error::Setting(format!("frame.format is {format}, which is no c2net_pixel_format")))?;
        let layout =
            FrameLayout { format, width, height, stride: if stride == 0 { format.row_bytes(width) } else { stride } };
        let bytes = layout.bytes()?;
        if pixels.is_null() {
            return Err(null("frame.pixels"));
        } else if on_device != 0 {
            session.enqueue_on_device(pixels as u64, &layout, boxes, stream)?;
            return results.map_or(Ok(()), |results| session.wait(results));
        }
        let frame = Frame { pixels: slice("frame.pixels", pixels.cast(), bytes)?, layout };
        match results {
            Some(results) => session.classify(&frame, boxes, results),
            None => session.enqueue(&frame, boxes),
        }
    }
}

/// Compiles every batch size and runs once. `options` may be null. On failure `*session` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_session_new(
    model: *const CModel,
    options: *const CSessionOptions,
    session: *mut *mut CSession,
) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        hand_out("session", session, || {
            let model = model.as_ref().ok_or_else(|| null("model"))?;
            let mut settled = embed::SessionOptions::default();
            if !options.is_null() {
                let CSessionOptions { max_batch, threads, bands, range, nodata, .. } = sized("options", options)?;
                let bands = bands.cast::<[u16; 3]>().as_ref().copied();
                let range = range.cast::<[f64; 2]>().as_ref().copied();
                let max_batch = if max_batch == 0 { settled.max_batch } else { max_batch };
                settled = embed::SessionOptions {
                    max_batch,
                    threads,
                    reading: Reading { bands, range, nodata: nodata.as_ref().copied() },
                };
            }
            Ok(CSession { session: embed::Session::new(&model.model, settled)?, cause: CString::default() })
        })
    })
}

/// Null is ignored. It waits for work that is still enqueued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_session_release(session: *mut CSession) {
    // SAFETY: the header's contract.
    unsafe { release(session) }
}

/// Classifies `count` boxes of a raw frame. A box over the edge is clipped. A bad box has only its own status, and
/// does not fail the call. It allocates nothing, unless it is larger than any before it: it has more boxes than
/// max_batch, or on a card one box outgrows the room for uploads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_classify(
    session: *mut CSession,
    frame: *const CFrame,
    boxes: *const Region,
    count: usize,
    results: *const CResults,
) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        let session = borrowed(session)?;
        let boxes = slice("boxes", boxes, count)?;
        let mut results = buffers(results, session, count)?;
        submit(session, frame, boxes, Some(&mut results))
    })
}

/// The first half of c2net_classify. On CUDA it returns once the last batch is queued, and on the CPU it does the work.
/// Either way the boxes, and a frame in host memory, are free again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_enqueue(
    session: *mut CSession,
    frame: *const CFrame,
    boxes: *const Region,
    count: usize,
) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe { submit(borrowed(session)?, frame, slice("boxes", boxes, count)?, None) })
}

/// The second half. It must follow each c2net_enqueue that succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_wait(session: *mut CSession, results: *const CResults) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        let session = borrowed(session)?;
        buffers(results, session, session.pending()).and_then(|mut results| session.wait(&mut results))
    })
}

/// Classifies `count` whole images. One that cannot be read has only its own status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_classify_encoded(
    session: *mut CSession,
    images: *const CImage,
    count: usize,
    results: *const CResults,
) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        let session = borrowed(session)?;
        let images = slice("images", images, count)?;
        let mut results = buffers(results, session, count)?;
        let files = images.iter().map(|image| slice("an image's bytes", image.bytes.cast(), image.length));
        session.classify_encoded(&files.collect::<Result<Vec<_>>>()?, &mut results)
    })
}

/// Why box or image `index` of the last call was not answered, or "". It lasts until the session is next used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_session_cause(session: *mut CSession, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    let Some(handle) = (unsafe { session.as_mut() }) else { return c"".as_ptr() };
    handle.cause = c_string(handle.session.cause(index));
    handle.cause.as_ptr()
}
