// A team is the blocks that work on one row: one, or several that a cooperative launch keeps resident together.
// All of a team's threads call each of its functions together.

constexpr u32 THREADS = 256, LANES = 32, WARPS = THREADS / LANES, ALL_LANES = 0xffffffffu;

// Followed by the row's keys, where they fit.
struct OnChip {
    // Used in turns, so that one barrier serves each use.
    u64 of_warps[2][WARPS];
    u64 found[2];
    // A 64-bit histogram in two halves, since 64-bit shared atomics are slow.
    u32 low[THREADS], high[THREADS];
};

// As `SHARED_BYTES` in launch.rs.
static_assert(sizeof(OnChip) == 2192, "");

extern __shared__ u64 shared_memory[];

INLINE OnChip& on_chip() { return *reinterpret_cast<OnChip*>(shared_memory); }
INLINE u32 lane() { return threadIdx.x % LANES; }
INLINE u32 warp() { return threadIdx.x / LANES; }

struct Sum {
    INLINE u64 operator()(u64 a, u64 b) const { return a + b; }
};

struct Max {
    INLINE u64 operator()(u64 a, u64 b) const { return a > b ? a : b; }
};

template <class Fold>
INLINE u64 over_warp(Fold fold, u64 value) {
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

// How a total is spread: over the warps before this one, this warp, and all.
struct Spread {
    u64 before, own, total;
};

struct Team {
    u32 part, parts;
    // Both in global memory, and only for several parts. `arrivals` starts at 0.
    u32* arrivals;
    u64* tables;
    u32 turn = 0, round = 0;

    // Takes a value from every thread, and returns them all as [parts][THREADS].
    INLINE const volatile u64* exchange(u64 value) {
        volatile u64* table = tables + round++ % 2 * parts * THREADS;
        table[part * THREADS + threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(arrivals, 1u);
            while (int(*static_cast<volatile u32*>(arrivals) - round * parts) < 0) __nanosleep(20);
            __threadfence();
        }
        __syncthreads();
        return table;
    }

    // `own` is the same in all lanes of a warp.
    template <class Fold>
    INLINE Spread over_block(Fold fold, u64 own) {
        u64* of_warps = on_chip().of_warps[turn++ % 2];
        if (lane() == 0) of_warps[warp()] = own;
        __syncthreads();
        Spread spread = {0, own, 0};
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
            const volatile u64* table = exchange(spread.total);
            u64 theirs = lane() < parts ? table[lane() * THREADS] : 0;
            spread.before = fold(spread.before, over_warp(fold, lane() < part ? theirs : 0));
            spread.total = over_warp(fold, theirs);
        }
        return spread;
    }

    template <class Fold>
    INLINE Spread over_threads(Fold fold, u64 value) {
        return over_warps(fold, over_warp(fold, value));
    }

    // For each thread, the sum over the threads of its number in all parts.
    INLINE u64 sum_over_parts(u64 value) {
        if (parts == 1) return value;
        const volatile u64* table = exchange(value);
        u64 sum = 0;
        for (u32 other = 0; other < parts; other++) sum += table[other * THREADS + threadIdx.x];
        return sum;
    }
};
