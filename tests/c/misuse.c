// misuse MODEL GOOD-IMAGE BAD-IMAGE...: every mistake is an error that names it, and the session works afterwards.
// It prints each bad image's cause, and nothing else.
#include "check.h"

static c2net_image whole_file(const char *path) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    const size_t length = ftell(file);
    void *bytes = malloc(length + 1);
    rewind(file);
    CHECK(fread(bytes, 1, length, file) == length && fclose(file) == 0);
    return (c2net_image){bytes, length};
}

int main(int argc, char **argv) {
    c2net_model *model = (c2net_model *)1;
    const c2net_image weights = whole_file(argv[1]), good = whole_file(argv[2]);
    const c2net_model_options on_cpu = {.size = sizeof on_cpu, .device = "cpu"};
    FAILS(c2net_model_open(NULL, NULL, &model), INVALID_ARGUMENT, "path is null");
    CHECK(model == NULL);
    FAILS(c2net_model_open(argv[1], NULL, NULL), INVALID_ARGUMENT, "model is null");
    FAILS(c2net_model_open("missing", NULL, &model), BAD_MODEL, "missing: No such file");
    FAILS(c2net_model_open(argv[2], NULL, &model), BAD_MODEL, "not a safetensors file");
    FAILS(c2net_model_open("oversized", NULL, &model), BAD_MODEL, "over the limit of 2 GiB");
    FAILS(c2net_model_from_bytes(NULL, 9, NULL, &model), INVALID_ARGUMENT, "bytes is null");
    FAILS(c2net_model_from_bytes(weights.bytes, 0, NULL, &model), BAD_MODEL, "is empty");
    FAILS(c2net_model_from_bytes(weights.bytes, weights.length - 1, NULL, &model), BAD_MODEL, "is truncated");
    FAILS(c2net_model_open(argv[1], &(c2net_model_options){0}, &model), INVALID_ARGUMENT, "options.size is 0");
    FAILS(c2net_model_open(argv[1], &(c2net_model_options){sizeof on_cpu, "tpu", NULL}, &model), INVALID_ARGUMENT, "\"tpu\"");
    FAILS(c2net_model_open(argv[1], &(c2net_model_options){sizeof on_cpu, "cpu", "int8"}, &model), INVALID_ARGUMENT, "quantize");
    struct { c2net_model_options known; size_t later; } newer = {{sizeof newer, "cpu", NULL}, 1};
    FAILS(c2net_model_open(argv[1], &newer.known, &model), INVALID_ARGUMENT, "does not have");
    newer.later = 0;
    OK(c2net_model_from_bytes(weights.bytes, weights.length, &newer.known, &model));
    free((void *)weights.bytes);

    c2net_model_info info = {.size = sizeof info}, older = {.size = 2 * sizeof(size_t), .input_size = 7};
    OK(c2net_model_describe(model, &info));
    OK(c2net_model_describe(model, &older));
    CHECK(info.classes == 2 && info.input_size == 32 && info.embedding_length == 256 && info.attention_maps == 16 && !info.on_cuda);
    CHECK(older.classes == 2 && older.input_size == 7 && isnan(info.novelty_threshold) && strstr(info.description, "cpu in "));
    CHECK(!strcmp(c2net_model_label(model, 1), "b") && !c2net_model_label(model, 2) && !c2net_model_label(model, -1) && !c2net_model_label(NULL, 0));

    c2net_session *session;
    c2net_session_options options = {.size = sizeof options, .max_batch = 1025, .threads = 2};
    FAILS(c2net_session_new(NULL, NULL, &session), INVALID_ARGUMENT, "model is null");
    FAILS(c2net_session_new(model, &options, &session), INVALID_ARGUMENT, "from 1 to 1024");
    options.max_batch = 8, options.range = (double[]){5, 5};
    FAILS(c2net_session_new(model, &options, &session), INVALID_ARGUMENT, "range must be");
    options.range = NULL;
    OK(c2net_session_new(model, &options, &session));
    c2net_model_release(model);

    static uint16_t pixels[40][50];
    for (int i = 0; i < 20 * 50; ++i) pixels[i / 50][i % 50] = 1 + i * i % 4000;
    const c2net_frame frame = {.size = sizeof frame, .pixels = pixels, .width = 50, .height = 40, .format = C2NET_PIXEL_FORMAT_GREY16};
    const c2net_box boxes[9] = {{2, 3, 30, 11}, {-1e300, -1e300, 1e301, 1e301}, {50, 0, 5, 5}, {0, 0, 0, 5}, {NAN, 0, 5, 5}, {0, 0, INFINITY, 5}, {0, 25, 9, 9}};
    c2net_answer answers[8], first;
    float logits[8][2];
    const c2net_results results = {.size = sizeof results, .capacity = 8, .answers = answers, .logits = *logits};
    OK(c2net_classify(session, &frame, boxes, 7, &results));
    const unsigned expected[7] = {0, 0, C2NET_BOX_STATUS_OUTSIDE, C2NET_BOX_STATUS_INVALID, C2NET_BOX_STATUS_INVALID, C2NET_BOX_STATUS_INVALID, C2NET_BOX_STATUS_NO_DATA};
    for (int i = 0; i < 7; ++i) {
        CHECK(answers[i].status == expected[i] && !!isnan(logits[i][1]) == (i > 1) && (answers[i].class_index < 0) == (i > 1));
        CHECK(!*c2net_session_cause(session, i) == (i < 2));
    }
    first = answers[0];

#define WITH(change, words) { c2net_frame bad = frame; bad.change; FAILS(c2net_classify(session, &bad, boxes, 1, &results), INVALID_ARGUMENT, words); }
    WITH(pixels = NULL, "pixels is null")
    WITH(width = 0, "has no pixels")
    WITH(width = SIZE_MAX, "stride")
    WITH(height = SIZE_MAX, "height")
    WITH(stride = 99, "a row of it takes 100")
    WITH(format = 0, "format is 0")
    WITH(on_device = 1, "needs a model on CUDA")
    FAILS(c2net_classify(NULL, &frame, boxes, 1, &results), INVALID_ARGUMENT, "session is null");
    FAILS(c2net_classify(session, NULL, boxes, 1, &results), INVALID_ARGUMENT, "frame is null");
    FAILS(c2net_classify(session, &frame, NULL, 1, &results), INVALID_ARGUMENT, "boxes is null");
    FAILS(c2net_classify(session, &frame, boxes, 1, NULL), INVALID_ARGUMENT, "results is null");
    FAILS(c2net_classify(session, &frame, boxes, 2, &(c2net_results){.size = sizeof results, .capacity = 1}), INVALID_ARGUMENT, "2 is needed");
    FAILS(c2net_enqueue(session, &frame, boxes, SIZE_MAX), INVALID_ARGUMENT, "boxes");
    FAILS(c2net_classify(session, &frame, boxes, 1, &(c2net_results){.size = sizeof results, .capacity = 1}), INVALID_ARGUMENT, "answers is null");
    FAILS(c2net_classify_encoded(session, &(c2net_image){NULL, 5}, 1, &results), INVALID_ARGUMENT, "bytes is null");
    FAILS(c2net_wait(session, &results), INVALID_ARGUMENT, "nothing has been enqueued");
    OK(c2net_classify(session, &frame, NULL, 0, &results));

    for (int i = 3; i < argc; ++i) {
        const c2net_image images[2] = {whole_file(argv[i]), good};
        OK(c2net_classify_encoded(session, images, 2, &results));
        CHECK(answers[0].status == C2NET_BOX_STATUS_UNREADABLE && answers[1].status == C2NET_BOX_STATUS_ANSWERED);
        puts(c2net_session_cause(session, 0));
        free((void *)images[0].bytes);
    }

    OK(c2net_enqueue(session, &frame, boxes, 2));
    FAILS(c2net_enqueue(session, &frame, boxes, 1), INVALID_ARGUMENT, "wait for the last enqueue");
    FAILS(c2net_wait(session, &(c2net_results){.size = sizeof results, .capacity = 1, .answers = answers}), INVALID_ARGUMENT, "capacity is 1");
    OK(c2net_wait(session, &results));
    CHECK(answers[0].probability == first.probability && answers[0].novelty == first.novelty);
    c2net_session_release(session);
    c2net_session_release(NULL);
    c2net_model_release(NULL);
    free((void *)good.bytes);
}
