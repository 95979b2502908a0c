// The sampling rule on a GPU. `launch/kernels` builds kernels.ptx from this, and the tests run it on the CPU.

#ifdef __CUDACC_RTC__
#include <cooperative_groups.h>
#endif

#include "math.cuh"
#include "jobs.cuh"
#include "team.cuh"
#include "reader.cuh"
#include "select.cuh"
#include "row.cuh"
#include "gather.cuh"

// It leaves a thread 80 registers. With four blocks and 64 of them, `draw` spills.
constexpr u32 BLOCKS_PER_SM = 3;
constexpr u32 TRIES = 8;
constexpr u64 FULL_SCALE = 1ull << 39;

// Draws with replacement, after top-k and top-p. The grid has `parts` blocks for each row.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) draw(const SampleJob job) {
    Row row(job);
    u32 number = row.team.row(), top_k = job.top_k.of<u32>(number);
    float temperature = __uint_as_float(job.temperature.of<u32>(number)), top_p = __uint_as_float(job.top_p.of<u32>(number));
    if (u32(key_of(temperature)) >= u32(INFINITY_KEY) || top_k == 0 || u32(key_of(top_p)) > u32(key_of(1.0f)))
        return row.fail(PARAMETER);
    Peaks peaks;
    if (Fault fault = row.survey(peaks)) return row.fail(fault);
    int most = peaks.most;

    if (job.logits && key_of(temperature) == 0) {
        u64 first = ~row.fold(Max(), most, [&](u32 position, int key) { return key == most ? ~u64(position) : 0; });
        return row.fill_tokens(i64(first - row.reader.skew));
    }

    int least_kept = row.reader.massless();
    bool gathered = false;
    if (top_k < job.vocabulary) {
        // A row that one block has on chip is short enough as it is.
        if (top_k <= MOST_GATHERED_K && (job.parts > 1 || !job.keys_on_chip)) {
            least_kept = bound_of_top(row, peaks, top_k);
            u32 survivors = list_survivors(row, least_kept);
            gathered = survivors <= MOST_SURVIVORS;
            if (gathered && row.team.part != 0) return;
            if (gathered) keep_survivors(row, survivors, top_k);
        }
        if (!gathered) least_kept = row.cut(least_kept, top_k - 1, [](int) { return true; }).key;
    }

    float coldest = power_of_two(-60), hottest = power_of_two(60);
    float sharpness = __fdiv_rn(LOG2_E, temperature < coldest ? coldest : temperature > hottest ? hottest : temperature);
    Scale scale(job.logits ? 127 : exponent_of(most));
    auto mass_of = [&](int key) {
        return scale.mass(job.logits ? two_to_the((value_of(key) - value_of(most)) * sharpness) : value_of(key));
    };
    // The mass of the tokens that are ahead of `last` in the order.
    auto ahead_of = [&](Token last) {
        return [&mass_of, last](u32 position, int key) { return key > last.key - (position < last.position) ? mass_of(key) : 0; };
    };
    auto mass = [&](u32, int key) { return key >= least_kept ? mass_of(key) : 0; };

    // Top-p keeps no key below one that it has refused.
    int refused = LEAST_KEY;
    u64 total = 0;
    for (u32 draw = 0; draw < job.draws; draw++) {
        if (total == 0) total = row.sum(least_kept, mass);
        u64 limit = __umul64hi(__float2ull_rz(top_p * power_of_two(63)), 2 * total);
        Token token;
        u32 attempt = 0;
        for (; attempt < TRIES; attempt++) {
            token = row.locate(job.ids.pick(number, draw, attempt, total), mass);
            if (limit == total) break;
            Token drawn = row.announce(token);
            if (drawn.key < refused) continue;
            if (row.fold(Sum(), drawn.key, ahead_of(drawn)) <= limit) break;
            refused = drawn.key;
        }
        if (attempt == TRIES) {
            Cut cut = row.cut(refused, limit, mass_of);
            auto tied = [&](u32, int key) { return u64(key == cut.key); };
            row.sum(cut.key, tied);
            Token last = row.announce(row.locate((limit - cut.above) / mass_of(cut.key), tied));
            auto kept = ahead_of({last.position + 1, last.key});
            token = row.locate(job.ids.pick(number, draw, TRIES, row.sum(last.key, kept)), kept);
            // The tiles' sums are no longer those of `mass`.
            total = 0;
        }
        if (token.position != NOWHERE && lane() == 0)
            row.tokens()[draw] = gathered ? gathered_indices()[token.position] : token.position - row.reader.skew;
    }
}

// Draws without replacement, from weights. `taken` has a byte for each group, which one warp alone uses.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) draw_distinct(const SampleJob job) {
    Row row(job);
    Peaks peaks;
    if (Fault fault = row.survey(peaks)) return row.fail(fault);
    constexpr int POSITIVE = 1;
    if (row.fold(Sum(), POSITIVE, [](u32, int key) { return u64(key > 0); }) < job.draws) return row.fail(TOO_FEW_TOKENS);

    u8* taken = job.taken + u64(row.team.row()) * (round_up(job.vocabulary + GROUP - 1, STRIPE) / GROUP);
    for (u32 position = row.begin + lane() * GROUP; position < row.end; position += STRIPE) taken[position / GROUP] = 0;
    __syncwarp();
    auto left = [&](u32 position, int key) { return u64(taken[position / GROUP] >> position % GROUP & 1 ? 0 : key); };
    int top = exponent_of(peaks.most);
    auto mass = [&](u32 position, int key) { return Scale(top).mass(value_of(int(left(position, key)))); };

    u64 total = row.sum(POSITIVE, mass);
    for (u32 draw = 0; draw < job.draws; draw++) {
        if (total < FULL_SCALE && top > 1) {
            top = exponent_of(int(row.fold(Max(), POSITIVE, left)));
            total = row.sum(POSITIVE, mass);
        }
        Token token = row.locate(job.ids.pick(row.team.row(), draw, 0, total), mass);
        if (token.position != NOWHERE) {
            if (lane() == (token.position - row.begin) / row.tile_span()) row.tile_sum() -= mass(token.position, token.key);
            __syncwarp();
            if (lane() == 0) taken[token.position / GROUP] |= 1u << token.position % GROUP, row.tokens()[draw] = token.position - row.reader.skew;
            __syncwarp();
        }
        total = row.add_up_tiles();
    }
}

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

// The floor that `doctor --gpu` times the others against. The store keeps the loads alive, and next to never happens.
extern "C" __global__ void __launch_bounds__(THREADS) read_all(const ReadJob job) {
    u32 sum = 0;
#pragma unroll 4
    for (u64 place = u64(blockIdx.x) * THREADS + threadIdx.x; place < job.count; place += u64(gridDim.x) * THREADS) {
        uint4 vector = __ldg(job.vectors + place);
        sum += vector.x ^ vector.y ^ vector.z ^ vector.w;
    }
    if (sum == ~0u) *job.out = sum;
}
