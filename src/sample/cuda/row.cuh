// A row as a team sees it, and the passes over it.
//
// Each warp has a contiguous range of positions, and reads no other. The range is cut into at most 32 tiles, and each
// lane remembers one tile's greatest key and its share of the last sum. So a pass with a `floor` skips the tiles that
// have no key so high, and finding a token reads one tile.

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
        begin = reader.origin + warp() * job.warp_span;
        end = lesser(begin + job.warp_span, round_up(reader.skew + job.vocabulary, STRIPE));
    }

    INLINE Output output() const { return {job, team.row(), team.part == 0 && warp() == 0}; }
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
                if (job.keys_on_chip) keep(group, reader.origin);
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
        u64 worst = team.over_warps(Max(), over_warp(Max(), grade(least, greater(peaks.even, peaks.odd), reader.massless()))).total;
        return fault_of(worst, reader.massless(), peaks.most);
    }

    // Visits the tiles that have a key of `floor` or more. The last come first, since the cache may still hold them.
    template <class Visit>
    INLINE void each_tile(int floor, Visit visit) const {
#pragma unroll 1
        for (u32 tiles = __brev(__ballot_sync(ALL_LANES, tile_most >= floor)); tiles; tiles &= tiles - 1) visit(LANES - __ffs(tiles));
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
        return sum_groups(floor, [&](const Group& group) { return group.sum(amount); });
    }

    template <class GroupAmount>
    INLINE u64 sum_groups(int floor, GroupAmount amount) {
        tile_sum() = 0;
        each_tile(floor, [&](u32 tile) {
            u64 own = 0;
            reader.each_group(tile_begin(tile), tile_end(tile), [&](const Group& group) { own += amount(group); });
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
            u32 holder = lane_that_passes(group.sum(amount), target);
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
    template <class Number, class Amount>
    INLINE Cut cut(int floor, Number limit, Amount amount) {
        auto each = [&](auto visit) { each_token(floor, [&](u32 position, int key) { visit(key, amount(position, key)); }); };
        Cut cut = select(limit, each, [&] {
            if (team.parts == 1) return;
            u32 &low = on_chip().low[threadIdx.x], &high = on_chip().high[threadIdx.x];
            u64 all = team.over_parts(Sum(), u64(high) << 32 | low);
            low = u32(all), high = u32(all >> 32);
            __syncthreads();
        });
        return {greater(cut.key, floor), cut.left};
    }
};

static_assert(BINS == THREADS, "each thread adds up one of the team's bins");
