// Antialiased resampling, colour conversion and normalisation. It must match imaging/resample.py.

struct Color {
    float r, g, b;
};

// The source pixels that one output pixel covers on one axis. Interior pixels have weight 1.
struct Window {
    int first, last;
    float first_weight, last_weight, total;

    __device__ float weight(int position) const {
        return position == first ? first_weight : (position == last ? last_weight : 1.0f);
    }
};

// Positions are integers in units of 1 / (2 * size) pixels, so they are exact for any frame width.
__device__ inline Window compute_window(int index, int size, int start, int end) {
    const Int64 extent = end - start, unit = 2 * size;
    const Int64 center = (2 * index + 1) * extent, half = extent > size ? extent : size;
    const Int64 low = clamp(center - half, 0, extent * unit);
    const Int64 high = clamp(center + half, 0, extent * unit);
    const Int64 first = low / unit, last = (high - 1) / unit;
    const Int64 first_end = first == last ? high : (first + 1) * unit;
    return {start + (int)first, start + (int)last, (float)(first_end - low) / unit,
            (float)(high - last * unit) / unit, (float)(high - low) / unit};
}

__device__ inline float saturate_byte(float value) { return fminf(fmaxf(value, 0.0f), 255.0f); }

__device__ inline Color read_pixel(const Frame& frame, int x, int y) {
    const unsigned char* pixel = frame.pixels + y * frame.pitch + x * frame.channels;
    if (frame.channels > 1) return {(float)pixel[0], (float)pixel[1], (float)pixel[2]};
    const Chroma& chroma = frame.chroma;
    if (!chroma.u) return {(float)pixel[0], (float)pixel[0], (float)pixel[0]};
    // This conversion must match imaging/yuv.py.
    const int sample = (y >> chroma.y_shift) * chroma.pitch + (x >> chroma.x_shift) * chroma.step;
    const YuvGains& gains = chroma.gains;
    const float luma = gains.luma * (pixel[0] - gains.black);
    const float u = chroma.u[sample] - 128.0f, v = chroma.v[sample] - 128.0f;
    return {saturate_byte(luma + gains.red_v * v),
            saturate_byte(luma + gains.green_u * u + gains.green_v * v),
            saturate_byte(luma + gains.blue_u * u)};
}

__device__ inline Color average_window(const Frame& frame, const Window& x_window, const Window& y_window) {
    Color sum = {0, 0, 0};
    for (int y = y_window.first; y <= y_window.last; ++y) {
        Color row_sum = {0, 0, 0};
        for (int x = x_window.first; x <= x_window.last; ++x) {
            const Color pixel = read_pixel(frame, x, y);
            const float weight = x_window.weight(x);
            row_sum = {row_sum.r + weight * pixel.r, row_sum.g + weight * pixel.g, row_sum.b + weight * pixel.b};
        }
        const float weight = y_window.weight(y) / (x_window.total * y_window.total);
        sum = {sum.r + weight * row_sum.r, sum.g + weight * row_sum.g, sum.b + weight * row_sum.b};
    }
    const bool blue_first = frame.format == FORMAT_BGR || frame.format == FORMAT_BGRA;
    return blue_first ? Color{sum.b, sum.g, sum.r} : sum;
}

// Returns output pixel (x, y), rounded to 8-bit levels as on the host. Borders are replicated.
__device__ inline Color resample_pixel(const Frame& frame, const Box& box, int size, int x, int y) {
    if (!frame.pixels) return {0, 0, 0};
    const Window x_window = compute_window(clamp(x, 0, size - 1), size, box.x0, box.x1);
    const Window y_window = compute_window(clamp(y, 0, size - 1), size, box.y0, box.y1);
    const Color mean = average_window(frame, x_window, y_window);
    return {rintf(mean.r), rintf(mean.g), rintf(mean.b)};
}

constexpr int PADDED_TILE = TILE + 2;

// Applies the separable filter (-s, 1 + 2s, -s) at (x, y) of a padded tile.
__device__ inline Color sharpen_pixel(const Color* tile, int x, int y, float sharpness) {
    const float center = 1 + 2 * sharpness;
    Color sum = {0, 0, 0};
    for (int dy = -1; dy <= 1; ++dy)
        for (int dx = -1; dx <= 1; ++dx) {
            const Color neighbor = tile[(y + dy) * PADDED_TILE + x + dx];
            const float weight = (dx ? -sharpness : center) * (dy ? -sharpness : center);
            sum = {sum.r + weight * neighbor.r, sum.g + weight * neighbor.g, sum.b + weight * neighbor.b};
        }
    return sum;
}

// One thread per output pixel and one block per tile; blockIdx.y is the row of the frame table. If
// `boxes` is null, each row's ROI is used.
extern "C" __global__ void resample(const unsigned char* arena, Int64 arena_bytes, const int* rows,
                                    const int* boxes, int size, float sharpness, float gain_r,
                                    float gain_g, float gain_b, float bias_r, float bias_g,
                                    float bias_b, float* output) {
    __shared__ Color tile[PADDED_TILE * PADDED_TILE];
    const int tiles_per_side = (size + TILE - 1) / TILE;
    const int left = blockIdx.x % tiles_per_side * TILE, top = blockIdx.x / tiles_per_side * TILE;
    const int x = left + threadIdx.x % TILE, y = top + threadIdx.x / TILE;
    const int* row = rows + blockIdx.y * ROW_LENGTH;
    const Frame frame = read_frame(row, arena, arena_bytes);
    const int* corners = boxes ? boxes + blockIdx.y * 4 : row + ROW_X0;
    const Box box = read_box(corners, frame.width, frame.height);

    Color color;
    if (sharpness > 0) {  // the same for every thread, so all of them reach the barrier
        for (int position = threadIdx.x; position < PADDED_TILE * PADDED_TILE; position += BLOCK)
            tile[position] = resample_pixel(frame, box, size, left - 1 + position % PADDED_TILE,
                                 top - 1 + position / PADDED_TILE);
        __syncthreads();
        color = sharpen_pixel(tile, x - left + 1, y - top + 1, sharpness);
    } else {
        color = resample_pixel(frame, box, size, x, y);
    }
    if (x >= size || y >= size) return;
    const int plane = size * size;
    float* out = output + (Int64)blockIdx.y * 3 * plane + y * size + x;
    out[0] = color.r * gain_r + bias_r;
    out[plane] = color.g * gain_g + bias_g;
    out[2 * plane] = color.b * gain_b + bias_b;
}
