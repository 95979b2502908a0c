// Reading a row as keys, 16 bytes at a time.
//
// A token's position counts from the 16-byte boundary at or before its row's start. A lane reads the positions in
// groups of 8, and a warp reads a stripe of 32 groups at once. Positions outside the row hold a key with no mass, so
// no pass has to test for the row's ends.

constexpr u32 GROUP = 8, STRIPE = GROUP * LANES;

struct Group {
    u32 position;
    int keys[GROUP];

    template <class Amount>
    INLINE u64 sum(Amount amount) const {
        u64 total = 0;
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) total += amount(position + index, keys[index]);
        return total;
    }
};

// A group's bits as they were loaded. 16-bit values leave `high` unused.
struct Loaded {
    uint4 low, high;
};

// A block keeps the two halves of each group apart, so that lanes use different banks. Positions count from the block's.
INLINE uint4* kept_half(u32 position, u32 half) {
    return reinterpret_cast<uint4*>(&on_chip() + 1) + (position / STRIPE * 2 + half) * LANES + position / GROUP % LANES;
}

INLINE int& kept_key(u32 position) { return reinterpret_cast<int*>(kept_half(position, position / 4 % 2))[position % 4]; }

// `origin` is the block's first position. A lane that reads back only the groups that it kept needs no barrier.
INLINE void keep(const Group& group, u32 origin) {
    const int* keys = group.keys;
    *kept_half(group.position - origin, 0) = {u32(keys[0]), u32(keys[1]), u32(keys[2]), u32(keys[3])};
    *kept_half(group.position - origin, 1) = {u32(keys[4]), u32(keys[5]), u32(keys[6]), u32(keys[7])};
}

INLINE Group kept_group(u32 position, u32 origin) {
    uint4 low = *kept_half(position - origin, 0), high = *kept_half(position - origin, 1);
    return {position, {int(low.x), int(low.y), int(low.z), int(low.w), int(high.x), int(high.y), int(high.z), int(high.w)}};
}

struct Reader {
    const SampleJob& job;
    u64 boundary;
    // The positions of the row's first token, and of this block's first.
    u32 skew, origin;
    bool kept = false;

    INLINE Reader(const SampleJob& job, u32 row, u32 origin) : job(job), origin(origin) {
        u64 start = job.input + row * job.row_stride_bytes;
        boundary = start & ~15ull;
        skew = u32(start & 15) / size();
    }

    INLINE u32 size() const { return job.dtype == F32 ? 4 : 2; }
    INLINE int massless() const { return job.logits ? -INFINITY_KEY : 0; }
    INLINE bool is_inside(u32 position) const { return position >= skew && position + GROUP <= skew + job.vocabulary; }

    INLINE Loaded fetch(u32 position) const {
        Loaded loaded = {};
        const uint4* vectors = reinterpret_cast<const uint4*>(boundary + position * size());
        if (is_inside(position)) loaded.low = __ldg(vectors);
        if (is_inside(position) && job.dtype == F32) loaded.high = __ldg(vectors + 1);
        return loaded;
    }

    INLINE Group unpack(u32 position, const Loaded& loaded) const {
        Group group = {position, {}};
        const u32 words[GROUP] = {loaded.low.x,  loaded.low.y,  loaded.low.z,  loaded.low.w,
                                  loaded.high.x, loaded.high.y, loaded.high.z, loaded.high.w};
        auto widen_all = [&](u32 dtype) {
#pragma unroll
            for (u32 index = 0; index < GROUP; index++) group.keys[index] = key_of(widen(words[index / 2] >> index % 2 * 16 & 0xffff, dtype));
        };
        if (kept) {
            return kept_group(position, origin);
        } else if (!is_inside(position)) {
            read_edge(group);
        } else if (job.dtype == F32) {
#pragma unroll
            for (u32 index = 0; index < GROUP; index++) group.keys[index] = mirror(int(words[index]));
        } else if (job.dtype == BF16) {
            widen_all(BF16);
        } else {
            widen_all(F16);
        }
        return group;
    }

    // A vector here would reach outside the row. The keys are shifted in, since registers cannot be indexed.
    INLINE void read_edge(Group& group) const {
#pragma unroll 1
        for (u32 position = group.position; position < group.position + GROUP; position++) {
#pragma unroll
            for (u32 index = 1; index < GROUP; index++) group.keys[index - 1] = group.keys[index];
            bool is_token = position - skew < job.vocabulary;
            group.keys[GROUP - 1] = is_token ? key_of(load(reinterpret_cast<const void*>(boundary), position, job.dtype)) : massless();
        }
    }

    // Visits the stripes from `first` to `end` in order, with all lanes together. Two are loaded before either is used.
    template <class Visit>
    INLINE void each_group(u32 first, u32 end, Visit visit) const {
#pragma unroll 1
        for (; first < end; first += 2 * STRIPE) {
            u32 position = first + lane() * GROUP, stripes = first + STRIPE < end ? 2 : 1;
            Loaded now = {}, next = {};
            if (!kept) now = fetch(position);
            if (!kept && stripes == 2) next = fetch(position + STRIPE);
#pragma unroll 1
            for (; stripes > 0; stripes--, position += STRIPE, now = next) visit(unpack(position, now));
        }
    }

    template <class Visit>
    INLINE void each_token(u32 first, u32 end, Visit visit) const {
        each_group(first, end, [&](const Group& group) {
#pragma unroll
            for (u32 index = 0; index < GROUP; index++) visit(group.position + index, group.keys[index]);
        });
    }
};
