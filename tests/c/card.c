// card MODEL frames|split|failures|tiles: a host program with a CUDA stream of its own, on the simulator.
#include <cuda.h>

#include "check.h"

// Their header is not in NVIDIA's runtime wheel.
CUresult cuProfilerStart(void), cuProfilerStop(void);

enum { WIDTH = 600, HEIGHT = 500, STRIDE = 2 * WIDTH + 1, BOXES = 5 };
// The second holds all the others. The fourth is all no-data, and the last is outside.
static const c2net_box boxes[BOXES] = {{3, 5, 70, 31}, {0, 0, WIDTH, HEIGHT}, {590, 20, 50, 9}, {0, 490, 20, 10}, {-9, 0, 5, 5}};
static unsigned char pixels[HEIGHT * STRIDE];
static const c2net_frame on_host = {sizeof on_host, pixels, WIDTH, HEIGHT, STRIDE, C2NET_PIXEL_FORMAT_GREY16, 0, NULL};

typedef struct {
    c2net_answer answers[BOXES];
    float logits[BOXES][2], attention[BOXES][16];
} Found;

static c2net_results into(Found *found) {
    return (c2net_results){.size = sizeof(c2net_results), .capacity = BOXES, .answers = found->answers, .logits = *found->logits, .attention = *found->attention};
}

static c2net_status start(const char *path, const char *device, size_t max_batch, c2net_session **session) {
    c2net_model *model;
    c2net_status status = c2net_model_open(path, &(c2net_model_options){sizeof(c2net_model_options), device, "f32"}, &model);
    if (!status) status = c2net_session_new(model, &(c2net_session_options){.size = sizeof(c2net_session_options), .max_batch = max_batch}, session);
    c2net_model_release(model);
    return status;
}

static float tolerance = 1e-4f;
static c2net_session *cpu;

static void require_near(const Found *found, const Found *expected, int count) {
    for (int i = 0; i < count; ++i) {
        CHECK(found->answers[i].status == expected->answers[i].status && (found->answers[i].status != 0) == (i >= 3));
        CHECK(i >= 3 || (fabsf(found->logits[i][0] - expected->logits[i][0]) < tolerance && fabsf(found->attention[i][9] - expected->attention[i][9]) < tolerance));
    }
}

static void frames(c2net_session *card, const Found *expected) {
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUdeviceptr memory;
    CHECK(!cuDeviceGet(&device, 0) && !cuDevicePrimaryCtxRetain(&context, device) && !cuCtxPushCurrent(context));
    CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) && !cuMemAlloc(&memory, sizeof pixels));
    Found found;
    const c2net_results results = into(&found);
    c2net_frame frame = on_host;
    frame.on_device = 1, frame.stream = stream;
    FAILS(c2net_enqueue(card, &frame, boxes, 1), INVALID_ARGUMENT, "memory that the card can read");
    frame.pixels = (void *)(memory + STRIDE);
    FAILS(c2net_enqueue(card, &frame, boxes, 1), INVALID_ARGUMENT, "memory that the card can read");
    frame.pixels = (void *)memory;

    // Streams run as late as they can, and the frame is wiped straight after, so a missing wait either way shows.
    cuProfilerStart();
    CHECK(!cuMemcpyHtoDAsync(memory, pixels, sizeof pixels, stream));
    OK(c2net_enqueue(card, &frame, boxes, BOXES));
    CHECK(!cuMemsetD8Async(memory, 0, sizeof pixels, stream) && !cuStreamSynchronize(stream));
    OK(c2net_wait(card, &results));
    cuProfilerStop();
    require_near(&found, expected, BOXES);

    for (int count = 1; count <= BOXES; count += 2) {
        OK(c2net_classify(card, &on_host, boxes, count, &results));
        require_near(&found, expected, count);
    }
    // Boxes that start at odd places of NV12 go up in patches of their own.
    const c2net_box apart[BOXES] = {{3, 5, 70, 31}, {101, 7, 9, 50}, {560, 288, 50, 20}, {0, 0, 2, 2}, {-9, 0, 5, 5}};
    frame = on_host, frame.format = C2NET_PIXEL_FORMAT_NV12, frame.width = 599, frame.height = 301;
    Found on_cpu;
    const c2net_results cpu_results = into(&on_cpu);
    OK(c2net_classify(cpu, &frame, apart, BOXES, &cpu_results));
    OK(c2net_classify(card, &frame, apart, BOXES, &results));
    require_near(&found, &on_cpu, BOXES);
    CHECK(!cuMemFree(memory) && !cuStreamDestroy(stream) && !cuCtxPopCurrent(&context) && !cuDevicePrimaryCtxRelease(device));
}

static void failures(c2net_session *card, const Found *expected) {
    Found found;
    const c2net_results results = into(&found);
    setenv("SIMULATOR_REFUSE_LAUNCHES", "1", 1);
    FAILS(c2net_classify(card, &on_host, boxes, 1, &results), DEVICE_FAILED, "may be tried again without a restart");
    unsetenv("SIMULATOR_REFUSE_LAUNCHES");
    OK(c2net_classify(card, &on_host, boxes, 1, &results));
    require_near(&found, expected, 1);
    setenv("SIMULATOR_FAULT", "1", 1);
    for (int call = 0; call < 2; ++call) FAILS(c2net_classify(card, &on_host, boxes, 1, &results), DEVICE_LOST, "until the process restarts");
}

// The model is opened with our tiles winning, and its session then finds cuDNN faster, so it needs filters in a second order.
static void tiles(const char *path, const Found *expected) {
    c2net_model *model;
    c2net_session *session;
    setenv("SIMULATOR_REFUSE", "classify", 1);
    OK(c2net_model_open(path, &(c2net_model_options){sizeof(c2net_model_options), "cuda", "f16"}, &model));
    CHECK(strstr(c2net_model_notices(model), "head::f16_1 was passed over") && !*c2net_model_notices(NULL));
    setenv("SIMULATOR_SLOW", "latency_conv", 1);
    OK(c2net_session_new(model, &(c2net_session_options){.size = sizeof(c2net_session_options), .max_batch = 2}, &session));
    tolerance = 2e-2f;
    for (int count = 1; count <= 2; ++count) {
        Found found;
        const c2net_results results = into(&found);
        cuProfilerStart();
        OK(c2net_classify(session, &on_host, boxes, count, &results));
        require_near(&found, expected, count);
    }
    c2net_session_release(session);
    c2net_model_release(model);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    for (int i = 0; i < 480 * STRIDE; ++i) pixels[i] = i % STRIDE % 2 ? i / STRIDE % 9 + i % 5 : i * 7 % 251;
    c2net_session *card;
    OK(start(argv[1], "cpu", BOXES, &cpu));
    Found expected;
    const c2net_results results = into(&expected);
    OK(c2net_classify(cpu, &on_host, boxes, BOXES, &results));
    if (!strcmp(argv[2], "tiles")) return tiles(argv[1], &expected), puts("passed"), 0;
    const c2net_status status = start(argv[1], "cuda", strcmp(argv[2], "split") ? BOXES : 2, &card);
    if (status) return printf("%u %s\n", status, c2net_last_error()), 0;
    (strcmp(argv[2], "failures") ? frames : failures)(card, &expected);
    c2net_session_release(card);
    c2net_session_release(cpu);
    puts("passed");
}
