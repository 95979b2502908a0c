// The sampling rule on a GPU. `launch/kernels` builds kernels.ptx from this, and the tests run it on the CPU.

#ifdef __CUDACC_RTC__
#include <cooperative_groups.h>
#endif

#include "math.cuh"
#include "jobs.cuh"
#include "block.cuh"
#include "team.cuh"
#include "reader.cuh"
#include "tokens.cuh"
#include "select.cuh"
#include "draws.cuh"
#include "short_row.cuh"
#include "row.cuh"
#include "census.cuh"
#include "gather.cuh"

// It leaves a thread 80 registers. With four blocks and 64 of them, `draw` spills.
constexpr u32 BLOCKS_PER_SM = 3;
constexpr u64 FULL_SCALE = 1ull << 39;

// Draws with replacement, after top-k and top-p. Each row has a block, with a thread for each group.
extern "C" __global__ void __launch_bounds__(MOST_WARPS * LANES) draw_short(const SampleJob job) {
    Reader reader(job, blockIdx.x, 0);
    Loaded loaded = reader.fetch(threadIdx.x * GROUP);
    Output output = {job, blockIdx.x, warp() == 0};
    Settings settings(job, blockIdx.x);
    prepare_draws(job, blockIdx.x, settings.top_p);
    keep(reader.unpack(threadIdx.x * GROUP, loaded), 0);
    ShortRow row = {{blockDim.x / LANES}};
    if (!settings.are_valid()) return output.fail(PARAMETER);
    int most, least_kept = reader.massless();
    if (Fault fault = row.survey(reader.massless(), most)) return output.fail(fault);
    if (job.logits && settings.is_greedy()) return output.fill(first_with(row, most) - reader.skew);

    if (settings.top_k < job.vocabulary) least_kept = row.cut(least_kept, settings.top_k - 1, [](u32, int) { return true; }).key;
    KeptMasses masses(row, Masses(job, settings, most, least_kept));
    draw_tokens(row, masses, job.draws, [&](u32 draw, u32 position) { output.tokens()[draw] = position - reader.skew; });
}

// The same for a row that is too long for `draw_short`. The grid has `parts` blocks for each row.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) draw(const SampleJob job) {
    Row row(job);
    Output output = row.output();
    Settings settings(job, output.row);
    if (!settings.are_valid()) return output.fail(PARAMETER);
    prepare_draws(job, output.row, settings.top_p);
    Peaks peaks;
    if (Fault fault = row.survey(peaks)) return output.fail(fault);
    if (job.logits && settings.is_greedy()) return output.fill(first_with(row, peaks.most) - row.reader.skew);

    int least_kept = row.reader.massless();
    if (settings.top_k < job.vocabulary) {
        if (settings.top_k <= MOST_GATHERED_K) {
            int bound = bound_of_top(row, peaks, settings.top_k);
            if (u32 survivors = list_survivors(row, bound); survivors <= MOST_SURVIVORS) {
                if (row.team.part != 0) return;
                ShortRow top = survivors_row(row, survivors, settings.top_k);
                KeptMasses masses(top, Masses(job, settings, peaks.most, least_kept));
                auto write = [&](u32 draw, u32 position) { output.tokens()[draw] = gathered_indices()[position]; };
                return draw_tokens(top, masses, job.draws, write);
            }
            least_kept = bound;
        }
        least_kept = row.cut(least_kept, settings.top_k - 1, [](u32, int) { return true; }).key;
    }
    Census masses = {row, Masses(job, settings, peaks.most, least_kept), settings.top_p < 1.0f && !job.keys_on_chip};
    draw_tokens(row, masses, job.draws, [&](u32 draw, u32 position) {
        if (lane() == 0) output.tokens()[draw] = position - row.reader.skew;
    });
}

// Draws without replacement, from weights. `taken` has a byte for each group, which one warp alone uses.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) draw_distinct(const SampleJob job) {
    Row row(job);
    Peaks peaks;
    if (Fault fault = row.survey(peaks)) return row.output().fail(fault);
    constexpr int POSITIVE = 1;
    if (row.fold(Sum(), POSITIVE, [](u32, int key) { return u64(key > 0); }) < job.draws) return row.output().fail(TOO_FEW_TOKENS);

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
        Token token = row.locate(__umul64hi(job.ids.of_row(row.team.row()).bits(draw, 0), total), mass);
        if (token.position != NOWHERE) {
            if (lane() == (token.position - row.begin) / row.tile_span()) row.tile_sum() -= mass(token.position, token.key);
            __syncwarp();
            if (lane() == 0) taken[token.position / GROUP] |= 1u << token.position % GROUP, row.output().tokens()[draw] = token.position - row.reader.skew;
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
        Words words = job.ids.of_row(row).words(u32(block), u32(block >> 32));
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
