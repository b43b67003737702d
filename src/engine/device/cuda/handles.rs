//! Events and graphs, which release themselves. None may outlive its [`Cuda`].

use super::sys;
use super::{Cuda, Entered, check};
use crate::engine::Result;
use std::ptr::null_mut;

const CAPTURE_TRIES: usize = 3;

/// A point in a stream, which can be waited for or timed.
pub struct Event {
    pub raw: sys::CUevent,
    context: sys::CUcontext,
}

/// Every method needs the context to be current.
impl Event {
    pub fn new(cuda: &Cuda, timed: bool) -> Result<Self> {
        let mut raw = null_mut();
        let flags = if timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        // SAFETY: the pointer is to what the call writes.
        check("making an event", unsafe { sys::cuEventCreate(&mut raw, flags) })?;
        Ok(Self { raw, context: cuda.context })
    }

    /// During a capture, `in_graph` makes it a node, which every replay then times.
    pub fn record(&self, stream: sys::CUstream, in_graph: bool) -> Result<()> {
        let flags = if in_graph { sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32 } else { 0 };
        // SAFETY: the event and the stream are live.
        check("recording an event", unsafe { sys::cuEventRecordWithFlags(self.raw, stream, flags) })
    }

    /// Both must have happened.
    pub fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live.
        check("reading a timer", unsafe { sys::cuEventElapsedTime(&mut milliseconds, earlier.raw, self.raw) })?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is ours; the driver keeps a pending event until it has happened.
        Entered::new(self.context).map(|_context| unsafe { sys::cuEventDestroy_v2(self.raw) }).ok();
    }
}

/// Captured work that is launched by one call.
pub struct Graph {
    raw: sys::CUgraphExec,
    context: sys::CUcontext,
}

/// Every method needs the context to be current, and the device's turn.
impl Graph {
    /// What `enqueue` puts on the stream, which does not run now. `None` if it could not be captured: a
    /// `cudaDeviceSynchronize` on any other thread of the host program breaks a capture, in every mode.
    pub fn capture(cuda: &Cuda, enqueue: impl Fn() -> Result<()>) -> Result<Option<Self>> {
        (0..CAPTURE_TRIES).find_map(|_| Self::try_capture(cuda, &enqueue).transpose()).transpose()
    }

    fn try_capture(cuda: &Cuda, enqueue: impl Fn() -> Result<()>) -> Result<Option<Self>> {
        let mut graph = null_mut();
        let mut raw = null_mut();
        // SAFETY: the stream is ours during our turn. The capture is always ended, and its graph destroyed.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            check("beginning a capture", sys::cuStreamBeginCapture_v2(cuda.stream, mode))?;
            let enqueued = enqueue();
            let ended = sys::cuStreamEndCapture(cuda.stream, &mut graph);
            if ended == sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED {
                return Ok(None);
            }
            let captured = enqueued.and(check("ending a capture", ended));
            let built =
                captured.and_then(|()| check("building a graph", sys::cuGraphInstantiateWithFlags(&mut raw, graph, 0)));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            built.map(|()| Some(Self { raw, context: cuda.context }))
        }
    }

    /// During a capture: the nodes that the next work would wait for.
    pub fn latest_nodes(cuda: &Cuda) -> Result<Vec<sys::CUgraphNode>> {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut nodes = std::ptr::null();
        let mut count = 0;
        // SAFETY: each pointer is to what the call writes, and the list is valid until the next call on the stream.
        unsafe {
            let asked = sys::cuStreamGetCaptureInfo_v2(
                cuda.stream,
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut count,
            );
            check("reading a capture", asked)?;
            Ok((0..count).map(|index| *nodes.add(index)).collect())
        }
    }

    /// During a capture: makes the next work wait for `nodes` alone.
    pub fn continue_from(cuda: &Cuda, nodes: &mut [sys::CUgraphNode]) -> Result<()> {
        let replace = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        let list = if nodes.is_empty() { null_mut() } else { nodes.as_mut_ptr() };
        // SAFETY: the nodes are of the capture under way, and the driver copies the list.
        check("branching a capture", unsafe {
            sys::cuStreamUpdateCaptureDependencies(cuda.stream, list, nodes.len(), replace)
        })
    }

    pub fn launch(&self, cuda: &Cuda) -> Result<()> {
        // SAFETY: the graph is ours, and its owner keeps the memory that it names.
        check("launching a graph", unsafe { sys::cuGraphLaunch(self.raw, cuda.stream) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours; the driver keeps a running graph until it has finished.
        Entered::new(self.context).map(|_context| unsafe { sys::cuGraphExecDestroy(self.raw) }).ok();
    }
}

impl Cuda {
    /// The device's own time for what `enqueue` puts on the stream. The context is current.
    pub(in crate::engine::device) fn time(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<f64> {
        let start = Event::new(self, true)?;
        let end = Event::new(self, true)?;
        start.record(self.stream, false)?;
        enqueue()?;
        end.record(self.stream, false)?;
        self.synchronize()?;
        end.seconds_since(&start)
    }
}
