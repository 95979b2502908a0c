// A row that one block keeps on chip, a group for each thread. It has the passes of a `Row`, but skips nothing,
// and so ignores their `floor`.

struct ShortRow {
    Block block;
    // Of the last sum, all that is before this thread.
    u64 before = 0;

    INLINE Group group() const { return kept_group(threadIdx.x * GROUP, 0); }

    template <class Visit>
    INLINE void each_token(Visit visit) const {
        Group own = group();
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) visit(own.position | index, own.keys[index]);
    }

    INLINE Fault survey(int massless, int& most) {
        int least = INFINITY_KEY;
        most = LEAST_KEY;
        each_token([&](u32, int key) { least = key < least ? key : least, most = greater(most, key); });
        return fault_of(block.over_warps(Max(), over_warp(Max(), grade(least, most, massless))).total, massless, most);
    }

    template <class Fold, class Amount>
    INLINE u64 fold(Fold fold, int, Amount amount) {
        u64 own = 0;
        each_token([&](u32 position, int key) { own = fold(own, amount(position, key)); });
        return block.over_warps(fold, over_warp(fold, own)).total;
    }

    template <class Amount>
    INLINE u64 sum(int, Amount amount) {
        u64 own = 0;
        each_token([&](u32 position, int key) { own += amount(position, key); });
        u64 through = prefix_in_warp(Sum(), own);
        Spread spread = block.over_warps(Sum(), through);
        before = spread.before + through - own;
        return spread.total;
    }

    // Only the thread that has the token gets it.
    template <class Amount>
    INLINE Token locate(u64 target, Amount amount) const {
        u32 index = NOWHERE;
        // A target that lies before a token wraps around, to more than any amount.
        target -= before;
        each_token([&](u32 position, int key) {
            if (target < amount(position, key)) index = position % GROUP;
            target -= amount(position, key);
        });
        if (index == NOWHERE) return {NOWHERE, 0};
        u32 position = threadIdx.x * GROUP + index;
        return {position, kept_key(position)};
    }

    INLINE Token announce(Token token) { return Token::from(block.of_one(token.position != NOWHERE, token.bits())); }

    template <class Number, class Amount>
    INLINE Cut cut(int, Number limit, Amount amount) const {
        return select(limit, [&](auto visit) { each_token([&](u32 position, int key) { visit(key, amount(position, key)); }); }, [] {});
    }
};

// A short row's masses, which are worked out once.
struct KeptMasses {
    ShortRow& row;
    u64 own[GROUP];

    INLINE KeptMasses(ShortRow& row, const Masses& masses) : row(row) {
        float unrounded[GROUP];
        masses.unrounded(row.group().keys, unrounded);
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) own[index] = __float2ull_rn(unrounded[index]);
    }

    INLINE u64 mass(u32 position, int) const { return own[position % GROUP]; }
    INLINE u64 add_up() const { return row.sum(LEAST_KEY, [&](u32 position, int key) { return mass(position, key); }); }
    INLINE Verdict judge(int, u64) const { return UNKNOWN; }
};
