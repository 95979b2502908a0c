// What the threads of a warp or a block do together, and the memory that a block shares.

// A block has THREADS threads, except that a short row's has as many warps as the row fills.
constexpr u32 THREADS = 256, LANES = 32, WARPS = THREADS / LANES, MOST_WARPS = 32, ALL_LANES = 0xffffffffu;
constexpr u32 BINS = 256;
// The attempts that top-p may refuse. The one after them picks from the tokens that it keeps.
constexpr u32 TRIES = 8;

// Followed by the block's keys where they fit. A long row has at least SPARE_BYTES there, for top-k or top-p's census.
struct alignas(16) OnChip {
    // A 64-bit histogram in two halves, since 64-bit shared atomics are slow.
    u32 low[BINS], high[BINS];
    // Used in turns, so that one barrier serves each use.
    u64 of_warps[2][MOST_WARPS];
    u64 found[2];
    RowRandomness randomness;
    u64 bits[TRIES + 1], top_share;
    u32 survivors;
    // Of a long row's last sum: each thread's tile's share, and all that is before each warp. Registers are too few.
    u64 tile_sums[THREADS], before_warps[WARPS];
};

// As in layout.rs.
enum : u32 { SHARED_BYTES = 4800, SPARE_BYTES = 20 << 10 };
static_assert(sizeof(OnChip) == SHARED_BYTES, "");

extern __shared__ uint4 shared_memory[];

INLINE OnChip& on_chip() { return *reinterpret_cast<OnChip*>(shared_memory); }
INLINE u32 lane() { return threadIdx.x % LANES; }
INLINE u32 warp() { return threadIdx.x / LANES; }

struct Sum {
    template <class Number>
    INLINE Number operator()(Number a, Number b) const {
        return a + b;
    }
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

// The fold up to and including this lane. It is right in the first `lanes`.
template <class Fold, class Number>
INLINE Number prefix_in_warp(Fold fold, Number value, u32 lanes = LANES) {
#pragma unroll
    for (u32 distance = 1; distance < LANES; distance *= 2) {
        if (distance >= lanes) break;
        Number earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value = fold(value, lane() >= distance ? earlier : 0);
    }
    return value;
}

// The first lane whose prefix sum is above `target`, which then counts from that lane's start. If there is none, it
// returns LANES, and `target` counts from the warp's end.
template <class Number>
INLINE u32 lane_that_passes(Number own, Number& target) {
    Number prefix = prefix_in_warp(Sum(), own);
    u32 passing = __ballot_sync(ALL_LANES, prefix > target), hit = passing ? __ffs(passing) - 1 : LANES;
    target -= __shfl_sync(ALL_LANES, passing ? prefix - own : prefix, lesser(hit, LANES - 1));
    return hit;
}

// How a total is spread: over the warps before this one, and all.
struct Spread {
    u64 before, total;
};

// All of a block's threads call each of its functions together.
struct Block {
    u32 warps, turn = 0;

    // `own` counts in each warp's last lane.
    template <class Fold>
    INLINE Spread over_warps(Fold fold, u64 own) {
        u64* of_warps = on_chip().of_warps[turn++ % 2];
        if (lane() == LANES - 1) of_warps[warp()] = own;
        __syncthreads();
        u64 through = prefix_in_warp(fold, lane() < warps ? of_warps[lane()] : 0, warps);
        u64 before = __shfl_sync(ALL_LANES, through, warp() - 1);
        return {warp() ? before : 0, __shfl_sync(ALL_LANES, through, warps - 1)};
    }

    // The value of the one thread that `has` one.
    INLINE u64 of_one(bool has, u64 value) {
        u64* place = on_chip().of_warps[turn++ % 2];
        if (has) *place = value;
        __syncthreads();
        return *place;
    }
};
