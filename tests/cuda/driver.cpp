// A stand-in for libcuda, for tests alone. It has an sm_80's limits, and runs a stream's work only when someone waits.
//
// STAND_IN_DEVICES is the number of GPUs. STAND_IN_SEED orders threads and blocks.
// STAND_IN_SMS is the number of multiprocessors, of which a cooperative launch
// gets STAND_IN_USABLE_SMS, as under MPS. STAND_IN_LOG names a file that gets a line for each launch,
// allocation and wait, and for the bytes that each kernel has read. With STAND_IN_EAGER, a kernel runs as it is launched.

#include "driver.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <memory>
#include <mutex>
#include <vector>

#include "grid.h"
#include "kernels.h"

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_FAILED = 719,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    STREAM_CAPTURE_UNSUPPORTED = 900,
};

int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

void log(const std::string& line) {
    if (const char* path = getenv("STAND_IN_LOG")) std::ofstream(path, std::ios::app) << line << '\n';
}

namespace {

const int DEVICES = setting("STAND_IN_DEVICES", 2);
constexpr int MULTIPROCESSOR_COUNT = 16, COOPERATIVE_LAUNCH = 95;
constexpr size_t MOST_THREADS = 1024, MOST_SHARED_BYTES = 48 << 10, SHARED_BYTES_PER_SM = 164 << 10, REGISTERS = 80;

std::recursive_mutex mutex;
bool initialised;
std::vector<int> retained(DEVICES);
thread_local std::vector<int*> contexts;
std::mt19937 random_order(setting("STAND_IN_SEED", 0));
std::map<char*, std::unique_ptr<Guarded>> allocations;
std::map<void*, std::deque<Work>> streams = {{nullptr, {}}};
// As on a GPU, a failed kernel spoils all that follows.
std::string failure;
// One stream at a time may be captured, in the strictest mode.
using Graph = std::vector<std::function<void()>>;
std::map<void*, Graph> captures;
constexpr int RELAXED = 2;
thread_local int capture_mode;

template <class Call>
Status in_context(Call call) {
    std::lock_guard lock(mutex);
    if (contexts.empty() || *contexts.back() == 0) return INVALID_CONTEXT;
    return failure.empty() ? call() : LAUNCH_FAILED;
}

// For a call that a graph cannot hold.
template <class Call>
Status uncaptured(Call call) {
    return in_context([&] { return captures.empty() || capture_mode == RELAXED ? call() : STREAM_CAPTURE_UNSUPPORTED; });
}

bool is_allocated(char* start, size_t len) {
    auto after = allocations.upper_bound(start);
    return after != allocations.begin() && start + len <= std::prev(after)->first + std::prev(after)->second->len;
}

Status enqueue(void* stream, std::function<void()> work) {
    if (!streams.count(stream)) return INVALID_HANDLE;
    if (captures.count(stream)) captures[stream].push_back(work);
    else if (setting("STAND_IN_EAGER", 0) && streams[stream].empty()) work();
    else streams[stream].push_back([work] { return work(), true; });
    return SUCCESS;
}

// False if the stream has to wait for another rank.
bool advance(void* stream) {
    for (auto& queue = streams[stream]; !queue.empty() && failure.empty(); queue.pop_front())
        if (!queue.front()()) return false;
    return true;
}

Status finish(void* stream) {
    if (!streams.count(stream)) return INVALID_HANDLE;
    while (!advance(stream)) mutex.unlock(), usleep(1000), mutex.lock();
    for (auto& [_, allocation] : allocations)
        if (!allocation->canary_is_whole()) failure = "a write before the start of an allocation";
    return failure.empty() ? SUCCESS : LAUNCH_FAILED;
}

Status finish_all() {
    for (auto& [stream, _] : streams) finish(stream);
    return failure.empty() ? SUCCESS : LAUNCH_FAILED;
}

size_t blocks_per_sm(size_t threads, size_t shared_bytes) {
    return std::min({(64 << 10) / (REGISTERS * threads), SHARED_BYTES_PER_SM / (shared_bytes + 1024), size_t(32)});
}

Status launch(const Kernel* kernel, Launch grid, bool one_dimensional, void* stream, void** parameters) {
    return in_context([&] {
        if (!one_dimensional || grid.blocks == 0 || grid.blocks >> 31 || grid.shared_bytes > MOST_SHARED_BYTES) return INVALID_VALUE;
        if (grid.threads == 0 || grid.threads > MOST_THREADS || grid.threads % 32) return INVALID_VALUE;
        size_t usable = setting("STAND_IN_USABLE_SMS", setting("STAND_IN_SMS", 8));
        if (grid.cooperative && grid.blocks > usable * blocks_per_sm(grid.threads, grid.shared_bytes))
            return COOPERATIVE_LAUNCH_TOO_LARGE;
        log("launch " + std::to_string(grid.blocks) + " blocks, " + std::to_string(grid.shared_bytes) + " shared bytes");
        std::vector<uint64_t> parameter((kernel->parameter_bytes + 7) / 8);
        memcpy(parameter.data(), parameters[0], kernel->parameter_bytes);
        grid.kernel = [kernel, parameter] { kernel->run(parameter.data()); };
        return enqueue(stream, [grid] {
            failure = run_grid(grid, random_order);
            log("read " + std::to_string(bytes_read) + " bytes");
        });
    });
}

struct Event {
    void* stream = nullptr;
    std::shared_ptr<bool> reached = std::make_shared<bool>(true);
};

}  // namespace

bool queue_work(void* stream, Work work) {
    return in_context([&] { return streams.count(stream) ? (streams[stream].push_back(work), SUCCESS) : INVALID_HANDLE; }) == SUCCESS;
}

bool is_device_memory(const void* start, size_t len) {
    std::lock_guard lock(mutex);
    return is_allocated(static_cast<char*>(const_cast<void*>(start)), len);
}

int current_device() { return contexts.empty() ? -1 : int(contexts.back() - retained.data()); }

#pragma GCC visibility push(default)
extern "C" {

Status cuInit(unsigned) { return initialised = true, SUCCESS; }

Status cuGetErrorString(Status status, const char** text) {
    *text = status == LAUNCH_FAILED ? failure.c_str() : "refused by the stand-in driver";
    return SUCCESS;
}

Status cuDeviceGetCount(int* count) { return *count = DEVICES, initialised ? SUCCESS : NOT_INITIALIZED; }

Status cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0 <= ordinal && ordinal < DEVICES ? SUCCESS : INVALID_DEVICE; }

Status cuDeviceGetName(char* name, int len, int device) { return snprintf(name, len, "stand-in %d, on the CPU", device), SUCCESS; }

Status cuDeviceGetPCIBusId(char* id, int len, int device) { return snprintf(id, len, "0000:%02x:00.0", device), SUCCESS; }

Status cuDeviceGetAttribute(int* value, int attribute, int) {
    *value = attribute == MULTIPROCESSOR_COUNT ? setting("STAND_IN_SMS", 8) : 1;
    return attribute == MULTIPROCESSOR_COUNT || attribute == COOPERATIVE_LAUNCH ? SUCCESS : INVALID_VALUE;
}

Status cuDevicePrimaryCtxRetain(int** context, int device) {
    std::lock_guard lock(mutex);
    return ++*(*context = &retained[device]), SUCCESS;
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
    std::lock_guard lock(mutex);
    return retained[device] > 0 ? (retained[device]--, SUCCESS) : INVALID_CONTEXT;
}

Status cuCtxPushCurrent_v2(int* context) { return contexts.push_back(context), SUCCESS; }

Status cuCtxPopCurrent_v2(int** context) {
    if (contexts.empty()) return INVALID_CONTEXT;
    return *context = contexts.back(), contexts.pop_back(), SUCCESS;
}

Status cuCtxSynchronize() { return log("wait"), uncaptured(finish_all); }

// The PTX is not run, but it has to declare each kernel with the parameter that the source has.
Status cuModuleLoadData(const void** module, const char* ptx) {
    return uncaptured([&] {
        for (auto& [name, kernel] : KERNELS)
            if (!strstr(ptx, (" " + name + "_param_0[" + std::to_string(kernel.parameter_bytes) + "]").c_str())) return INVALID_PTX;
        return *module = &KERNELS, SUCCESS;
    });
}

Status cuModuleUnload(void*) { return in_context([] { return SUCCESS; }); }

Status cuModuleGetFunction(const Kernel** kernel, void*, const char* name) {
    return in_context([&] { return KERNELS.count(name) ? (*kernel = &KERNELS.at(name), SUCCESS) : NOT_FOUND; });
}

Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const Kernel*, int threads, size_t shared_bytes) {
    return in_context([&] { return *blocks = int(blocks_per_sm(threads, shared_bytes)), SUCCESS; });
}

Status cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                      unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream, void** parameters, void**) {
    return launch(kernel, {blocks, threads, shared_bytes, false, {}}, blocks_y * blocks_z * threads_y * threads_z == 1, stream, parameters);
}

Status cuLaunchCooperativeKernel(const Kernel* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                                 unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream, void** parameters) {
    return launch(kernel, {blocks, threads, shared_bytes, true, {}}, blocks_y * blocks_z * threads_y * threads_z == 1, stream, parameters);
}

Status cuStreamCreate(void** stream, unsigned) {
    return in_context([&] { return streams[*stream = new char], SUCCESS; });
}

Status cuStreamSynchronize(void* stream) { return log("wait"), uncaptured([&] { return finish(stream); }); }

Status cuStreamDestroy_v2(void* stream) {
    return in_context([&] { return finish(stream), streams.erase(stream) ? SUCCESS : INVALID_HANDLE; });
}

Status cuStreamIsCapturing(void* stream, int* capturing) {
    return in_context([&] { return *capturing = int(captures.count(stream)), streams.count(stream) ? SUCCESS : INVALID_HANDLE; });
}

Status cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), SUCCESS; }

Status cuStreamBeginCapture_v2(void* stream, int) {
    return uncaptured([&] { return streams.count(stream) ? (captures[stream], SUCCESS) : INVALID_HANDLE; });
}

Status cuStreamEndCapture(void* stream, Graph** graph) {
    return in_context([&] { return captures.count(stream) ? (*graph = new Graph(captures.extract(stream).mapped()), SUCCESS) : INVALID_VALUE; });
}

// A graph here needs no instantiating.
Status cuGraphLaunch(Graph* graph, void* stream) {
    return in_context([&] { return enqueue(stream, [graph] { for (auto& work : *graph) work(); }); });
}

Status cuEventCreate(Event** event, unsigned) { return in_context([&] { return *event = new Event, SUCCESS; }); }

Status cuEventRecord(Event* event, void* stream) {
    return in_context([&] {
        *event = {stream, std::make_shared<bool>(false)};
        return enqueue(stream, [reached = event->reached] { *reached = true; });
    });
}

Status cuEventQuery(Event* event) {
    return in_context([&] { return *event->reached || (advance(event->stream), *event->reached) ? SUCCESS : NOT_READY; });
}

Status cuEventDestroy_v2(Event* event) { return in_context([&] { return delete event, SUCCESS; }); }

Status cuMemAlloc_v2(char** address, size_t len) {
    return log("allocate"), uncaptured([&] {
        if (len == 0) return INVALID_VALUE;
        auto allocation = std::make_unique<Guarded>(len);
        *address = allocation->data;
        return allocations[*address] = std::move(allocation), SUCCESS;
    });
}

Status cuMemFree_v2(char* address) {
    return in_context([&] { return finish_all(), allocations.erase(address) ? SUCCESS : INVALID_VALUE; });
}

// Pageable memory is staged before the call returns.
Status cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t len, void* stream) {
    return in_context([&] {
        auto copy = [to, staged = std::vector(from, from + len)] { std::copy(staged.begin(), staged.end(), to); };
        return is_allocated(to, len) ? enqueue(stream, copy) : INVALID_VALUE;
    });
}

Status cuMemcpyDtoHAsync_v2(char* to, char* from, size_t len, void* stream) {
    return in_context([&] { return is_allocated(from, len) ? enqueue(stream, [=] { memcpy(to, from, len); }) : INVALID_VALUE; });
}
}
#pragma GCC visibility pop
