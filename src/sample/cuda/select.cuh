// A radix select: the key at which an amount, summed from the greatest key down, passes a limit.

// The least key that has no more than the limit above it, and the amount that is above it.
struct Cut {
    int key;
    u64 above;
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

// Eight bits a pass. `each(visit)` calls `visit(key, amount)` for this thread's keys, whose amounts must pass `limit`
// in all. They are the whole team's keys if `of_team`, and else this block's.
template <class Each>
INLINE Cut select(Team& team, bool of_team, u64 limit, Each each) {
    OnChip& chip = on_chip();
    u32 prefix = 0;
    u64 above = 0;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
        chip.low[threadIdx.x] = chip.high[threadIdx.x] = 0;
        __syncthreads();
        each([&](int key, auto amount) {
            // Inverted, so that the first bin has the greatest keys.
            u32 digits = (~(u32(key) ^ SIGN) ^ prefix) >> shift;
            if (digits < THREADS) add_to_bin(digits, amount);
        });
        __syncthreads();
        u64 own = u64(chip.high[threadIdx.x]) << 32 | chip.low[threadIdx.x];
        if (of_team) own = team.over_parts(Sum(), own);
        u64 through = prefix_in_warp(own);
        through += above + team.over_block(Sum(), __shfl_sync(ALL_LANES, through, LANES - 1)).before;
        if (through > limit && through - own <= limit) chip.found[0] = through - own, chip.found[1] = threadIdx.x;
        __syncthreads();
        above = chip.found[0];
        prefix |= u32(chip.found[1]) << shift;
    }
    return {int(~prefix ^ SIGN), above};
}
