// One row as a team sees it. Each warp has a contiguous range of the tokens, and reads no other.
// An "amount" is a function of a token's place and key, such as its mass.

// As `SampleJob` in launch.rs.
struct SampleJob {
    Ids ids;
    const void* input;
    i64* tokens;
    u32* arrivals;
    u64* tables;
    u32* taken;
    // Null where all rows have the value below.
    const float* temperatures;
    const u32* top_ks;
    const float* top_ps;
    float temperature;
    u32 top_k;
    float top_p;
    u32 vocabulary, draws, dtype, logits;
    u32 parts, warp_span, keys_on_chip;
};

// As `RowFault` in fault.rs, negated.
enum Fault : u32 { SOUND, PARAMETER, NOT_A_NUMBER, INFINITE, NEGATIVE, NO_MASS, TOO_FEW_TOKENS };

constexpr u32 NOWHERE = 0xffffffffu, TILE = 1024;
// Each row's counter has a cache line of its own.
constexpr u32 ARRIVALS_STRIDE = 32;

// The least key that has no more than some limit above it, and the amount that is above it.
struct Cut {
    int key;
    u64 above;
};

struct Row {
    const SampleJob& job;
    u64 number;
    Team team;
    u32 begin, end;

    INLINE explicit Row(const SampleJob& job)
        : job(job),
          number(blockIdx.x / job.parts),
          team{blockIdx.x % job.parts, job.parts, job.arrivals + number * ARRIVALS_STRIDE,
               job.tables + number * 2 * job.parts * THREADS},
          begin(lesser((team.part * WARPS + warp()) * job.warp_span, job.vocabulary)),
          end(lesser(begin + job.warp_span, job.vocabulary)) {}

    INLINE i64* tokens() const { return job.tokens + number * job.draws; }
    INLINE int& kept_key(u32 place) const { return reinterpret_cast<int*>(&on_chip() + 1)[warp() * job.warp_span + place - begin]; }
    INLINE int read_key(u32 place, u32 dtype) const { return key_of(load(job.input, number * job.vocabulary + place, dtype)); }
    INLINE int key(u32 place) const { return job.keys_on_chip ? kept_key(place) : read_key(place, job.dtype); }

    // Four loads are under way before the first is used.
    template <class Read, class Visit>
    INLINE void each_read_by(Read read, Visit visit) const {
        for (u32 first = begin + lane(); first < end; first += 4 * LANES) {
            int keys[4];
#pragma unroll
            for (u32 step = 0; step < 4; step++) keys[step] = read(lesser(first + step * LANES, end - 1));
#pragma unroll
            for (u32 step = 0; step < 4; step++)
                if (first + step * LANES < end) visit(first + step * LANES, keys[step]);
        }
    }

    template <class Visit>
    INLINE void each_in_input(Visit visit) const {
        u32 narrow_type = job.dtype == F16 ? F16 : BF16;
        if (job.dtype == F32) each_read_by([&](u32 place) { return read_key(place, F32); }, visit);
        else each_read_by([&](u32 place) { return read_key(place, narrow_type); }, visit);
    }

    template <class Visit>
    INLINE void each(Visit visit) const {
        if (!job.keys_on_chip) return each_in_input(visit);
#pragma unroll 2
        for (u32 place = begin + lane(); place < end; place += LANES) visit(place, kept_key(place));
    }

    // The first pass. It keeps the keys on chip where they fit, and finds the greatest or the row's fault.
    INLINE Fault survey(int& most) {
        int least = INFINITY_KEY;
        most = -INFINITY_KEY;
        each_in_input([&](u32 place, int key) {
            if (job.keys_on_chip) kept_key(place) = key;
            least = key < least ? key : least;
            most = key > most ? key : most;
        });
        __syncwarp();
        u32 gravity = most > INFINITY_KEY || least < -INFINITY_KEY ? 3 : most == INFINITY_KEY ? 2 : !job.logits && least < 0;
        u64 worst = team.over_threads(Max(), u64(gravity) << 32 | (u32(most) ^ SIGN)).total;
        most = int(u32(worst) ^ SIGN);
        if (worst >> 32) return Fault(NO_MASS - u32(worst >> 32));
        return most == (job.logits ? -INFINITY_KEY : 0) ? NO_MASS : SOUND;
    }

    INLINE void fill_tokens(i64 token) const {
        for (u32 draw = lane(); draw < job.draws; draw += LANES) tokens()[draw] = token;
    }

    INLINE void fail(Fault fault) const {
        if (begin == 0) fill_tokens(-i64(fault));
    }

    template <class Fold, class Amount>
    INLINE Spread fold_all(Fold fold, Amount amount) {
        u64 own = 0;
        each([&](u32 place, int key) { own = fold(own, amount(place, key)); });
        return team.over_threads(fold, own);
    }

    // The first place whose prefix sum is above `target`, in the warp that has it; NOWHERE in the others.
    template <class Amount>
    INLINE u32 locate(const Spread& spread, u64 target, Amount amount) const {
        target -= spread.before;
        if (target >= spread.own) return NOWHERE;
        u32 first = begin;
        // A long range is in global memory, where lanes have to read side by side.
        for (; end - first > TILE; first += TILE) {
            u64 own = 0;
#pragma unroll 4
            for (u32 place = first + lane(); place < first + TILE; place += LANES) own += amount(place, read_key(place, job.dtype));
            own = over_warp(Sum(), own);
            if (own > target) break;
            target -= own;
        }
        for (u32 len = lesser(end - first, TILE); len > 1;) {
            // Odd, so that lanes read different banks.
            u32 step = (len + LANES - 1) / LANES | 1;
            u64 own = 0;
#pragma unroll 1
            for (u32 offset = lane() * step; offset < lesser((lane() + 1) * step, len); offset++)
                own += amount(first + offset, key(first + offset));
            u64 prefix = prefix_in_warp(own);
            u32 hit = __ffs(__ballot_sync(ALL_LANES, prefix > target)) - 1;
            target -= __shfl_sync(ALL_LANES, prefix - own, hit);
            first += hit * step;
            len = lesser(step, len - hit * step);
        }
        return first;
    }

    // Tells the whole team the place that `locate` found, and its key.
    INLINE u32 announce(u32 place, int& its_key) {
        u64 found = team.over_warps(Max(), place == NOWHERE ? 0 : u64(u32(key(place))) << 32 | place).total;
        its_key = int(found >> 32);
        return u32(found);
    }

    // A radix select, eight bits a pass. The total amount must be above `limit`.
    template <class Amount>
    INLINE Cut cut(u64 limit, Amount amount) {
        OnChip& chip = on_chip();
        u32 prefix = 0;
        u64 above = 0;
#pragma unroll 1
        for (int shift = 24; shift >= 0; shift -= 8) {
            chip.low[threadIdx.x] = chip.high[threadIdx.x] = 0;
            __syncthreads();
            each([&](u32 place, int key) {
                // Inverted, so that the first bin has the greatest keys.
                u32 digits = (~(u32(key) ^ SIGN) ^ prefix) >> shift;
                u64 own = digits < THREADS ? amount(place, key) : 0;
                if (own == 0) return;
                u32 before = atomicAdd(&chip.low[digits], u32(own));
                u32 upper = u32((before + own) >> 32);
                if (upper) atomicAdd(&chip.high[digits], upper);
            });
            __syncthreads();
            u64 own = team.sum_over_parts(u64(chip.high[threadIdx.x]) << 32 | chip.low[threadIdx.x]);
            u64 through = prefix_in_warp(own);
            through += above + team.over_block(Sum(), __shfl_sync(ALL_LANES, through, LANES - 1)).before;
            if (through > limit && through - own <= limit) chip.found[0] = through - own, chip.found[1] = threadIdx.x;
            __syncthreads();
            above = chip.found[0];
            prefix |= u32(chip.found[1]) << shift;
        }
        return {int(~prefix ^ SIGN), above};
    }
};
