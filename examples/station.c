// Classifies boxes of a raw RGB frame: station MODEL FRAME.rgb WIDTH HEIGHT X,Y,W,H...
//
//     cc station.c $(pkg-config --cflags --libs c2net) -o station
#include <c2net.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_BOXES = 64 };

int main(int argc, char **argv) {
    c2net_box boxes[MAX_BOXES];
    c2net_answer answers[MAX_BOXES];
    size_t count = 0;
    for (; (int)count + 5 < argc && count < MAX_BOXES; ++count) {
        c2net_box *box = &boxes[count];
        if (sscanf(argv[count + 5], "%lf,%lf,%lf,%lf", &box->x, &box->y, &box->width, &box->height) != 4) break;
    }
    if ((int)count + 5 != argc || c2net_abi_version() != C2NET_ABI_VERSION) {
        fprintf(stderr, "usage: station MODEL FRAME.rgb WIDTH HEIGHT X,Y,W,H..., with a library of ABI %d\n", C2NET_ABI_VERSION);
        return 2;
    }

    const size_t width = strtoul(argv[3], NULL, 10), height = strtoul(argv[4], NULL, 10);
    void *pixels = calloc(height, 3 * width);
    FILE *file = fopen(argv[2], "rb");
    const bool was_read = pixels && file && fread(pixels, 3 * width, height, file) == height;
    if (file) fclose(file);
    if (!was_read) {
        fprintf(stderr, "%s does not hold such a frame\n", argv[2]);
        free(pixels);
        return 1;
    }

    // Once, at start-up. Each thread would have a session of its own on the same model.
    c2net_model *model = NULL;
    c2net_session *session = NULL;
    const c2net_session_options options = {.size = sizeof options, .max_batch = count};
    c2net_status status = c2net_model_open(argv[1], NULL, &model);
    if (status == C2NET_STATUS_OK) status = c2net_session_new(model, &options, &session);

    // For every frame.
    const c2net_frame frame = {.size = sizeof frame, .pixels = pixels, .width = width, .height = height, .format = C2NET_PIXEL_FORMAT_RGB8};
    const c2net_results results = {.size = sizeof results, .capacity = MAX_BOXES, .answers = answers};
    if (status == C2NET_STATUS_OK) status = c2net_classify(session, &frame, boxes, count, &results);
    for (size_t i = 0; i < count && status == C2NET_STATUS_OK; ++i) {
        if (answers[i].status == C2NET_BOX_STATUS_ANSWERED) {
            printf("%s %.4f %.4f\n", c2net_model_label(model, answers[i].class_index), answers[i].probability, answers[i].novelty);
        } else {
            printf("error: %s\n", c2net_session_cause(session, i));
        }
    }

    if (status != C2NET_STATUS_OK) fprintf(stderr, "%s\n", c2net_last_error());
    c2net_session_release(session);
    c2net_model_release(model);
    free(pixels);
    return status != C2NET_STATUS_OK;
}
