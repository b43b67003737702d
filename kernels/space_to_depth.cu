// Folds each 2x2 square of a stem's pixels, or of its filter's taps, into one pixel of 16 channels: [dy][dx][4].
// variants: bf16x1

// As in src/engine/ops/conv/space_to_depth.rs. The maps are [count][height][width][channels].
struct Maps { int count, height, width, channels, padding, folded_height, folded_width; };

// A thread writes one folded pixel, in two stores. The source is T, or with `from_f32` floats.
KERNEL(256) fold(const void* source, T* folded, Maps maps, int from_f32) {
    await_inputs();
    GRID_THREADS(pixel, maps.count * maps.folded_height * maps.folded_width) {
        const int line = pixel / maps.folded_width, map = line / maps.folded_height;
        const int top = 2 * (line % maps.folded_height) - maps.padding, left = 2 * (pixel % maps.folded_width) - maps.padding;
        Floats<16> values = {};
        UNROLL for (int i = 0; i < 16; ++i) {
            const int y = top + i / 8, x = left + i / 4 % 2, c = i % 4;
            if (y < 0 || y >= maps.height || x < 0 || x >= maps.width || c >= maps.channels) continue;
            const int from = ((map * maps.height + y) * maps.width + x) * maps.channels + c;
            values[i] = from_f32 ? static_cast<const float*>(source)[from] : widen(static_cast<const T*>(source)[from]);
        }
        store(folded + 16 * pixel, values);
    }
}

// The way back, for a filter's gradient. A thread writes one element.
KERNEL(256) unfold(const T* folded, float* target, Maps maps) {
    await_inputs();
    GRID_THREADS(i, maps.count * maps.height * maps.width * maps.channels) {
        const int pixel = i / maps.channels, line = pixel / maps.width;
        const int y = line % maps.height + maps.padding, x = pixel % maps.width + maps.padding;
        const int folded_pixel = (line / maps.height * maps.folded_height + y / 2) * maps.folded_width + x / 2;
        target[i] = widen(folded[16 * folded_pixel + y % 2 * 8 + x % 2 * 4 + i % maps.channels]);
    }
}
