// A team is the blocks that work on one row: one, or several that a cooperative launch keeps resident together.
// All of a team's threads call each of its functions together.

// As `TEAM_BYTES` in layout.rs.
static_assert(sizeof(TeamMemory) == 8448, "");

struct Team {
    const SampleJob& job;
    // This block's number in the team, and the team's blocks.
    u32 part, parts;
    u32 round = 0;
    Block block = {WARPS};

    INLINE explicit Team(const SampleJob& job) : job(job), part(blockIdx.x % job.parts), parts(job.parts) {
        if (parts == 1) return;
        // The workspace may hold anything. CUDA's own barrier needs none of it, and saves a memset before the launch.
        if (part == 0 && threadIdx.x == 0) memory().arrivals = memory().survivors = 0;
        cooperative_groups::this_grid().sync();
    }

    INLINE u32 row() const { return blockIdx.x / job.parts; }
    INLINE TeamMemory& memory() const { return job.teams[row()]; }

    // A barrier, after which every thread sees what the team wrote before it.
    INLINE void meet() {
        __syncthreads();
        if (parts == 1) return;
        round++;
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(&memory().arrivals, 1u);
            while (int(*static_cast<volatile u32*>(&memory().arrivals) - round * parts) < 0) __nanosleep(20);
            __threadfence();
        }
        __syncthreads();
    }

    // Takes a value from every thread of several blocks, and returns them all as [parts][THREADS].
    INLINE const u64* exchange(u64 value) {
        u64* table = job.tables + (2 * row() + round % 2) * parts * THREADS;
        table[part * THREADS + threadIdx.x] = value;
        meet();
        return table;
    }

    // `own` is the same in all lanes of a warp. There are at most LANES parts.
    template <class Fold>
    INLINE Spread over_warps(Fold fold, u64 own) {
        Spread spread = block.over_warps(fold, own);
        if (parts > 1) {
            const u64* table = exchange(spread.total);
            u64 theirs = lane() < parts ? __ldcg(table + lane() * THREADS) : 0;
            spread.before = fold(spread.before, over_warp(fold, lane() < part ? theirs : 0));
            spread.total = over_warp(fold, theirs);
        }
        return spread;
    }

    // For each thread, the fold over the threads of its number in all parts.
    template <class Fold>
    INLINE u64 over_parts(Fold fold, u64 value) {
        if (parts == 1) return value;
        const u64* table = exchange(value);
        u64 folded = 0;
#pragma unroll 4
        for (u32 other = 0; other < parts; other++) folded = fold(folded, __ldcg(table + other * THREADS + threadIdx.x));
        return folded;
    }
};
