// A stand-in for NCCL, for tests alone. Ranks meet through files in the working folder, as their streams get to each call.
//
// It refuses what NCCL documents as misuse, and also what would hang NCCL or corrupt memory: calls that do not match.
// On the rank STAND_IN_NCCL_FAULTY_RANK, STAND_IN_NCCL_FAULT makes `init` or a `call` fail, or makes collectives
// `hang` or `break` once they are queued.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <sstream>
#include <utility>
#include <vector>

#include "driver.h"

enum Result { OK = 0, CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum Type { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 };
enum Operator { SUM, PRODUCT, MAX, MIN };

struct Id {
    char folder[128];
};

struct Communicator {
    std::string folder;
    int rank, size, device, calls = 0;
    std::atomic<int> unfinished = 0;
    std::atomic<Result> state = OK;
};

namespace {

using Parts = std::vector<std::string>;
constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

bool has_fault(int rank, const std::string& fault) {
    const char* named = getenv("STAND_IN_NCCL_FAULT");
    return named && named == fault && rank == setting("STAND_IN_NCCL_FAULTY_RANK", -1);
}

void post(const std::string& stem, int rank, const std::string& bytes) {
    std::string path = stem + "-" + std::to_string(rank);
    std::ofstream(path + ".part", std::ios::binary) << bytes;
    std::filesystem::rename(path + ".part", path);
}

std::optional<Parts> collect(const std::string& stem, int size) {
    for (int rank = 0; rank < size; rank++)
        if (!std::filesystem::exists(stem + "-" + std::to_string(rank))) return {};
    Parts parts;
    for (int rank = 0; rank < size; rank++) {
        std::ostringstream bytes;
        bytes << std::ifstream(stem + "-" + std::to_string(rank), std::ios::binary).rdbuf();
        parts.push_back(bytes.str());
    }
    return parts;
}

// Sixteen-bit floats, for normal numbers and zero. Sums are cut short, not rounded.
template <int FRACTION, int BIAS>
struct Narrow {
    uint16_t bits;
    Narrow(float value) {
        int exponent;
        float fraction = std::frexp(std::fabs(value), &exponent);
        int magnitude = value == 0 ? 0 : (exponent - 1 + BIAS) << FRACTION | int(std::ldexp(2 * fraction - 1, FRACTION));
        bits = uint16_t(magnitude | (value < 0) << 15);
    }
    operator float() const {
        int magnitude = bits & 0x7fff, one = 1 << FRACTION;
        float value = magnitude == 0 ? 0 : std::ldexp(float(one + magnitude % one), magnitude / one - BIAS - FRACTION);
        return bits >> 15 ? -value : value;
    }
};

template <class T>
void reduce(const Parts& parts, char* into, Operator how) {
    memcpy(into, parts[0].data(), parts[0].size());
    for (size_t rank = 1; rank < parts.size(); rank++)
        for (size_t place = 0; place < parts[0].size() / sizeof(T); place++) {
            T &total = reinterpret_cast<T*>(into)[place], other = reinterpret_cast<const T*>(parts[rank].data())[place];
            total = how == SUM ? T(total + other) : how == MAX ? std::max(total, other) : std::min(total, other);
        }
}

Result collective(Communicator* comm, const std::string& call, const void* from, size_t len, void* into, size_t room,
                  void* stream, std::function<void(const Parts&)> finish) {
    if (has_fault(comm->rank, "call")) return SYSTEM_ERROR;
    if (current_device() != comm->device) return INVALID_USAGE;
    if (len > 0 && !(is_device_memory(from, len) && is_device_memory(into, room))) return INVALID_ARGUMENT;
    log("nccl " + call);
    std::string stem = comm->folder + "/" + std::to_string(comm->calls++), label = call + " " + std::to_string(len) + "\n";
    comm->unfinished++;
    auto work = [=, posted = false]() mutable {
        if (has_fault(comm->rank, "break")) comm->state = REMOTE_ERROR;
        if (has_fault(comm->rank, "hang") || comm->state != OK) return false;
        if (!std::exchange(posted, true)) post(stem, comm->rank, label + std::string(static_cast<const char*>(from), len));
        auto parts = collect(stem, comm->size);
        if (!parts) return false;
        for (auto& part : *parts) {
            if (part.compare(0, label.size(), label)) return comm->state = INVALID_USAGE, false;
            part.erase(0, label.size());
        }
        return finish(*parts), comm->unfinished--, true;
    };
    return queue_work(stream, work) ? OK : CUDA_ERROR;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Result ncclGetVersion(int* version) { return *version = setting("STAND_IN_NCCL_VERSION", 22809), OK; }

const char* ncclGetErrorString(Result) { return "refused by the stand-in NCCL"; }

Result ncclGetUniqueId(Id* id) {
    snprintf(id->folder, sizeof id->folder, "nccl-%u", std::random_device()());
    return std::filesystem::create_directory(id->folder) ? OK : SYSTEM_ERROR;
}

Result ncclCommInitRank(Communicator** comm, int size, Id id, int rank) {
    if (rank < 0 || rank >= size || !std::filesystem::is_directory(id.folder)) return INVALID_ARGUMENT;
    if (current_device() < 0) return CUDA_ERROR;
    if (has_fault(rank, "init")) return SYSTEM_ERROR;
    std::string stem = std::string(id.folder) + "/device", own = std::to_string(current_device());
    post(stem, rank, own);
    std::optional<Parts> devices;
    while (!(devices = collect(stem, size))) usleep(1000);
    if (std::count(devices->begin(), devices->end(), own) > 1) return INVALID_USAGE;
    return *comm = new Communicator{id.folder, rank, size, current_device()}, OK;
}

Result ncclCommGetAsyncError(Communicator* comm, Result* state) { return *state = comm->state, OK; }

Result ncclCommDestroy(Communicator* comm) {
    if (comm->unfinished > 0) abort();
    return log("nccl destroy"), delete comm, OK;
}

Result ncclAllReduce(const void* from, char* into, size_t count, Type type, Operator how, Communicator* comm, void* stream) {
    constexpr void (*REDUCERS[])(const Parts&, char*, Operator) = {
        reduce<int8_t>,   reduce<uint8_t>,        reduce<int32_t>, reduce<uint32_t>, reduce<int64_t>,
        reduce<uint64_t>, reduce<Narrow<10, 15>>, reduce<float>,   reduce<double>,   reduce<Narrow<7, 127>>};
    if (type > BFLOAT16 || how == PRODUCT || how > MIN) return INVALID_ARGUMENT;
    std::string call = "all_reduce " + std::to_string(type) + " " + std::to_string(how);
    size_t len = count * SIZES[type];
    return collective(comm, call, from, len, into, len, stream, [=, reducer = REDUCERS[type]](auto& parts) { reducer(parts, into, how); });
}

Result ncclBroadcast(const void* from, char* into, size_t count, Type type, int root, Communicator* comm, void* stream) {
    if (type > BFLOAT16 || root < 0 || root >= comm->size) return INVALID_ARGUMENT;
    size_t len = count * SIZES[type];
    return collective(comm, "broadcast " + std::to_string(root), from, len, into, len, stream,
                      [=](auto& parts) { parts[root].copy(into, len); });
}

Result ncclAllGather(const void* from, char* into, size_t count, Type type, Communicator* comm, void* stream) {
    if (type > BFLOAT16) return INVALID_ARGUMENT;
    size_t len = count * SIZES[type];
    return collective(comm, "all_gather", from, len, into, len * comm->size, stream, [=](auto& parts) {
        for (size_t rank = 0; rank < parts.size(); rank++) parts[rank].copy(into + rank * len, len);
    });
}
}
#pragma GCC visibility pop
