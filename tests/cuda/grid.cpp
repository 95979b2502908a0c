// Changing fibers is most of the work here. The compiler's own jumps save three registers, where libc's save all and check much.
#include "grid.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

Dim threadIdx, blockIdx, blockDim, gridDim;
uint4 (*block_memory)[];
uint64_t bytes_read;

namespace {

constexpr unsigned LANES = 32;
constexpr size_t STACK_BYTES = 44 << 10, CANARY_BYTES = 64;
constexpr char POISON = char(0xa5);
constexpr long MOST_IDLE_TURNS = 1'000'000;

enum class State { READY, AT_WARP, AT_BLOCK, DONE };

using Place = void* [5];

struct Fiber {
    Place place;
    State state;
    unsigned meetings;
};

struct Block;

struct Warp {
    Block* block;
    unsigned number;
    Fiber* lanes[LANES];
    // Used in turns, since a lane may reach the next meeting before another has read this one.
    uint64_t values[2][LANES];
};

struct Block {
    Block(unsigned number, const Launch& launch) : number(number), memory(launch.shared_bytes), warps(launch.threads / LANES) {}
    unsigned number;
    Guarded memory;
    std::vector<Warp> warps;
    size_t waiting = 0, done = 0;
};

Place scheduler;
Fiber* running;
Warp* running_warp;
const Launch* running_launch;
std::vector<Fiber*> fibers;
size_t grid_arrivals;
std::string kernel_failure;

// The lanes of the running warp that have yet to be offered a turn.
struct {
    unsigned lane, stride, left;
} turns;

// The optimiser must not look into the functions that jump, or it assumes that no other fiber ran during the call.
#define OPAQUE __attribute__((noinline, noipa))

// To the next lane that is ready, or after the last one to the scheduler. It may not share a function with a setjmp.
OPAQUE void hand_on() {
    while (turns.left) {
        turns.left--;
        turns.lane = (turns.lane + turns.stride) % LANES;
        running = running_warp->lanes[turns.lane];
        if (running->state != State::READY) continue;
        threadIdx.x = running_warp->number * LANES + turns.lane;
        __builtin_longjmp(running->place, 1);
    }
    __builtin_longjmp(scheduler, 1);
}

OPAQUE void pause(State state) {
    running->state = state;
    if (!__builtin_setjmp(running->place)) hand_on();
}

// Fibers live for good, and each runs one thread of every launch.
void live() {
    for (;;) {
        pause(State::DONE);
        running_launch->kernel();
    }
}

OPAQUE void start_fiber() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // Stacks that all start at the end of a page would compete for the same few lines of the cache.
    context.uc_stack.ss_size = STACK_BYTES - fibers.size() % 64 * 192;
    makecontext(&context, live, 0);
    fibers.push_back(running = new Fiber);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

OPAQUE void run_lanes(Warp& warp, unsigned order) {
    running_warp = &warp;
    turns = {order, order >> 8 | 1, LANES};
    if (!__builtin_setjmp(scheduler)) hand_on();
}

// Runs a warp as far as it can go alone. READY means that a lane gave way; AT_WARP that the lanes went different ways.
State run_warp(Warp& warp, std::mt19937& random) {
    blockIdx.x = warp.block->number;
    block_memory = reinterpret_cast<decltype(block_memory)>(warp.block->memory.data);
    for (;;) {
        run_lanes(warp, random());
        unsigned counts[4] = {};
        for (Fiber* lane : warp.lanes) counts[int(lane->state)]++;
        State state = warp.lanes[0]->state;
        if (counts[int(State::READY)]) return State::READY;
        if (counts[int(state)] < LANES) return State::AT_WARP;
        if (state != State::AT_WARP) return state;
        for (Fiber* lane : warp.lanes) lane->state = State::READY;
    }
}

std::string run_together(const Launch& launch, const unsigned* numbers, size_t count, std::mt19937& random) {
    while (fibers.size() < count * launch.threads) start_fiber();
    std::vector<std::unique_ptr<Block>> blocks;
    std::vector<Warp*> ready;
    auto release = [&](Block& block) {
        for (Warp& warp : block.warps) {
            for (Fiber* lane : warp.lanes) lane->state = State::READY;
            ready.push_back(&warp);
        }
    };
    for (auto fiber = fibers.begin(); blocks.size() < count;) {
        Block& block = *blocks.emplace_back(std::make_unique<Block>(numbers[blocks.size()], launch));
        for (Warp& warp : block.warps) {
            warp.block = &block;
            warp.number = &warp - block.warps.data();
            for (Fiber*& lane : warp.lanes) (lane = *fiber++)->meetings = 0;
        }
        release(block);
    }
    for (long idle = 0; !ready.empty();) {
        // Mostly the newest, so that some warps and blocks get far ahead of the rest.
        std::swap(ready[ready.size() - 1 - random() % (idle ? ready.size() : std::min<size_t>(ready.size(), 9))], ready.back());
        Block& block = *ready.back()->block;
        State state = run_warp(*ready.back(), random);
        if (state == State::AT_WARP) return "the lanes of a warp wait at different places";
        if (state == State::READY) {
            if (++idle > MOST_IDLE_TURNS) return "a block waits for one that is not running";
            continue;
        }
        idle = 0;
        ready.pop_back();
        ++(state == State::DONE ? block.done : block.waiting);
        if (block.done && block.waiting) return "some threads of a block have left, and others wait at a barrier";
        if (block.waiting == block.warps.size()) block.waiting = 0, release(block);
        if (!block.memory.canary_is_whole()) return "a write before the start of shared memory";
    }
    return "";
}

}  // namespace

void wait_for_block() { pause(State::AT_BLOCK); }

void wait_for_grid() {
    if (!running_launch->cooperative) return fail_kernel("a grid's barrier in a launch that is not cooperative");
    wait_for_block();
    if (threadIdx.x == 0)
        for (size_t round = grid_arrivals++ / gridDim.x; grid_arrivals / gridDim.x == round;) give_way();
    wait_for_block();
}

void fail_kernel(const char* cause) { kernel_failure = cause; }

void give_way() { pause(State::READY); }

const uint64_t* meet_warp(uint64_t value) {
    uint64_t* values = running_warp->values[running->meetings++ % 2];
    values[threadIdx.x % LANES] = value;
    pause(State::AT_WARP);
    return values;
}

Guarded::Guarded(size_t len) : len(len) {
    size_t page = sysconf(_SC_PAGESIZE), usable = (CANARY_BYTES + len + page - 1) / page * page;
    mapped = usable + page;
    mapping = static_cast<char*>(mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping + usable, page, PROT_NONE);
    data = mapping + usable - len;
    memset(data - CANARY_BYTES, POISON, CANARY_BYTES + len);
}

Guarded::~Guarded() { munmap(mapping, mapped); }

bool Guarded::canary_is_whole() const {
    return std::all_of(data - CANARY_BYTES, data, [](char byte) { return byte == POISON; });
}

std::string run_grid(const Launch& launch, std::mt19937& random) {
    running_launch = &launch;
    blockDim.x = launch.threads, gridDim.x = launch.blocks;
    bytes_read = grid_arrivals = 0;
    std::vector<unsigned> numbers(launch.blocks);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::shuffle(numbers.begin(), numbers.end(), random);
    size_t together = launch.cooperative ? launch.blocks : 1;
    for (size_t first = 0; first < numbers.size(); first += together) {
        std::string failure = run_together(launch, &numbers[first], together, random);
        if (!failure.empty()) return failure;
    }
    return kernel_failure;
}
