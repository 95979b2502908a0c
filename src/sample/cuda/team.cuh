// A team is the blocks that work on one row: one, or several that a cooperative launch keeps resident together.
// All of a team's threads call each of its functions together.

constexpr u32 THREADS = 256, LANES = 32, WARPS = THREADS / LANES, ALL_LANES = 0xffffffffu;

// Followed by the row's keys where they fit, or by those that top-k has gathered.
struct alignas(16) OnChip {
    // Used in turns, so that one barrier serves each use.
    u64 of_warps[2][WARPS];
    u64 found[2];
    // A 64-bit histogram in two halves, since 64-bit shared atomics are slow.
    u32 low[THREADS], high[THREADS];
    u32 survivors;
    // Of a row's last sum: each thread's tile's share, and all that is before each warp. Registers are too few.
    u64 tile_sums[THREADS], before_warps[WARPS];
};

// As `SHARED_BYTES` and `TEAM_BYTES` in layout.rs.
static_assert(sizeof(OnChip) == 4320 && sizeof(TeamMemory) == 8448, "");

extern __shared__ uint4 shared_memory[];

INLINE OnChip& on_chip() { return *reinterpret_cast<OnChip*>(shared_memory); }
INLINE u32 lane() { return threadIdx.x % LANES; }
INLINE u32 warp() { return threadIdx.x / LANES; }

struct Sum {
    INLINE u64 operator()(u64 a, u64 b) const { return a + b; }
};

struct Max {
    template <class Number>
    INLINE Number operator()(Number a, Number b) const {
        return a > b ? a : b;
    }
};

template <class Fold, class Number>
INLINE Number over_warp(Fold fold, Number value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) value = fold(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// The sum up to and including this lane.
INLINE u64 prefix_in_warp(u64 value) {
    for (u32 distance = 1; distance < LANES; distance *= 2) {
        u64 earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane() >= distance ? earlier : 0;
    }
    return value;
}

// The first lane whose prefix sum is above `target`, which then counts from that lane's start. If there is none, it
// returns LANES, and `target` counts from the warp's end.
INLINE u32 lane_that_passes(u64 own, u64& target) {
    u64 prefix = prefix_in_warp(own);
    u32 passing = __ballot_sync(ALL_LANES, prefix > target), hit = passing ? __ffs(passing) - 1 : LANES;
    target -= __shfl_sync(ALL_LANES, passing ? prefix - own : prefix, lesser(hit, LANES - 1));
    return hit;
}

// How a total is spread: over the warps before this one, and all.
struct Spread {
    u64 before, total;
};

struct Team {
    const SampleJob& job;
    // This block's number in the team, and the team's blocks.
    u32 part, parts;
    u32 turn = 0, round = 0;

    INLINE explicit Team(const SampleJob& job) : job(job), part(blockIdx.x % job.parts), parts(job.parts) {
        if (parts == 1) return;
        // The workspace may hold anything. CUDA's own barrier needs none of it, and saves a memset before the launch.
        if (part == 0 && threadIdx.x == 0) memory().arrivals = memory().survivors = 0;
        cooperative_groups::this_grid().sync();
    }

    INLINE u32 row() const { return blockIdx.x / job.parts; }
    INLINE TeamMemory& memory() const { return job.teams[row()]; }

    // A barrier, after which every thread sees what the team wrote before it.
    INLINE void meet() {
        __syncthreads();
        if (parts == 1) return;
        round++;
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(&memory().arrivals, 1u);
            while (int(*static_cast<volatile u32*>(&memory().arrivals) - round * parts) < 0) __nanosleep(20);
            __threadfence();
        }
        __syncthreads();
    }

    // Takes a value from every thread of several blocks, and returns them all as [parts][THREADS].
    INLINE const u64* exchange(u64 value) {
        u64* table = job.tables + (2 * row() + round % 2) * parts * THREADS;
        table[part * THREADS + threadIdx.x] = value;
        meet();
        return table;
    }

    // `own` is the same in all lanes of a warp.
    template <class Fold>
    INLINE Spread over_block(Fold fold, u64 own) {
        u64* of_warps = on_chip().of_warps[turn++ % 2];
        if (lane() == 0) of_warps[warp()] = own;
        __syncthreads();
        Spread spread = {0, 0};
        for (u32 other = 0; other < WARPS; other++) {
            if (other == warp()) spread.before = spread.total;
            spread.total = fold(spread.total, of_warps[other]);
        }
        return spread;
    }

    // `own` is the same in all lanes of a warp. There are at most LANES parts.
    template <class Fold>
    INLINE Spread over_warps(Fold fold, u64 own) {
        Spread spread = over_block(fold, own);
        if (parts > 1) {
            const u64* table = exchange(spread.total);
            u64 theirs = lane() < parts ? __ldcg(table + lane() * THREADS) : 0;
            spread.before = fold(spread.before, over_warp(fold, lane() < part ? theirs : 0));
            spread.total = over_warp(fold, theirs);
        }
        return spread;
    }

    // For each thread, the fold over the threads of its number in all parts.
    template <class Fold>
    INLINE u64 over_parts(Fold fold, u64 value) {
        if (parts == 1) return value;
        const u64* table = exchange(value);
        u64 folded = 0;
#pragma unroll 4
        for (u32 other = 0; other < parts; other++) folded = fold(folded, __ldcg(table + other * THREADS + threadIdx.x));
        return folded;
    }
};
