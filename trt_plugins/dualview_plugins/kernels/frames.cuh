// Parses a row of the frame table, which describes a frame in the arena. compiler.py prepends the
// constants of layout.py: ROW_*, FORMAT_*, MAX_GRID, MAP_LEVELS, TILE, BLOCK, MATRIX_COUNT and
// YUV_GAINS_TABLE.

typedef long long Int64;

__device__ inline Int64 clamp(Int64 value, Int64 low, Int64 high) {
    return value < low ? low : (value > high ? high : value);
}

struct Box {
    int x0, y0, x1, y1;
};

struct YuvGains {  // as in layout.py
    float black, luma, red_v, green_u, green_v, blue_u;
};

__device__ const YuvGains YUV_GAINS[MATRIX_COUNT * 2] = {YUV_GAINS_TABLE};  // by matrix, then range

struct Chroma {
    const unsigned char *u, *v;  // null unless the format is YUV
    int pitch, step, x_shift, y_shift;
    YuvGains gains;
};

struct Frame {
    const unsigned char* pixels;  // null if the row does not describe a frame inside the arena
    int width, height, pitch, format, channels;
    Chroma chroma;
};

// Locates the chroma planes of a YUV frame, of which `available_bytes` lie inside the arena.
// Returns false if they do not fit.
__device__ inline bool read_chroma(const int* row, Int64 available_bytes, Frame& frame) {
    Chroma& chroma = frame.chroma;
    const bool interleaved = frame.format == FORMAT_NV12;
    if (interleaved && (frame.width & 1)) return false;
    chroma.x_shift = frame.format != FORMAT_I444;
    chroma.y_shift = interleaved || frame.format == FORMAT_I420;
    chroma.step = interleaved ? 2 : 1;
    chroma.pitch = interleaved ? frame.pitch : ((Int64)frame.pitch + chroma.x_shift) >> chroma.x_shift;
    const Int64 plane_bytes = (((Int64)frame.height + chroma.y_shift) >> chroma.y_shift) * chroma.pitch;
    const Int64 explicit_offset = row[ROW_CHROMA_OFFSET];
    const Int64 offset = explicit_offset ? explicit_offset : (Int64)frame.height * frame.pitch;
    if (offset < 0 || plane_bytes * (interleaved ? 1 : 2) > available_bytes - offset) return false;
    chroma.u = frame.pixels + offset;
    chroma.v = chroma.u + (interleaved ? 1 : plane_bytes);
    const Int64 matrix = clamp(row[ROW_MATRIX], 0, MATRIX_COUNT - 1);
    chroma.gains = YUV_GAINS[2 * matrix + (row[ROW_FULL_RANGE] != 0)];
    return true;
}

__device__ inline Frame read_frame(const int* row, const unsigned char* arena, Int64 arena_bytes) {
    Frame frame = {nullptr, row[ROW_WIDTH], row[ROW_HEIGHT], row[ROW_PITCH], row[ROW_FORMAT], 1, {}};
    if (frame.format == FORMAT_BGR || frame.format == FORMAT_RGB) frame.channels = 3;
    if (frame.format == FORMAT_BGRA || frame.format == FORMAT_RGBA) frame.channels = 4;
    const Int64 offset = row[ROW_OFFSET];
    const bool fits = offset >= 0 && frame.width > 0 && frame.height > 0 &&
                      frame.pitch >= (Int64)frame.width * frame.channels &&
                      (Int64)frame.height * frame.pitch <= arena_bytes - offset;
    if (!fits) return frame;
    frame.pixels = arena + offset;
    const bool is_yuv = frame.format >= FORMAT_NV12 && frame.format <= FORMAT_I444;
    if (is_yuv && !read_chroma(row, arena_bytes - offset, frame)) frame.pixels = nullptr;
    return frame;
}

// Clamps four coordinates to a box of at least one pixel inside a width x height frame.
__device__ inline Box read_box(const int* corners, int width, int height) {
    const Int64 right = width < 1 ? 1 : width, bottom = height < 1 ? 1 : height;
    const Int64 x0 = clamp(corners[0], 0, right - 1), y0 = clamp(corners[1], 0, bottom - 1);
    return {(int)x0, (int)y0, (int)clamp(corners[2], x0 + 1, right),
            (int)clamp(corners[3], y0 + 1, bottom)};
}
