// The subset of CUDA C++ needed to run the kernels' source on the host. A block's threads are
// fibers that run sequentially between barriers, in an order that a test can reverse to expose a
// race.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

using std::isfinite;
struct Index { unsigned x, y; };
static Index threadIdx, blockIdx;

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
template <typename T, typename U> void atomicAdd(T* address, U value) { *address += value; }
template <typename T, typename U> void atomicMin(T* address, U value) { *address = std::min<T>(*address, value); }
template <typename T, typename U> void atomicMax(T* address, U value) { *address = std::max<T>(*address, value); }
static unsigned __float_as_uint(float x) { unsigned y; memcpy(&y, &x, 4); return y; }
static float __uint_as_float(unsigned x) { float y; memcpy(&y, &x, 4); return y; }

namespace threads {
struct Fiber { ucontext_t context; bool done; char stack[32768]; };
static std::vector<Fiber> fibers(1024);
static ucontext_t scheduler;
static std::function<void()> body;
static bool reversed, votes, vote_result, has_barriers;

static void run_fiber() {
    body();
    fibers[threadIdx.x].done = true;
}

static void start_fiber(unsigned thread) {
    Fiber& fiber = fibers[thread];
    fiber.done = false;
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_fiber, 0);
}

// Runs a thread up to its next barrier. Returns false if the thread has exited.
static bool resume_fiber(unsigned thread) {
    Fiber& fiber = fibers[threadIdx.x = thread];
    if (!fiber.done) swapcontext(&scheduler, &fiber.context);
    return !fiber.done;
}

static void run_block(unsigned count, std::function<void()> kernel) {
    const auto get_thread_index = [=](unsigned i) { return reversed ? count - 1 - i : i; };
    body = kernel;
    votes = false;
    has_barriers = true;
    start_fiber(get_thread_index(0));
    has_barriers = resume_fiber(get_thread_index(0));
    if (!has_barriers) {  // no other thread may reach a barrier, so use faster direct calls
        for (unsigned i = 1; i < count; ++i) threadIdx.x = get_thread_index(i), kernel();
        return;
    }
    for (unsigned i = 1; i < count; ++i) start_fiber(get_thread_index(i));
    for (unsigned next = 1;; next = 0) {
        unsigned waiting = next;
        for (unsigned i = next; i < count; ++i) waiting += resume_fiber(get_thread_index(i));
        if (!waiting) return;
        if (waiting != count) abort();  // a barrier that not every thread reaches
        vote_result = votes;
        votes = false;
    }
}
}  // namespace threads

static int __syncthreads_or(int vote) {
    if (!threads::has_barriers) abort();
    threads::votes |= vote != 0;
    swapcontext(&threads::fibers[threadIdx.x].context, &threads::scheduler);
    return threads::vote_result;
}
static void __syncthreads() { __syncthreads_or(0); }
