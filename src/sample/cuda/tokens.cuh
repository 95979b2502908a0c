// A token, and what a row gives: its tokens, or its fault.
//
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

// Of some keys, from their least and greatest. The greatest grade in a row tells its fault and its greatest key.
INLINE u64 grade(int least, int most, int massless) {
    u32 gravity = most > INFINITY_KEY || least < -INFINITY_KEY ? 3 : most == INFINITY_KEY ? 2 : least < massless;
    return u64(gravity) << 32 | (u32(most) ^ SIGN);
}

INLINE Fault fault_of(u64 grade, int massless, int& most) {
    most = int(u32(grade) ^ SIGN);
    if (grade >> 32) return Fault(NO_MASS - u32(grade >> 32));
    return most == massless ? NO_MASS : SOUND;
}

struct Output {
    const SampleJob& job;
    u32 row;
    // True in one of the row's warps.
    bool leads;

    INLINE i64* tokens() const { return job.tokens + u64(row) * job.draws; }

    INLINE void fill(i64 token) const {
        if (!leads) return;
        for (u32 draw = lane(); draw < job.draws; draw += LANES) tokens()[draw] = token;
    }

    INLINE void fail(Fault fault) const {
        fill(-i64(fault));
        if (job.asserts && leads && lane() == 0)
            __assertfail("a row holds NaN, +inf, a negative weight or too little mass, or its temperature, top_k or top_p is "
                         "out of range; sample the same input on the CPU to learn which",
                         "rankwise", 0, "sample", 1);
    }
};
