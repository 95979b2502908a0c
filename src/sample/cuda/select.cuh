// A radix select: the key at which an amount, summed from the greatest key down, passes a limit.

// The least key that has no more than the limit above it, and what that leaves of the limit.
// Where tokens are counted, the key may be any lesser one that no further token reaches.
struct Cut {
    int key;
    u64 left;
};

// A count's atomic returns nothing, so from sm_80 on the lanes that hit one bin make a single update.
INLINE void add_to_bin(u32 bin, bool counts) {
    if (counts) atomicAdd(&on_chip().low[bin], 1u);
}

INLINE void add_to_bin(u32 bin, u64 mass) {
    if (mass == 0) return;
    u32 upper = u32((atomicAdd(&on_chip().low[bin], u32(mass)) + mass) >> 32);
    if (upper) atomicAdd(&on_chip().high[bin], upper);
}

constexpr u32 BINS_PER_LANE = BINS / LANES;

INLINE void clear_bins() {
#pragma unroll
    for (u32 index = 0; index < BINS_PER_LANE; index++) on_chip().low[lane() * BINS_PER_LANE + index] = on_chip().high[lane() * BINS_PER_LANE + index] = 0;
}

// One warp finds the bin that passes `limit`. `found` gets what is left of the limit at its start, then its number, and
// above that whether all of the bin makes just one more than the limit.
template <class Number>
INLINE void find_bin(Number limit) {
    OnChip& chip = on_chip();
    auto size_of = [&](u32 bin) { return Number(u64(chip.high[bin]) << 32 | chip.low[bin]); };
    Number own = 0;
#pragma unroll
    for (u32 index = 0; index < BINS_PER_LANE; index++) own += size_of(lane() * BINS_PER_LANE + index);
    // The bins of the lane that passes are dealt out to the first lanes.
    u32 bin = lane_that_passes(own, limit) * BINS_PER_LANE + lane() % BINS_PER_LANE;
    Number size = size_of(bin), through = prefix_in_warp(Sum(), size, BINS_PER_LANE);
    if (lane() < BINS_PER_LANE && through > limit && through - size <= limit)
        chip.found[0] = limit - (through - size), chip.found[1] = u64(through == limit + 1) << 32 | bin;
    __syncwarp();
}

// Eight bits a pass. `each(visit)` calls `visit(key, amount)` for this thread's keys, whose amounts must pass `limit`
// in all. A limit of 32 bits is a count, and one of 64 a mass. `merge` may add other blocks' bins to this one's.
template <class Number, class Each, class Merge>
INLINE Cut select(Number limit, Each each, Merge merge) {
    u32 prefix = 0;
    if (warp() == 0) clear_bins();
    __syncthreads();
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
        each([&](int key, auto amount) {
            // Inverted, so that the first bin has the greatest keys.
            u32 digits = (~(u32(key) ^ SIGN) ^ prefix) >> shift;
            if (digits < BINS) add_to_bin(digits, amount);
        });
        __syncthreads();
        merge();
        if (warp() == 0) find_bin(limit), clear_bins();
        __syncthreads();
        u64 bin = on_chip().found[1];
        limit = Number(on_chip().found[0]);
        prefix |= u32(bin) << shift;
        if (sizeof(Number) == sizeof(u32) && bin >> 32) {
            prefix |= (1u << shift) - 1;
            break;
        }
    }
    return {int(~prefix ^ SIGN), limit};
}
