// The kernels' arguments, field for field as in jobs.rs.

// One value for all rows, or where each row's is.
struct PerRow {
    const char* first;
    u64 stride_bytes, all;

    template <class Bits>
    INLINE Bits of(u64 row) const {
        return first ? __ldg(reinterpret_cast<const Bits*>(first + row * stride_bytes)) : Bits(all);
    }
};

struct RowRandomness {
    u64 id;
    u32 low_key, high_key;

    INLINE Words words(u32 third, u32 fourth) const { return philox({u32(id), u32(id >> 32), third, fourth}, low_key, high_key); }

    INLINE u64 bits(u32 draw, u32 attempt) const {
        Words all = words(draw, attempt);
        return u64(all.b) << 32 | all.a;
    }
};

struct Ids {
    PerRow ids, steps;
    u64 id_stride, seed, purpose;

    INLINE RowRandomness of_row(u64 row) const {
        u64 step = steps.of<u64>(row);
        Words key = philox({u32(step), u32(step >> 32), u32(purpose), 0}, u32(seed), u32(seed >> 32));
        return {ids.of<u64>(row) + id_stride * row, key.a, key.b};
    }
};

// The most tokens that top-k can gather.
constexpr u32 MOST_SURVIVORS = 1024;

// What a team of several blocks shares, in global memory. Each counter has a cache line of its own.
struct TeamMemory {
    u32 arrivals, after_arrivals[31];
    u32 survivors, after_survivors[31];
    u64 list[MOST_SURVIVORS];
};

struct SampleJob {
    Ids ids;
    PerRow temperature, top_k, top_p;
    u64 input, row_stride_bytes;
    i64* tokens;
    // The workspace.
    TeamMemory* teams;
    u64* tables;
    u8* taken;
    u32 vocabulary, draws, dtype, logits, asserts;
    u32 parts, warp_span, keys_on_chip;
};

struct VaeJob {
    Ids ids;
    const void* mean;
    const void* scale;
    void* latents;
    // May be null.
    float* noise;
    u64 rows, width, dtype;
};

struct ReadJob {
    const uint4* vectors;
    u32* out;
    u64 count;
};
