// Top-k in little more than one pass: the first pass bounds the k-th key, and the few tokens that reach the bound become
// a short row, on which the rest is done.

// The bound is the k-th of 2 * THREADS peaks. For a greater k it would let too many tokens through.
constexpr u32 MOST_GATHERED_K = 400;

// On chip are the short row's keys, their indices, and then the list in any order.
static_assert(THREADS * GROUP * sizeof(int) + MOST_SURVIVORS * (sizeof(u32) + sizeof(u64)) <= SPARE_BYTES, "");
INLINE u32* gathered_indices() { return reinterpret_cast<u32*>(&on_chip() + 1) + THREADS * GROUP; }
INLINE u64* list_on_chip() { return reinterpret_cast<u64*>(gathered_indices() + MOST_SURVIVORS); }

struct MaxOfHalves {
    INLINE u64 operator()(u64 a, u64 b) const { return u64(Max()(u32(a >> 32), u32(b >> 32))) << 32 | Max()(u32(a), u32(b)); }
};

// A key that is no greater than the k-th, unless that has no mass. Each peak is a different token, so k of them reach it.
// A thread's positions are spread over its warp's range, so the bound is close even where the likely tokens are neighbours.
INLINE int bound_of_top(Row& row, const Peaks& peaks, u32 k) {
    u64 both = row.team.over_parts(MaxOfHalves(), u64(u32(peaks.even) ^ SIGN) << 32 | (u32(peaks.odd) ^ SIGN));
    Cut cut = select(k - 1, [&](auto visit) { visit(int(u32(both >> 32) ^ SIGN), true), visit(int(u32(both) ^ SIGN), true); }, [] {});
    return greater(cut.key, row.reader.massless() + 1);
}

// Lists the tokens from `bound` up, and returns their number; or a number above MOST_SURVIVORS if they do not fit.
INLINE u32 list_survivors(Row& row, int bound) {
    bool alone = row.team.parts == 1, full = false;
    u32* count = alone ? &on_chip().survivors : &row.team.memory().survivors;
    u64* list = alone ? list_on_chip() : row.team.memory().list;
    if (threadIdx.x == 0) on_chip().survivors = 0;
    __syncthreads();
    row.each_token(bound, [&](u32 position, int key) {
        if (full) return;
        u32 slot = atomicAdd(count, 1u);
        full = slot >= MOST_SURVIVORS;
        if (!full) list[slot] = Token{position - row.reader.skew, key}.bits();
    });
    row.team.meet();
    return alone ? *count : __ldcg(count);
}

// The listed tokens as a row, in the order of their indices and with those outside the top k massless.
// The team's first block goes on alone.
INLINE ShortRow survivors_row(const Row& row, u32 count, u32 k) {
    u64* list = list_on_chip();
    if (row.team.parts > 1)
        for (u32 slot = threadIdx.x; slot < count; slot += THREADS) list[slot] = __ldcg(row.team.memory().list + slot);
    for (u32 position = threadIdx.x; position < THREADS * GROUP; position += THREADS) kept_key(position) = row.reader.massless();
    __syncthreads();
#pragma unroll 1
    for (u32 slot = threadIdx.x; slot < count; slot += THREADS) {
        Token own = Token::from(list[slot]);
        u32 position = 0, above = 0;
#pragma unroll 4
        for (u32 other = 0; other < count; other++) {
            Token theirs = Token::from(list[other]);
            position += theirs.position < own.position, above += theirs.key > own.key;
        }
        gathered_indices()[position] = own.position;
        if (above < k) kept_key(position) = own.key;
    }
    __syncthreads();
    return {{WARPS}};
}
