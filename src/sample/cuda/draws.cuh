// The rule for draws with replacement, on a `Row` or a `ShortRow`.

struct Settings {
    float temperature, top_p;
    u32 top_k;

    INLINE Settings(const SampleJob& job, u32 row)
        : temperature(__uint_as_float(job.temperature.of<u32>(row))),
          top_p(__uint_as_float(job.top_p.of<u32>(row))),
          top_k(job.top_k.of<u32>(row)) {}

    INLINE bool are_valid() const {
        return u32(key_of(temperature)) < u32(INFINITY_KEY) && top_k != 0 && u32(key_of(top_p)) <= u32(key_of(1.0f));
    }

    INLINE bool is_greedy() const { return key_of(temperature) == 0; }

    INLINE float sharpness() const {
        float coldest = power_of_two(-60), hottest = power_of_two(60);
        return __fdiv_rn(LOG2_E, temperature < coldest ? coldest : temperature > hottest ? hottest : temperature);
    }
};

// The mass of each key, once top-k has cut.
struct Masses {
    bool logits;
    float most, sharpness;
    Scale scale;
    int least_kept;

    INLINE Masses(const SampleJob& job, const Settings& settings, int most, int least_kept)
        : logits(job.logits), most(value_of(most)), sharpness(settings.sharpness()), scale(logits ? 127 : exponent_of(most)), least_kept(least_kept) {}

    // Several at once, since a branch for each key would keep their arithmetic from overlapping.
    template <u32 COUNT>
    INLINE void unrounded(const int (&keys)[COUNT], float (&masses)[COUNT]) const {
#pragma unroll
        for (u32 index = 0; index < COUNT; index++) masses[index] = value_of(keys[index]);
        if (logits) {
#pragma unroll
            for (float& mass : masses) mass = two_to_the((mass - most) * sharpness);
        }
#pragma unroll
        for (u32 index = 0; index < COUNT; index++) masses[index] = scale.unrounded(keys[index] >= least_kept ? masses[index] : 0.0f);
    }

    INLINE float unrounded(int key) const {
        float mass[1];
        unrounded({key}, mass);
        return mass[0];
    }

    INLINE u64 of(int key) const { return __float2ull_rn(unrounded(key)); }
};

// Works out what draws need, and the first one's random bits. The block can read them after its next barrier.
INLINE void prepare_draws(const SampleJob& job, u32 row, float top_p) {
    if (threadIdx.x > TRIES) return;
    RowRandomness randomness = job.ids.of_row(row);
    on_chip().bits[threadIdx.x] = randomness.bits(0, threadIdx.x);
    if (threadIdx.x == 0) on_chip().randomness = randomness, on_chip().top_share = __float2ull_rz(top_p * power_of_two(63));
}

INLINE void roll(u32 draw) {
    __syncthreads();
    if (threadIdx.x <= TRIES) on_chip().bits[threadIdx.x] = on_chip().randomness.bits(draw, threadIdx.x);
    __syncthreads();
}

INLINE u64 target_of(u32 attempt, u64 total) { return __umul64hi(on_chip().bits[attempt], total); }

// What is known of a token under top-p, without a pass over the row.
enum Verdict { UNKNOWN, KEPT, REFUSED };

// The position of the first token that has the row's greatest key.
template <class AnyRow>
INLINE u32 first_with(AnyRow& row, int most) {
    return ~u32(row.fold(Max(), most, [&](u32 position, int key) { return u64(key == most ? ~position : 0); }));
}

// `weighed` is a `Census` or `KeptMasses` of the row, and `prepare_draws` has run.
// The threads that find a token call `write(draw, position)`.
template <class AnyRow, class Weighed, class Write>
INLINE void draw_tokens(AnyRow& row, const Weighed& weighed, u32 draws, Write write) {
    auto mass = [&](u32 position, int key) { return weighed.mass(position, key); };
    // The mass of the tokens that are ahead of `last` in the order.
    auto ahead_of = [&](Token last) {
        return [&mass, last](u32 position, int key) { return key > last.key - (position < last.position) ? mass(position, key) : 0; };
    };
    // Top-p keeps no key below one that it has refused.
    int refused = LEAST_KEY;
    u64 total = 0;
#pragma unroll 1
    for (u32 draw = 0; draw < draws; draw++) {
        if (draw > 0) roll(draw);
        if (total == 0) total = weighed.add_up();
        u64 limit = __umul64hi(on_chip().top_share, 2 * total);
        Token token;
        u32 attempt = 0;
#pragma unroll 1
        for (; attempt < TRIES; attempt++) {
            token = row.locate(target_of(attempt, total), mass);
            if (limit == total) break;
            Token drawn = row.announce(token);
            if (drawn.key < refused) continue;
            Verdict verdict = weighed.judge(drawn.key, total - limit);
            if (verdict == UNKNOWN ? row.fold(Sum(), drawn.key, ahead_of(drawn)) <= limit : verdict == KEPT) break;
            refused = drawn.key;
        }
        if (attempt == TRIES) {
            Cut cut = row.cut(refused, limit, mass);
            auto tied = [&](u32 position, int key) { return key == cut.key ? mass(position, key) : 0; };
            row.sum(cut.key, tied);
            Token last = row.announce(row.locate(cut.left, tied));
            auto kept = ahead_of({last.position + 1, last.key});
            token = row.locate(target_of(TRIES, row.sum(last.key, kept)), kept);
            // The row's sums are no longer those of `mass`.
            total = 0;
        }
        if (token.position != NOWHERE) write(draw, token.position);
    }
}
