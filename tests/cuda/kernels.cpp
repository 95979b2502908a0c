// The product's own CUDA source, with CUDA's built-ins defined for the CPU.
#include "kernels.h"

#include <cmath>
#include <cstring>

#include "grid.h"

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The source declares it as an array, and uses only its address.
#define shared_memory (*block_memory)

static void __syncthreads() { wait_for_block(); }
static void __syncwarp() { meet_warp(0); }
static void __nanosleep(unsigned) { give_way(); }
// One fiber runs at a time, and is never interrupted. So a missing fence or atomic cannot show here.
static void __threadfence() {}

namespace cooperative_groups {
struct this_grid {
    void sync() { wait_for_grid(); }
};
}  // namespace cooperative_groups

static void __assertfail(const char* message, const char*, unsigned, const char*, size_t) { fail_kernel(message); }

// The source loads from global memory only through these, but for a barrier's counter and its own marks of taken tokens.
template <class Value>
static Value __ldg(const Value* place) {
    if (reinterpret_cast<uintptr_t>(place) % sizeof(Value)) fail_kernel("a load that is not aligned");
    bytes_read += sizeof(Value);
    Value value;
    memcpy(&value, static_cast<const void*>(place), sizeof value);
    return value;
}

#define __ldcg __ldg

template <class Value>
static Value __shfl_sync(unsigned, Value value, unsigned lane) {
    return Value(meet_warp(uint64_t(value))[lane % 32]);
}

template <class Value>
static Value __shfl_xor_sync(unsigned mask, Value value, unsigned bits) {
    return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

template <class Value>
static Value __shfl_up_sync(unsigned mask, Value value, unsigned distance) {
    return __shfl_sync(mask, value, threadIdx.x % 32 >= distance ? threadIdx.x - distance : threadIdx.x);
}

static unsigned __ballot_sync(unsigned, bool vote) {
    const uint64_t* votes = meet_warp(vote);
    unsigned mask = 0;
    for (unsigned lane = 0; lane < 32; lane++) mask |= unsigned(votes[lane]) << lane;
    return mask;
}

static unsigned atomicAdd(unsigned* place, unsigned value) { return (*place += value) - value; }
static int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }

static unsigned __brev(unsigned bits) {
    unsigned reversed = 0;
    for (unsigned place = 0; place < 32; place++) reversed |= (bits >> place & 1) << (31 - place);
    return reversed;
}

static uint64_t __umul64hi(uint64_t a, uint64_t b) { return uint64_t(static_cast<unsigned __int128>(a) * b >> 64); }
static float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
static float __fdiv_rn(float a, float b) { return a / b; }
static float __fsqrt_rn(float a) { return std::sqrt(a); }
static unsigned long long __float2ull_rz(float a) { return a > 0 ? static_cast<unsigned long long>(a) : 0; }
static unsigned long long __float2ull_rn(float a) { return __float2ull_rz(std::rint(a)); }

template <class To, class From>
static To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

static unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
static float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }

#include <kernels.cu>

template <class Job, void (*kernel)(Job)>
constexpr Kernel entry = {sizeof(Job), [](const void* parameter) { kernel(*static_cast<const Job*>(parameter)); }};

const std::map<std::string, Kernel> KERNELS = {
    {"draw", entry<SampleJob, draw>},
    {"draw_short", entry<SampleJob, draw_short>},
    {"draw_distinct", entry<SampleJob, draw_distinct>},
    {"vae", entry<VaeJob, vae>},
    {"read_all", entry<ReadJob, read_all>},
};
