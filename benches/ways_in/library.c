// Prints the median seconds of one call of the C library, for measure.py. Its arguments are those of library.rs.
#include <c2net.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CALLS = 3, MOST = 1024 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s %s\n", what, c2net_last_error());
    exit(1);
}

static c2net_image read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    require(file && fseek(file, 0, SEEK_END) == 0, path);
    const size_t length = ftell(file);
    void *bytes = malloc(length);
    rewind(file);
    require(fread(bytes, 1, length, file) == length, path);
    fclose(file);
    return (c2net_image){bytes, length};
}

int main(int argc, char **argv) {
    static c2net_box boxes[MOST];
    static c2net_image images[MOST];
    static c2net_answer answers[MOST];
    require(argc > 3, "too few arguments");
    const bool is_frame = strcmp(argv[1], "frame") == 0;
    require(!is_frame || argc == 8, "expected five numbers");
    const size_t count = is_frame ? strtoul(argv[5], NULL, 10) : (size_t)argc - 3;
    require(count <= MOST, "too many");

    c2net_frame frame = {.size = sizeof frame, .format = C2NET_PIXEL_FORMAT_RGB8};
    if (is_frame) {
        frame.width = atoi(argv[3]);
        frame.height = atoi(argv[4]);
        unsigned char *pixels = malloc(3 * frame.width * frame.height);
        for (size_t i = 0; i < 3 * frame.width * frame.height; ++i) pixels[i] = i * 31 / 7;
        frame.pixels = pixels;
        const size_t width = atoi(argv[6]), height = atoi(argv[7]);
        for (size_t i = 0; i < count; ++i) {
            boxes[i] = (c2net_box){i * (frame.width - width) / count, i * (frame.height - height) / count, width, height};
        }
    } else {
        for (size_t i = 0; i < count; ++i) images[i] = read_file(argv[i + 3]);
    }

    c2net_model *model = NULL;
    c2net_session *session = NULL;
    const c2net_session_options options = {.size = sizeof options, .max_batch = count < 16 ? count : 16};
    require(c2net_model_open(argv[2], NULL, &model) == C2NET_STATUS_OK, "open");
    require(c2net_session_new(model, &options, &session) == C2NET_STATUS_OK, "session");
    const c2net_results results = {.size = sizeof results, .capacity = MOST, .answers = answers};
    double times[CALLS];
    for (int call = 0; call < CALLS; ++call) {
        const double started = now();
        const c2net_status status = is_frame ? c2net_classify(session, &frame, boxes, count, &results)
                                             : c2net_classify_encoded(session, images, count, &results);
        times[call] = now() - started;
        require(status == C2NET_STATUS_OK, "classify");
    }
    qsort(times, CALLS, sizeof *times, ascending);
    printf("%g\n", times[CALLS / 2]);
}
