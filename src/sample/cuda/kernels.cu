// The sampling rule on a GPU. `launch/kernels` builds kernels.ptx from this, and the tests run it on the CPU.

#include "math.cuh"
#include "team.cuh"
#include "row.cuh"

constexpr u32 TRIES = 8;
constexpr u64 FULL_SCALE = 1ull << 39;

// Draws with replacement, after top-k and top-p. The grid has `parts` blocks for each row.
extern "C" __global__ void __launch_bounds__(THREADS, 4) draw(const SampleJob job) {
    Row row(job);
    float temperature = job.temperatures ? job.temperatures[row.number] : job.temperature;
    u32 top_k = job.top_ks ? job.top_ks[row.number] : job.top_k;
    float top_p = job.top_ps ? job.top_ps[row.number] : job.top_p;
    if (u32(key_of(temperature)) >= u32(INFINITY_KEY) || top_k == 0 || u32(key_of(top_p)) > u32(key_of(1.0f)))
        return row.fail(PARAMETER);
    int most;
    if (Fault fault = row.survey(most)) return row.fail(fault);

    if (job.logits && key_of(temperature) == 0) {
        u64 first = ~row.fold_all(Max(), [&](u32 place, int key) { return key == most ? ~u64(place) : 0; }).total;
        if (row.begin == 0) row.fill_tokens(i64(first));
        return;
    }

    int least_kept = top_k < job.vocabulary ? row.cut(top_k - 1, [](u32, int) { return u64(1); }).key : -INFINITY_KEY;
    float coldest = power_of_two(-60), hottest = power_of_two(60);
    float sharpness = __fdiv_rn(LOG2_E, temperature < coldest ? coldest : temperature > hottest ? hottest : temperature);
    Scale scale(job.logits ? 127 : exponent_of(most));
    auto mass = [&](u32, int key) -> u64 {
        if (key < least_kept) return 0;
        return scale.mass(job.logits ? two_to_the((value_of(key) - value_of(most)) * sharpness) : value_of(key));
    };
    Spread spread = row.fold_all(Sum(), mass);
    u64 limit = __umul64hi(__float2ull_rz(top_p * power_of_two(63)), 2 * spread.total);

    for (u32 number = 0; number < job.draws; number++) {
        u32 token = NOWHERE, attempt = 0;
        for (int its_key; attempt < TRIES; attempt++) {
            token = row.locate(spread, job.ids.pick(row.number, number, attempt, spread.total), mass);
            if (limit == spread.total) break;
            u32 drawn = row.announce(token, its_key);
            auto ahead = [&](u32 place, int key) { return key > its_key - (place < drawn) ? mass(place, key) : 0; };
            if (row.fold_all(Sum(), ahead).total <= limit) break;
        }
        if (attempt == TRIES) {
            Cut cut = row.cut(limit, mass);
            auto tied = [&](u32, int key) { return u64(key == cut.key); };
            u32 last = row.locate(row.fold_all(Sum(), tied), (limit - cut.above) / mass(0, cut.key), tied);
            last = row.announce(last, cut.key);
            auto kept = [&](u32 place, int key) { return key > cut.key - (place <= last) ? mass(place, key) : 0; };
            Spread nucleus = row.fold_all(Sum(), kept);
            token = row.locate(nucleus, job.ids.pick(row.number, number, TRIES, nucleus.total), kept);
        }
        if (token != NOWHERE && lane() == 0) row.tokens()[number] = token;
    }
}

// Draws without replacement, from weights. `taken` has a bit for each token; a word of it belongs to one warp.
extern "C" __global__ void __launch_bounds__(THREADS, 4) draw_distinct(const SampleJob job) {
    Row row(job);
    int most;
    if (Fault fault = row.survey(most)) return row.fail(fault);
    if (row.fold_all(Sum(), [](u32, int key) { return u64(key > 0); }).total < job.draws) return row.fail(TOO_FEW_TOKENS);

    u32* taken = job.taken + row.number * ((job.vocabulary + 31) / 32);
    for (u32 place = row.begin + 32 * lane(); place < row.end; place += 32 * LANES) taken[place / 32] = 0;
    __syncwarp();
    auto left = [&](u32 place, int key) { return taken[place / 32] >> place % 32 & 1 ? 0 : key; };
    int top = exponent_of(most);
    auto mass = [&](u32 place, int key) { return Scale(top).mass(value_of(left(place, key))); };

    Spread spread = row.fold_all(Sum(), mass);
    for (u32 number = 0; number < job.draws; number++) {
        if (spread.total < FULL_SCALE && top > 1) {
            top = exponent_of(int(row.fold_all(Max(), left).total));
            spread = row.fold_all(Sum(), mass);
        }
        u32 token = row.locate(spread, job.ids.pick(row.number, number, 0, spread.total), mass);
        if (token != NOWHERE) {
            spread.own -= mass(token, row.key(token));
            __syncwarp();
            if (lane() == 0) taken[token / 32] |= 1u << token % 32, row.tokens()[number] = token;
            __syncwarp();
        }
        spread = row.team.over_warps(Sum(), spread.own);
    }
}

// As `VaeJob` in launch.rs.
struct VaeJob {
    Ids ids;
    const void* mean;
    const void* scale;
    void* latents;
    // May be null.
    float* noise;
    u64 rows, width, dtype;
};

// Each thread takes blocks of four elements of a row.
extern "C" __global__ void __launch_bounds__(THREADS) vae(const VaeJob job) {
    u64 blocks = (job.width + 3) / 4;
    u32 dtype = u32(job.dtype);
    for (u64 index = u64(blockIdx.x) * THREADS + threadIdx.x; index < job.rows * blocks; index += u64(gridDim.x) * THREADS) {
        u64 row = index / blocks, block = index % blocks;
        Words words = job.ids.words(row, u32(block), u32(block >> 32));
        float noise[4];
        normal_pair(words.a, words.b, noise[0], noise[1]);
        normal_pair(words.c, words.d, noise[2], noise[3]);
#pragma unroll
        for (u32 step = 0; step < 4; step++) {
            if (4 * block + step >= job.width) break;
            u64 place = row * job.width + 4 * block + step;
            float latent = __fmaf_rn(noise[step], softplus(load(job.scale, place, dtype)) + 1e-4f, load(job.mean, place, dtype));
            if (latent != latent) latent = __uint_as_float(0x7fc00000);
            if (dtype == F32) static_cast<float*>(job.latents)[place] = latent;
            else static_cast<u16*>(job.latents)[place] = narrow(latent, dtype);
            if (job.noise) job.noise[place] = noise[step];
        }
    }
}

// As `ReadJob` in launch.rs.
struct ReadJob {
    const u64* words;
    u64* out;
    u64 count;
};

// The floor that `doctor --gpu` times the others against. The store keeps the loads alive, and next to never happens.
extern "C" __global__ void __launch_bounds__(THREADS) read_all(const ReadJob job) {
    u64 sum = 0;
#pragma unroll 4
    for (u64 place = u64(blockIdx.x) * THREADS + threadIdx.x; place < job.count; place += u64(gridDim.x) * THREADS)
        sum += job.words[place];
    if (sum == ~0ull) *job.out = sum;
}
