// A launch on the CPU: each thread is a fiber, and the order in which they run is as unkind as the rules allow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>

struct Dim {
    unsigned x;
};

struct uint4 {
    unsigned x, y, z, w;
};

// Those of the fiber that is running.
extern Dim threadIdx, blockIdx, blockDim, gridDim;
extern uint4 (*block_memory)[];
// From global memory, by the running launch or the last.
extern uint64_t bytes_read;

void wait_for_block();
void wait_for_grid();
// The threads run on, and the launch ends with this failure.
void fail_kernel(const char* cause);
// Every lane gives a value, and gets all 32.
const uint64_t* meet_warp(uint64_t value);
void give_way();

// Poisoned bytes that end at a page which cannot be touched, and start after a canary.
class Guarded {
  public:
    explicit Guarded(size_t len);
    Guarded(const Guarded&) = delete;
    ~Guarded();
    bool canary_is_whole() const;

    char* data;
    const size_t len;

  private:
    char* mapping;
    size_t mapped;
};

struct Launch {
    unsigned blocks, threads;
    size_t shared_bytes;
    // Only a cooperative launch has all its blocks resident at once.
    bool cooperative;
    std::function<void()> kernel;
};

// What went wrong, or nothing.
std::string run_grid(const Launch& launch, std::mt19937& random);
