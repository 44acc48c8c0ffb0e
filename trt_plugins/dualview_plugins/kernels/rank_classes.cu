// Softmax, fusion of the two views, and top-k. It must match rank_classes in backends/host.py.

struct Candidate {
    float value;
    int index;
};

// Orders by descending value. Ties go to the lower class index.
__device__ inline bool ranks_before(Candidate a, Candidate b) {
    return a.value > b.value || (a.value == b.value && a.index < b.index);
}

struct ArgMax {
    __device__ Candidate operator()(Candidate a, Candidate b) const {
        return ranks_before(b, a) ? b : a;
    }
};

struct Sum {
    __device__ Candidate operator()(Candidate a, Candidate b) const { return {a.value + b.value, 0}; }
};

template <typename Combine>
__device__ inline Candidate reduce(Candidate local, Candidate* shared, Combine combine) {
    const int thread = threadIdx.x;
    shared[thread] = local;
    __syncthreads();
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        if (thread < half) shared[thread] = combine(shared[thread], shared[thread + half]);
        __syncthreads();
    }
    const Candidate result = shared[0];
    __syncthreads();
    return result;
}

// One block per row. If `global_probabilities` is not null, the row's index selects a distribution
// in it to fuse with, and `local_weight` is the weight of softmax(logits). Each ranking is k class
// indices, then their k probabilities as float bits. Non-finite logits produce probabilities of -1.
// If `excluded` is not null, softmax omits each class whose entry is non-zero, and it also gets -1.
extern "C" __global__ void rank_classes(const float* logits, int class_count,
                                        const float* global_probabilities, int global_count,
                                        float local_weight, const int* rows, int k,
                                        float* probabilities, int* rankings, const int* excluded) {
    __shared__ Candidate shared[BLOCK];
    const int thread = threadIdx.x;
    const float* in = logits + (Int64)blockIdx.x * class_count;
    float* out = probabilities + (Int64)blockIdx.x * class_count;
    int* ranking = rankings + (Int64)blockIdx.x * 2 * k;

    bool non_finite = false;
    Candidate peak = {-3.4028235e38f, 0};
    for (int c = thread; c < class_count; c += BLOCK) {
        non_finite |= !isfinite(in[c]);
        if (!excluded || !excluded[c]) peak = ArgMax()(peak, {in[c], c});
    }
    non_finite = __syncthreads_or(non_finite);
    peak = reduce(peak, shared, ArgMax());

    Candidate total = {0, 0};
    for (int c = thread; c < class_count; c += BLOCK)
        if (!excluded || !excluded[c]) total.value += expf(in[c] - peak.value);
    total = reduce(total, shared, Sum());

    const int index = rows[blockIdx.x * ROW_LENGTH + ROW_INDEX];
    const float* global_row = nullptr;
    if (global_probabilities)
        global_row = global_probabilities + clamp(index, 0, global_count - 1) * class_count;
    for (int c = thread; c < class_count; c += BLOCK) {
        const float local = expf(in[c] - peak.value) / total.value;
        const bool is_invalid = non_finite || (excluded && excluded[c]);
        out[c] = is_invalid ? -1.0f : (global_row ? (1 - local_weight) * global_row[c] + local_weight * local : local);
    }

    // Each thread reads back only what it wrote.
    Candidate previous = {2.0f, 0};
    for (int rank = 0; rank < k; ++rank) {
        Candidate best = {-2.0f, 0};
        for (int c = thread; c < class_count; c += BLOCK)
            if (ranks_before(previous, {out[c], c})) best = ArgMax()(best, {out[c], c});
        previous = reduce(best, shared, ArgMax());
        if (thread != 0) continue;
        ranking[rank] = previous.index;
        ranking[k + rank] = (int)__float_as_uint(previous.value);
    }
}
