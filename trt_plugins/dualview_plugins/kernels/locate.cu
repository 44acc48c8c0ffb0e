// Locates the key region: thresholds an attention map, labels its connected components, and boxes
// the one with the greatest mass. All arithmetic after one division is integer, so the result
// equals that of imaging/region.py in any thread order.

constexpr int MAX_CELLS = MAX_GRID * MAX_GRID;
constexpr short BACKGROUND = MAX_CELLS;

struct Interval {
    int low, high;
};

__device__ inline Interval compute_interval(int first_cell, int end_cell, int grid, int start, int end,
                                  int growth, int min_side) {
    const Int64 extent = end - start, denominator = grid * 1000;
    const Int64 grown = ((end_cell - first_cell) * extent * growth + denominator - 1) / denominator;
    const Int64 side = clamp(grown, (extent * min_side + 999) / 1000, extent);
    const Int64 centered = ((first_cell + end_cell) * extent - side * grid) / (2 * grid);
    const Int64 low = start + clamp(centered, 0, extent - side);
    return {(int)low, (int)(low + side)};
}

__device__ inline unsigned quantize(float value, float peak) {
    return (unsigned)(fmaxf(value, 0.0f) / peak * MAP_LEVELS);
}

// Each foreground cell's label starts as its own index, and ends as its component's lowest index.
__device__ inline void label_components(short* labels, short* next, int grid) {
    for (bool any_changed = true; any_changed;) {
        bool changed = false;
        for (int cell = threadIdx.x; cell < grid * grid; cell += BLOCK) {
            short min_label = labels[cell];
            if (min_label != BACKGROUND) {
                const int column = cell % grid, row = cell / grid;
                for (int y = max(row - 1, 0); y <= min(row + 1, grid - 1); ++y)
                    for (int x = max(column - 1, 0); x <= min(column + 1, grid - 1); ++x)
                        min_label = (short)min(min_label, labels[y * grid + x]);
                min_label = labels[min_label];  // pointer jumping reduces the iteration count
            }
            next[cell] = min_label;
            changed |= min_label != labels[cell];
        }
        any_changed = __syncthreads_or(changed);
        for (int cell = threadIdx.x; cell < grid * grid; cell += BLOCK) labels[cell] = next[cell];
        __syncthreads();
    }
}

// One block per row of the frame table.
extern "C" __global__ void locate(const float* maps, int map_count, int grid, const int* rows,
                                  int threshold, int growth, int min_side, int* boxes) {
    __shared__ short labels[MAX_CELLS], next[MAX_CELLS];
    __shared__ unsigned mass[MAX_CELLS];
    __shared__ unsigned peak_bits, total, max_mass;
    __shared__ int best_label, left, top, right, bottom;

    const int* row = rows + blockIdx.x * ROW_LENGTH;
    const int cells = grid * grid, thread = threadIdx.x;
    const float* map = maps + clamp(row[ROW_INDEX], 0, map_count - 1) * cells;
    if (thread == 0) {
        peak_bits = total = max_mass = 0;
        best_label = left = top = BACKGROUND;
        right = bottom = 0;
    }
    __syncthreads();

    bool non_finite = false;
    for (int cell = thread; cell < cells; cell += BLOCK) {
        non_finite |= !isfinite(map[cell]);
        // Positive floats have the same order as their bit patterns.
        if (map[cell] > 0) atomicMax(&peak_bits, __float_as_uint(map[cell]));
    }
    non_finite = __syncthreads_or(non_finite);
    const float peak = __uint_as_float(peak_bits);

    if (!non_finite && peak > 0) {
        for (int cell = thread; cell < cells; cell += BLOCK)
            atomicAdd(&total, quantize(map[cell], peak));
        __syncthreads();
        for (int cell = thread; cell < cells; cell += BLOCK) {
            const Int64 level = quantize(map[cell], peak);
            labels[cell] = level * cells * 1000 > (Int64)threshold * total ? cell : BACKGROUND;
            mass[cell] = 0;
        }
        __syncthreads();
        label_components(labels, next, grid);

        for (int cell = thread; cell < cells; cell += BLOCK)
            if (labels[cell] != BACKGROUND) atomicAdd(&mass[labels[cell]], quantize(map[cell], peak));
        __syncthreads();
        for (int cell = thread; cell < cells; cell += BLOCK)
            if (labels[cell] == cell) atomicMax(&max_mass, mass[cell]);
        __syncthreads();
        for (int cell = thread; cell < cells; cell += BLOCK)
            if (labels[cell] == cell && mass[cell] == max_mass) atomicMin(&best_label, cell);
        __syncthreads();
        for (int cell = thread; cell < cells; cell += BLOCK) {
            if (best_label == BACKGROUND || labels[cell] != best_label) continue;
            atomicMin(&left, cell % grid);
            atomicMin(&top, cell / grid);
            atomicMax(&right, cell % grid + 1);
            atomicMax(&bottom, cell / grid + 1);
        }
        __syncthreads();
    }

    if (thread != 0) return;
    Box box = read_box(row + ROW_X0, row[ROW_WIDTH], row[ROW_HEIGHT]);
    if (best_label != BACKGROUND) {
        const Interval x_range = compute_interval(left, right, grid, box.x0, box.x1, growth, min_side);
        const Interval y_range = compute_interval(top, bottom, grid, box.y0, box.y1, growth, min_side);
        box = {x_range.low, y_range.low, x_range.high, y_range.high};
    }
    int* out = boxes + blockIdx.x * 4;
    out[0] = box.x0, out[1] = box.y0, out[2] = box.x1, out[3] = box.y1;
}
