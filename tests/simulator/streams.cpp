// Streams, events and graphs. Queued work runs as late as the rules allow: only when something waits for it. So a
// missing wait reads stale data, and a buffer that is reused too soon is copied with the wrong contents.
// Of a graph's nodes that are ready, the last runs first, so that a missing edge shows. A kernel that may start early
// runs its first block up to its wait before the kernel ahead of it has run at all, so that an early read shows.
#include <cuda.h>

#include <algorithm>
#include <deque>
#include <set>

#include "simulator.h"

// The host code calls the names that CUDA 12.0 has.
#undef cuEventElapsedTime
#undef cuStreamUpdateCaptureDependencies
extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count, unsigned flags);
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode** nodes, size_t* count);
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

using namespace simulator;

// How many kernels may be at their waits at once.
constexpr size_t MOST_AHEAD = 3;

struct CUgraphNode_st {
    Work work;
    std::vector<CUgraphNode> after;
};

struct CUgraph_st {
    std::deque<CUgraphNode_st> nodes;
    // What the next node will wait for.
    std::vector<CUgraphNode> latest;

    bool is_broken = false;

    void add(Work work) {
        // A graph starts only after all that was queued before it.
        if (latest.empty()) work.run_ahead = nullptr;
        nodes.push_back({std::move(work), latest});
        latest = {&nodes.back()};
    }

    std::vector<Work> in_latest_order() {
        std::vector<Work> order;
        std::set<CUgraphNode> done;
        const auto is_done = [&](CUgraphNode node) { return done.count(node) > 0; };
        const auto is_ready = [&](CUgraphNode_st& node) { return !is_done(&node) && std::all_of(node.after.begin(), node.after.end(), is_done); };
        while (order.size() < nodes.size()) {
            CUgraphNode_st& node = *std::find_if(nodes.rbegin(), nodes.rend(), is_ready);
            done.insert(&node), order.push_back(node.work);
        }
        return order;
    }
};

struct CUgraphExec_st { std::vector<Work> work; };

struct CUstream_st {
    std::deque<Work> queue;
    size_t finished = 0;
    CUgraph_st* capture = nullptr;

    size_t queued() const { return finished + queue.size(); }

    void run_until(size_t count) {
        while (finished < count) {
            const Work work = std::move(queue.front());
            queue.pop_front(), ++finished;
            for (size_t next = 0; work.is_kernel && next < std::min(queue.size(), MOST_AHEAD); ++next) {
                if (!queue[next].run_ahead || !queue[next].run_ahead()) break;
            }
            work.run();
        }
    }
};

struct CUevent_st {
    bool timed;
    // Where it was last recorded outside a graph.
    CUstream stream = nullptr;
    size_t position = 0;
    double time = -1;
};

namespace {

std::set<CUstream> streams;

// A caller may name the legacy default stream. It can only be ordered against ours, so no work of ours may go on it.
CUstream or_callers(CUstream stream) {
    static CUstream_st legacy;
    return stream == CU_STREAM_LEGACY ? *streams.insert(&legacy).first : stream;
}
int captures;
double clock_milliseconds;
bool is_timing, has_faulted;

template <class Object> CUresult make(Object** handle, Object object) {
    return require_context(), ++live_objects, *handle = new Object(std::move(object)), CUDA_SUCCESS;
}

template <class Object> CUresult destroy(Object* handle) { return require_context(), --live_objects, delete handle, CUDA_SUCCESS; }

CUresult waited() { return setting("SIMULATOR_FAULT").empty() && !has_faulted ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS; }

std::function<void()> wait_for(CUevent event) {
    return [stream = event->stream, position = event->position] { if (streams.count(stream)) stream->run_until(position); };
}

}  // namespace

namespace simulator {

void require_no_capture() {
    require_context();
    require(captures == 0, "an allocation, a synchronisation, a load or a pageable copy during a capture");
}

bool is_capturing(void* stream) { return static_cast<CUstream>(stream)->capture; }
bool is_broken(void* stream) { return is_capturing(stream) && static_cast<CUstream>(stream)->capture->is_broken; }
bool is_idle() { return !setting("SIMULATOR_IDLE").empty() || (is_timing && !setting("SIMULATOR_IDLE_WHEN_TIMED").empty()); }
void fault() { has_faulted = true; }
void spend(double milliseconds) { clock_milliseconds += milliseconds; }

void enqueue(void* raw, Work work) {
    const CUstream stream = static_cast<CUstream>(raw);
    require_context();
    require(streams.count(stream), "the default stream, or a destroyed one, is used");
    if (stream->capture) stream->capture->add(std::move(work));
    else stream->queue.push_back(std::move(work));
}

void finish_all() {
    for (CUstream stream : streams) stream->run_until(stream->queued());
}

}  // namespace simulator

CUresult cuStreamCreate(CUstream* stream, unsigned) { return make(stream, {}), streams.insert(*stream), CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream stream) { return stream->run_until(stream->queued()), streams.erase(stream), destroy(stream); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) { return require_no_capture(), enqueue(or_callers(stream), wait_for(event)), CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
    require_no_capture();
    stream->run_until(stream->queued());
    is_timing = false;
    return note("synchronise"), waited();
}

CUresult cuEventCreate(CUevent* event, unsigned flags) { return make(event, {!(flags & CU_EVENT_DISABLE_TIMING)}); }
CUresult cuEventDestroy(CUevent event) { return wait_for(event)(), destroy(event); }

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    stream = or_callers(stream);
    require(is_capturing(stream) == (flags == CU_EVENT_RECORD_EXTERNAL), "only an external event can be timed in a graph, and only a graph takes one");
    event->time = -1;
    enqueue(stream, [=] { event->time = clock_milliseconds, is_timing |= event->timed; });
    return event->stream = stream, event->position = stream->queued(), CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    if (!start->timed || !end->timed) return CUDA_ERROR_INVALID_HANDLE;
    return *milliseconds = end->time - start->time, start->time < 0 || end->time < 0 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    require(stream && !stream->capture && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "a capture must be thread-local, and alone on its stream");
    static long begun;
    ++captures, make(&stream->capture, {});
    stream->capture->is_broken = ++begun <= std::stol(setting("SIMULATOR_BREAK_CAPTURES", "0"));
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode** nodes, size_t* count) {
    require(stream->capture, "no capture has begun");
    return *nodes = stream->capture->latest.data(), *count = stream->capture->latest.size(), CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count, unsigned flags) {
    require(stream->capture && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES, "only a capture's dependencies can be replaced");
    require(std::set<CUgraphNode>(nodes, nodes + count).size() == count, "a node is named twice");
    return stream->capture->latest.assign(nodes, nodes + count), CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    require(stream->capture, "no capture has begun");
    --captures, *graph = stream->capture, stream->capture = nullptr;
    if (!(*graph)->is_broken) return CUDA_SUCCESS;
    return note("broken capture"), destroy(*graph), *graph = nullptr, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) { return make(executable, {graph->in_latest_order()}); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    if (!setting("SIMULATOR_REFUSE_LAUNCHES").empty()) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    note("graph");
    for (const Work& work : executable->work) enqueue(stream, work);
    return CUDA_SUCCESS;
}
