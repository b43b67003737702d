/* libc2net: classifies ships in raw frames and encoded images. docs/library.md is its manual.
 * Generated from src/ffi by cbindgen; to renew it, run C2NET_WRITE_HEADER=1 scripts/test header. */

#ifndef C2NET_H
#define C2NET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// It changes only when a program built for the earlier one would break.
#define C2NET_ABI_VERSION 1

// After anything but C2NET_STATUS_OK, c2net_last_error() says what happened and what to do.
enum c2net_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  C2NET_STATUS_OK = 0,
  // A null pointer, a size or option out of range, or calls out of order.
  C2NET_STATUS_INVALID_ARGUMENT = 1,
  // The model's file or bytes cannot be read.
  C2NET_STATUS_BAD_MODEL = 2,
  C2NET_STATUS_OUT_OF_MEMORY = 3,
  // A call to the device failed. Nothing was lost, and it may be tried again.
  C2NET_STATUS_DEVICE_FAILED = 4,
  // A library or the driver is missing or too old. Mend that, and restart the process.
  C2NET_STATUS_DEVICE_UNAVAILABLE = 5,
  // CUDA has failed for the whole process, which must restart.
  C2NET_STATUS_DEVICE_LOST = 6,
  // A fault in c2net. Release the session that met it.
  C2NET_STATUS_INTERNAL = 7,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum c2net_status c2net_status;
#else
typedef uint32_t c2net_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What became of one box or image.
enum c2net_box_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // It has a class.
  C2NET_BOX_STATUS_ANSWERED = 0,
  // A number is not finite, or the width or height is not above zero.
  C2NET_BOX_STATUS_INVALID = 1,
  // It lies wholly outside the frame.
  C2NET_BOX_STATUS_OUTSIDE = 2,
  // A side is over 32768 pixels.
  C2NET_BOX_STATUS_TOO_LARGE = 3,
  // Every pixel is no-data.
  C2NET_BOX_STATUS_NO_DATA = 4,
  // The encoded image cannot be read.
  C2NET_BOX_STATUS_UNREADABLE = 5,
  // The model's logits overflowed.
  C2NET_BOX_STATUS_NOT_FINITE = 6,
  // It has under 4 pixels of the frame on a side.
  C2NET_BOX_STATUS_TOO_SMALL = 7,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum c2net_box_status c2net_box_status;
#else
typedef uint32_t c2net_box_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How a frame stores its pixels. 16-bit samples are in the processor's byte order.
enum c2net_pixel_format
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // One byte.
  C2NET_PIXEL_FORMAT_GREY8 = 1,
  // Red, green and blue bytes.
  C2NET_PIXEL_FORMAT_RGB8 = 2,
  // Blue, green and red bytes, as in OpenCV.
  C2NET_PIXEL_FORMAT_BGR8 = 3,
  // One 16-bit sample.
  C2NET_PIXEL_FORMAT_GREY16 = 4,
  // Red, green and blue 16-bit samples.
  C2NET_PIXEL_FORMAT_RGB16 = 5,
  // Blue, green and red 16-bit samples.
  C2NET_PIXEL_FORMAT_BGR16 = 6,
  // Red, green and blue bytes, and a fourth that is ignored, since cameras leave anything in it.
  C2NET_PIXEL_FORMAT_RGBA8 = 7,
  // Blue, green and red bytes, and a fourth that is ignored.
  C2NET_PIXEL_FORMAT_BGRA8 = 8,
  // `height` rows of luma bytes, and straight after them half as many rows of U and V pairs, at the same stride. The
  // colours are BT.601's in the studio range, as OpenCV takes them.
  C2NET_PIXEL_FORMAT_NV12 = 9,
  // The same with BT.709's colours, which most HD video has.
  C2NET_PIXEL_FORMAT_NV12_BT709 = 10,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum c2net_pixel_format c2net_pixel_format;
#else
typedef uint32_t c2net_pixel_format;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Weights for one device and precision. Any number of threads may use it at once.
typedef struct c2net_model c2net_model;

// Working memory, and threads or a CUDA stream, of its own. One thread may use it at a time.
typedef struct c2net_session c2net_session;

// Zero is the default of every field but `size`.
typedef struct c2net_model_options {
  // sizeof(c2net_model_options)
  size_t size;
  // "auto", "cpu", "cuda" or "cuda:N". Only "auto" falls back to the CPU.
  const char *device;
  // "auto", "f32", "bf16", "f16" or "int8".
  const char *precision;
} c2net_model_options;

typedef struct c2net_model_info {
  // sizeof(c2net_model_info), set by the caller.
  size_t size;
  size_t classes;
  // The side of the square to which boxes are scaled.
  size_t input_size;
  size_t embedding_length;
  // A box's attention is [attention_side][attention_side][attention_maps]. A linear head has no maps.
  size_t attention_side;
  size_t attention_maps;
  // NaN for a model that was trained without held-out images.
  float novelty_threshold;
  // 1 or 0.
  uint32_t on_cuda;
  // The device and precision, and why "auto" passed over a GPU if it did. It lasts as long as the model.
  const char *description;
  // The SHA-256 of the model's file in hexadecimal. It lasts as long as the model.
  const char *hash;
  // The share of a box's sides that is added on every side.
  double margin;
} c2net_model_info;

// Zero is the default of every field but `size`. The last three override what the model remembers.
typedef struct c2net_session_options {
  // sizeof(c2net_session_options)
  size_t size;
  // The most boxes or images that the network takes at once, up to 1024. A call with more is split. Default: 16.
  size_t max_batch;
  // The CPU's threads, counting the caller's. With a card they copy and decode. Default: one for each core.
  size_t threads;
  // Three bands of encoded images, counted from 1, that are red, green and blue.
  const uint16_t *bands;
  // Two samples: those deeper than 8 bits that become black and white.
  const double *range;
  // One sample, which marks a pixel with no data.
  const double *nodata;
} c2net_session_options;

typedef struct c2net_frame {
  // sizeof(c2net_frame)
  size_t size;
  const void *pixels;
  size_t width;
  size_t height;
  // The bytes from the start of one row to the next. 0 means that rows follow without a gap.
  size_t stride;
  // A c2net_pixel_format.
  uint32_t format;
  // Not 0 if `pixels` is in the memory of the model's card. The work then follows what is on `stream`, and what is
  // put on it later follows the work. Keep the frame allocated until then.
  uint32_t on_device;
  // A CUstream or cudaStream_t of the card's primary context. Null is the default stream.
  void *stream;
} c2net_frame;

// A box in pixels, from the top left corner of its image. Its edges are rounded to the nearest pixel's.
typedef struct c2net_box {
  // Its left edge.
  double x;
  // Its top edge.
  double y;
  // Its extent to the right.
  double width;
  // Its extent downwards.
  double height;
} c2net_box;

// The answer for one box or image. Unless the status is that it was answered, the class is -1 and the scores are NaN.
typedef struct c2net_answer {
  // Whether it was answered, or why not.
  c2net_box_status status;
  // The place of the likeliest class among the model's labels.
  int32_t class_index;
  // The calibrated probability of that class.
  float probability;
  // From 0 to 1; higher for a ship that is unlike every class.
  float novelty;
  // The novelty is over the model's threshold. Never so for a model that has none.
  bool is_novel;
} c2net_answer;

// The caller's buffers, each with a row for every box. All but `answers` may be null.
// The rows of a box that was not answered are NaN.
typedef struct c2net_results {
  // sizeof(c2net_results)
  size_t size;
  // How many boxes each buffer has room for.
  size_t capacity;
  struct c2net_answer *answers;
  // [capacity][classes]
  float *probabilities;
  // [capacity][classes]
  float *logits;
  // [capacity][embedding_length]
  float *embeddings;
  // [capacity][attention_side][attention_side][attention_maps], over the letterboxed chip.
  float *attention;
} c2net_results;

// The bytes of a JPEG, PNG, BMP, TIFF or WebP file.
typedef struct c2net_image {
  const void *bytes;
  size_t length;
} c2net_image;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's own C2NET_ABI_VERSION, which must equal the header's.
uint32_t c2net_abi_version(void);

// Loads a model file, which is not needed afterwards. `options` may be null. On failure `*model` is null.
c2net_status c2net_model_open(const char *path, const struct c2net_model_options *options, struct c2net_model **model);

// The same from the bytes of such a file.
c2net_status c2net_model_from_bytes(const void *bytes,
                                    size_t length,
                                    const struct c2net_model_options *options,
                                    struct c2net_model **model);

// Null is ignored. The model's sessions keep its weights for as long as they need them.
void c2net_model_release(struct c2net_model *model);

c2net_status c2net_model_describe(const struct c2net_model *model, struct c2net_model_info *info);

// The kernels that the card has passed over so far, a line for each with the reason. The answers are right without them.
// Making a session may add more. The text is never null, is usually empty, and lasts until this thread asks again.
const char *c2net_model_notices(const struct c2net_model *model);

// A class's name in UTF-8, which lasts as long as the model. Null if there is no such class.
const char *c2net_model_label(const struct c2net_model *model, int32_t class_index);

// Compiles every batch size and runs once. `options` may be null. On failure `*session` is null.
c2net_status c2net_session_new(const struct c2net_model *model,
                               const struct c2net_session_options *options,
                               struct c2net_session **session);

// Null is ignored. It waits for work that is still enqueued.
void c2net_session_release(struct c2net_session *session);

// Classifies `count` boxes of a raw frame. A box over the edge is clipped. A bad box has only its own status, and
// does not fail the call. It allocates nothing, unless it is larger than any before it: it has more boxes than
// max_batch, or on a card one box outgrows the room for uploads.
c2net_status c2net_classify(struct c2net_session *session,
                            const struct c2net_frame *frame,
                            const struct c2net_box *boxes,
                            size_t count,
                            const struct c2net_results *results);

// The first half of c2net_classify. On CUDA it returns once the last batch is queued, and on the CPU it does the work.
// Either way the boxes, and a frame in host memory, are free again.
c2net_status c2net_enqueue(struct c2net_session *session,
                           const struct c2net_frame *frame,
                           const struct c2net_box *boxes,
                           size_t count);

// The second half. It must follow each c2net_enqueue that succeeded.
c2net_status c2net_wait(struct c2net_session *session, const struct c2net_results *results);

// Classifies `count` whole images. One that cannot be read has only its own status.
c2net_status c2net_classify_encoded(struct c2net_session *session,
                                    const struct c2net_image *images,
                                    size_t count,
                                    const struct c2net_results *results);

// Why box or image `index` of the last call was not answered, or "". It lasts until the session is next used.
const char *c2net_session_cause(struct c2net_session *session, size_t index);

// The message of this thread's last failure, in UTF-8. It is never null, and lasts until that thread's next failure.
const char *c2net_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* C2NET_H */
