// One row as a team sees it, and the passes over it.
//
// Each warp has a contiguous range of positions, and reads no other. The range is cut into at most 32 tiles, and each
// lane remembers one tile's greatest key and its share of the last sum. So a pass with a `floor` skips the tiles that
// have no key so high, and finding a token reads one tile.
// An "amount" is a function of a token's position and key, such as its mass.

// As `RowFault` in fault.rs, negated.
enum Fault : u32 { SOUND, PARAMETER, NOT_A_NUMBER, INFINITE, NEGATIVE, NO_MASS, TOO_FEW_TOKENS };

constexpr u32 NOWHERE = 0xffffffffu;

struct Token {
    u32 position;
    int key;

    INLINE static Token from(u64 bits) { return {u32(bits), int(bits >> 32)}; }
    INLINE u64 bits() const { return u64(u32(key)) << 32 | position; }
};

// The greatest keys: of the row, and of this thread's even and odd positions.
struct Peaks {
    int most, even, odd;
};

struct Row {
    const SampleJob& job;
    Team team;
    Reader reader;
    u32 begin, end;
    int tile_most = LEAST_KEY;

    INLINE explicit Row(const SampleJob& job) : job(job), team(job), reader(job, team.row(), team.part * WARPS * job.warp_span) {
        share_out(reader.skew + job.vocabulary, job.warp_span);
    }

    INLINE void share_out(u32 positions, u32 warp_span) {
        begin = reader.origin + warp() * warp_span;
        end = lesser(begin + warp_span, round_up(positions, STRIPE));
    }

    INLINE bool leads() const { return team.part == 0 && warp() == 0; }
    INLINE i64* tokens() const { return job.tokens + u64(team.row()) * job.draws; }
    INLINE u64& tile_sum() const { return on_chip().tile_sums[threadIdx.x]; }
    INLINE u32 tile_span() const { return round_up(job.warp_span, 2 * STRIPE * LANES) / LANES; }
    INLINE u32 tile_begin(u32 tile) const { return begin + tile * tile_span(); }
    INLINE u32 tile_end(u32 tile) const { return lesser(tile_begin(tile + 1), end); }

    // The first pass. It keeps the keys on chip where they fit, and finds the peaks or the row's fault.
    INLINE Fault survey(Peaks& peaks) {
        int least = INFINITY_KEY;
        peaks.even = peaks.odd = LEAST_KEY;
#pragma unroll 1
        for (u32 tile = 0; tile_begin(tile) < end; tile++) {
            int most[2] = {LEAST_KEY, LEAST_KEY};
            reader.each_group(tile_begin(tile), tile_end(tile), [&](const Group& group) {
                if (job.keys_on_chip) reader.keep(group);
#pragma unroll
                for (u32 index = 0; index < GROUP; index++) {
                    least = group.keys[index] < least ? group.keys[index] : least;
                    most[index % 2] = greater(most[index % 2], group.keys[index]);
                }
            });
            peaks.even = greater(peaks.even, most[0]), peaks.odd = greater(peaks.odd, most[1]);
            int of_tile = over_warp(Max(), greater(most[0], most[1]));
            if (lane() == tile) tile_most = of_tile;
        }
        reader.kept = job.keys_on_chip;
        int most = greater(peaks.even, peaks.odd);
        u32 gravity = most > INFINITY_KEY || least < -INFINITY_KEY ? 3 : most == INFINITY_KEY ? 2 : least < reader.massless();
        u64 worst = team.over_warps(Max(), over_warp(Max(), u64(gravity) << 32 | (u32(most) ^ SIGN))).total;
        peaks.most = int(u32(worst) ^ SIGN);
        if (worst >> 32) return Fault(NO_MASS - u32(worst >> 32));
        return peaks.most == reader.massless() ? NO_MASS : SOUND;
    }

    INLINE void fill_tokens(i64 token) const {
        if (!leads()) return;
        for (u32 draw = lane(); draw < job.draws; draw += LANES) tokens()[draw] = token;
    }

    INLINE void fail(Fault fault) const {
        fill_tokens(-i64(fault));
        if (job.asserts && leads() && lane() == 0)
            __assertfail("a row holds NaN, +inf, a negative weight or too little mass, or its temperature, top_k or top_p is "
                         "out of range; sample the same input on the CPU to learn which",
                         "rankwise", 0, "sample", 1);
    }

    // Visits the tiles that have a key of `floor` or more.
    template <class Visit>
    INLINE void each_tile(int floor, Visit visit) const {
#pragma unroll 1
        for (u32 tiles = __ballot_sync(ALL_LANES, tile_most >= floor); tiles; tiles &= tiles - 1) visit(__ffs(tiles) - 1);
    }

    // Visits the tokens whose key is `floor` or more.
    template <class Visit>
    INLINE void each_token(int floor, Visit visit) const {
        each_tile(floor, [&](u32 tile) {
            reader.each_token(tile_begin(tile), tile_end(tile), [&](u32 position, int key) {
                if (key >= floor) visit(position, key);
            });
        });
    }

    // Keys below `floor` must have no amount.
    template <class Fold, class Amount>
    INLINE u64 fold(Fold fold, int floor, Amount amount) {
        u64 own = 0;
        each_tile(floor, [&](u32 tile) {
            reader.each_token(tile_begin(tile), tile_end(tile), [&](u32 position, int key) { own = fold(own, amount(position, key)); });
        });
        return team.over_warps(fold, over_warp(fold, own)).total;
    }

    // As `fold`, and remembers each tile's share for `locate`.
    template <class Amount>
    INLINE u64 sum(int floor, Amount amount) {
        tile_sum() = 0;
        each_tile(floor, [&](u32 tile) {
            u64 own = 0;
            reader.each_token(tile_begin(tile), tile_end(tile), [&](u32 position, int key) { own += amount(position, key); });
            own = over_warp(Sum(), own);
            if (lane() == tile) tile_sum() = own;
        });
        return add_up_tiles();
    }

    INLINE u64 add_up_tiles() {
        Spread spread = team.over_warps(Sum(), over_warp(Sum(), tile_sum()));
        if (lane() == 0) on_chip().before_warps[warp()] = spread.before;
        __syncwarp();
        return spread.total;
    }

    // The first token whose prefix sum is above `target`, in the warp that has it; NOWHERE in the others.
    // The amount is that of the last `sum`.
    template <class Amount>
    INLINE Token locate(u64 target, Amount amount) const {
        Token found = {NOWHERE, 0};
        // A target in an earlier warp wraps around, to more than any sum.
        target -= on_chip().before_warps[warp()];
        u32 tile = lane_that_passes(tile_sum(), target);
        if (tile == LANES) return found;
        reader.each_group(tile_begin(tile), tile_end(tile), [&](const Group& group) {
            if (found.position != NOWHERE) return;
            u64 own = 0;
#pragma unroll
            for (u32 index = 0; index < GROUP; index++) own += amount(group.position + index, group.keys[index]);
            u32 holder = lane_that_passes(own, target);
            if (holder == LANES) return;
            // The holder's group is dealt out to the first lanes.
            Token dealt = {__shfl_sync(ALL_LANES, group.position, holder) + lane() % GROUP, 0};
#pragma unroll
            for (u32 index = 0; index < GROUP; index++) {
                int key = __shfl_sync(ALL_LANES, group.keys[index], holder);
                if (lane() % GROUP == index) dealt.key = key;
            }
            found = Token::from(__shfl_sync(ALL_LANES, dealt.bits(), lane_that_passes(amount(dealt.position, dealt.key), target)));
        });
        return found;
    }

    // Tells the whole team what `locate` found.
    INLINE Token announce(Token token) { return Token::from(team.over_warps(Max(), token.position == NOWHERE ? 0 : token.bits()).total); }

    // The amounts of the keys from `floor` up must pass `limit`.
    template <class Amount>
    INLINE Cut cut(int floor, u64 limit, Amount amount) {
        return select(team, true, limit, [&](auto visit) { each_token(floor, [&](u32, int key) { visit(key, amount(key)); }); });
    }
};
