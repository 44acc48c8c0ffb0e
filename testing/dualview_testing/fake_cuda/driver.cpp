// A fake CUDA driver, which runs the real bindings, launcher and pipeline without a GPU. It
// enforces a GPU's rules: queued work runs only on synchronisation, calls need a current context, a
// capture may not allocate or synchronise, a device-wide synchronisation on any thread invalidates
// every capture, a module from a newer CUDA does not load, and each allocation ends at a guard
// page.
#include <sys/mman.h>

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>

enum { OK, INVALID_VALUE, INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
       INVALID_HANDLE = 400, IN_CAPTURE = 900, CAPTURE_INVALIDATED = 901 };
using Clock = std::chrono::steady_clock;
using Work = std::function<void()>;
using Graph = std::vector<Work>;
struct Stream { std::deque<Work> queue; Graph* capture = nullptr; bool invalidated = false; };
struct Event { bool timed; Stream* stream; std::shared_ptr<bool> reached; Clock::time_point time; };
struct Block { char* mapping; size_t mapped, size; bool pinned; };
struct Kernel { std::function<Work(void**)> bind; };

static std::recursive_mutex lock;
static std::map<char*, Block> blocks;
static std::vector<Stream*> streams;
static Stream default_stream;
static thread_local int contexts, captures;
static int fault, allocations, graphs, launches, retained;
static size_t uploaded_bytes;
static void (*on_capture)();

#define API(...) { std::lock_guard guard(lock); if (!contexts) return int(INVALID_CONTEXT); \
                   if (fault) return fault; __VA_ARGS__; return int(OK); }
#define BLOCKING(...) API(if (captures) return int(IN_CAPTURE); __VA_ARGS__)
#define QUEUEING(...) API(if (resolve_stream(stream)->invalidated) return int(CAPTURE_INVALIDATED); __VA_ARGS__)

static int read_setting(const char* variable, int default_value) {
    const char* value = getenv(variable);
    return value ? atoi(value) : default_value;
}

static int get_cuda_version() { return read_setting("FAKE_CUDA_CUDA_VERSION", 13000); }

static Stream* resolve_stream(Stream* stream) { return size_t(stream) <= 2 ? &default_stream : stream; }

static void push(Stream* stream, Work work) {
    stream = resolve_stream(stream);
    if (stream->capture) stream->capture->push_back(work); else stream->queue.push_back(work);
}

static void drain(Stream* stream, const bool* until = nullptr) {
    for (auto& queue = resolve_stream(stream)->queue; !queue.empty() && !(until && *until);) {
        Work work = queue.front();
        queue.pop_front();
        work();
    }
}

static void drain_until_event(Event event) { if (event.reached) drain(event.stream, event.reached.get()); }
static void drain_all() { drain(nullptr); for (Stream* stream : streams) drain(stream); }

static const Block* find_block(const void* address) {
    auto after = blocks.upper_bound((char*)address);
    if (after == blocks.begin()) return nullptr;
    return address < (--after)->first + after->second.size ? &after->second : nullptr;
}

static char* allocate(size_t size, bool pinned) {
    const size_t padded = (size + 3) / 4 * 4, body = (padded + 4095) / 4096 * 4096;
    char* mapping = (char*)mmap(0, body + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(mapping + 4096, body, PROT_READ | PROT_WRITE);
    char* address = mapping + 4096 + body - padded;
    memset(address, 0xFF, std::min<size_t>(size, 1 << 20));  // uninitialised reads are NaN
    blocks[address] = {mapping, body + 8192, size, pinned};
    ++allocations;
    return address;
}

static int release(char* address) BLOCKING(
    drain_all(); munmap(blocks.at(address).mapping, blocks.at(address).mapped); blocks.erase(address))

template <typename... A> Kernel wrap_kernel(void (*function)(A...)) {
    return {[=](void** pointer) -> Work {
        std::tuple<A...> values{*static_cast<A*>(*pointer++)...};
        return [=] { std::apply(function, values); };
    }};
}

static std::map<std::string, Kernel> kernels = {
    {"resample", wrap_kernel(resample)},
    {"locate", wrap_kernel(locate)},
    {"rank_classes", wrap_kernel(rank_classes)},
};

static int launch(Kernel* kernel, unsigned columns, unsigned rows, unsigned, unsigned count, unsigned,
                  unsigned, unsigned, Stream* stream, void** parameters, void**) QUEUEING(
    if (!columns || !rows) return int(INVALID_VALUE);
    ++launches;
    push(stream, [=, body = kernel->bind(parameters)] {
        for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < columns; ++blockIdx.x)
                threads::run_block(count, body);
    }))

static int upload(char* target, char* source, size_t size, Stream* stream) QUEUEING(
    if (!find_block(source) || find_block(source)->pinned) uploaded_bytes += size;
    if (find_block(source)) push(stream, [=] { memcpy(target, source, size); });
    else push(stream, [=, snapshot = std::string(source, size)] { memcpy(target, snapshot.data(), size); }))

static int download(char* target, char* source, size_t size, Stream* stream) QUEUEING(
    push(stream, [=] { memcpy(target, source, size); });
    if (!find_block(target)) drain(stream))

// The real driver guarantees a pitched device copy only for pitches that it chose itself.
static int copy_2d(const void*, Stream*) { return INVALID_VALUE; }

static int wait_for_device() API(
    bool capturing = false;
    for (Stream* stream : streams)
        if (stream->capture) capturing = stream->invalidated = true;
    if (capturing) return int(IN_CAPTURE);
    drain_all())

static int start_capture(Stream* stream) API(stream->capture = new Graph; ++captures)

static int begin_capture(Stream* stream, int) {
    const int status = start_capture(stream);
    if (on_capture) on_capture();  // without the lock, so that it may wait for another thread
    return status;
}

static int end_capture(Stream* stream, Graph** graph) API(
    *graph = std::exchange(stream->capture, nullptr);
    --captures;
    if (std::exchange(stream->invalidated, false)) return int(CAPTURE_INVALIDATED);
    ++graphs)

static int load_module(void** module, const char* cubin) BLOCKING(
    if (memcmp(cubin, "\177ELF", 4)) return int(INVALID_VALUE);
    const int abi_version = cubin[8];  // 8 from CUDA 13's compilers
    if (abi_version >= 8 && get_cuda_version() < 13000) return int(INVALID_IMAGE);
    *module = &kernels)

static int no_op() { return OK; }

#define ENTRY(name, ...) {#name, (void*)+__VA_ARGS__}
static std::map<std::string, void*> entries = {
    ENTRY(cuInit, no_op), ENTRY(cuModuleUnload, no_op), ENTRY(cuModuleLoadData, load_module),
    ENTRY(cuStreamDestroy, no_op), ENTRY(cuEventDestroy, no_op), ENTRY(cuGraphDestroy, no_op),
    ENTRY(cuGraphExecDestroy, no_op), ENTRY(cuMemFree, release), ENTRY(cuMemFreeHost, release),
    ENTRY(cuLaunchKernel, launch), ENTRY(cuMemcpyHtoDAsync, upload), ENTRY(cuMemcpyAsync, upload),
    ENTRY(cuMemcpyDtoHAsync, download), ENTRY(cuMemcpy2DAsync, copy_2d),
    ENTRY(cuDeviceGet, [](int* device, int n) { *device = n; return int(n ? INVALID_DEVICE : OK); }),
    ENTRY(cuDeviceGetName, [](char* name, int, int) { strcpy(name, "fake GPU"); return 0; }),
    ENTRY(cuDeviceGetAttribute, [](int* value, int attribute, int) {  // 16 is the multiprocessor count
        *value = attribute == 16 ? read_setting("FAKE_CUDA_MULTIPROCESSORS", 16) : attribute == 75 ? 8 : 7; return 0; }),
    ENTRY(cuDeviceTotalMem, [](size_t* bytes, int) {
        *bytes = size_t(read_setting("FAKE_CUDA_MEMORY_MIB", 65536)) << 20; return 0; }),
    ENTRY(cuDevicePrimaryCtxRetain, [](void** context, int) { *context = &lock; ++retained; return 0; }),
    ENTRY(cuDevicePrimaryCtxRelease, [](int) { --retained; return 0; }),
    ENTRY(cuDriverGetVersion, [](int* version) { *version = get_cuda_version(); return 0; }),
    ENTRY(cuCtxPushCurrent, [](void*) { ++contexts; return 0; }),
    ENTRY(cuCtxPopCurrent, [](void**) { --contexts; return 0; }),
    ENTRY(cuCtxGetDevice, [](int* device) API(*device = 0)),
    ENTRY(cuCtxSynchronize, wait_for_device),
    ENTRY(cuMemGetInfo, [](size_t* free, size_t* total) API(
        *free = *total = size_t(1) << 36; for (auto& block : blocks) *free -= block.second.size)),
    ENTRY(cuMemAlloc, [](char** pointer, size_t size) BLOCKING(*pointer = allocate(size, false))),
    ENTRY(cuMemAllocHost, [](char** pointer, size_t size) BLOCKING(*pointer = allocate(size, true))),
    ENTRY(cuPointerGetAttribute, [](int* value, int attribute, char* pointer) API(  // 2 asks for the memory type
        if (!find_block(pointer)) return int(INVALID_VALUE); *value = attribute != 2 ? 0 : 2 - find_block(pointer)->pinned)),
    ENTRY(cuModuleGetFunction, [](Kernel** kernel, void*, char* name) API(*kernel = &kernels.at(name))),
    ENTRY(cuStreamCreate, [](Stream** stream, unsigned) API(streams.push_back(*stream = new Stream))),
    ENTRY(cuStreamSynchronize, [](Stream* stream) BLOCKING(drain(stream))),
    ENTRY(cuLaunchHostFunc, [](Stream* stream, void (*function)(void*), void* data) QUEUEING(
        push(stream, [=] { function(data); }))),
    ENTRY(cuEventCreate, [](Event** event, unsigned flags) API(*event = new Event{!(flags & 2)})),
    ENTRY(cuEventRecord, [](Event* event, Stream* stream) API(
        event->stream = stream; event->reached = std::make_shared<bool>();
        push(stream, [event, reached = event->reached] { *reached = true; event->time = Clock::now(); }))),
    ENTRY(cuEventElapsedTime, [](float* ms, Event* start, Event* end) API(
        if (!start->timed || !end->timed || !*end->reached) return int(INVALID_HANDLE);
        *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count())),
    ENTRY(cuEventSynchronize, [](Event* event) BLOCKING(drain_until_event(*event))),
    ENTRY(cuStreamWaitEvent, [](Stream* stream, Event* event, unsigned) API(
        push(stream, [snapshot = *event] { drain_until_event(snapshot); }))),
    ENTRY(cuStreamBeginCapture, begin_capture), ENTRY(cuStreamEndCapture, end_capture),
    ENTRY(cuGraphInstantiateWithFlags, [](Graph** executable, Graph* graph, long long) API(*executable = graph)),
    ENTRY(cuGraphLaunch, [](Graph* graph, Stream* stream) API(
        for (Work& work : *graph) push(stream, work))),
};

extern "C" {
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
    *function = entries.count(name) ? entries[name] : nullptr;
    return OK;
}
int cuDriverGetVersion(int* version) { *version = get_cuda_version(); return OK; }

void fake_cuda_fail_with(int status) { fault = status; }
void fake_cuda_reverse_threads(int on) { threads::reversed = on; }
int fake_cuda_allocations() { return allocations; }
int fake_cuda_live_blocks() { return blocks.size(); }
int fake_cuda_graphs() { return graphs; }
int fake_cuda_launches() { return launches; }
int fake_cuda_context_holders() { return retained; }
int fake_cuda_uploaded_kib() { return uploaded_bytes >> 10; }
void fake_cuda_on_capture(void (*function)()) { on_capture = function; }
int fake_cuda_held_mib(int pinned) {
    size_t total = 0;
    for (auto& block : blocks) total += block.second.pinned == bool(pinned) ? block.second.size : 0;
    return total >> 20;
}
}
