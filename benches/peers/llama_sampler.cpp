// usage: llama_sampler LOGITS WIDTH K P
// llama.cpp's side of `logits` in timed.rs. Its samplers take one row, so the rows are shared out among the cores.

#include <llama.h>
#include <omp.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

struct Thread {
    llama_sampler* chain = llama_sampler_chain_init({.no_perf = true});
    std::vector<llama_token_data> candidates;
};

int main(int, char** arguments) {
    std::vector<float> logits(std::filesystem::file_size(arguments[1]) / sizeof(float));
    std::ifstream(arguments[1], std::ios::binary).read((char*)logits.data(), logits.size() * sizeof(float));
    const int width = std::atoi(arguments[2]), rows = logits.size() / width;
    std::vector<Thread> threads(omp_get_max_threads());
    for (Thread& thread : threads) {
        thread.candidates.resize(width);
        llama_sampler_chain_add(thread.chain, llama_sampler_init_top_k(std::atoi(arguments[3])));
        llama_sampler_chain_add(thread.chain, llama_sampler_init_top_p(std::atof(arguments[4]), 1));
        llama_sampler_chain_add(thread.chain, llama_sampler_init_dist(0));
    }
    std::vector<double> seconds(41);
    for (double& taken : seconds) {
        const double start = omp_get_wtime();
#pragma omp parallel for if (rows > 1)
        for (int row = 0; row < rows; row++) {
            // As llama_sampler_sample does, which needs a model.
            Thread& own = threads[omp_get_thread_num()];
            for (int token = 0; token < width; token++) own.candidates[token] = {token, logits[row * width + token], 0};
            llama_token_data_array array = {own.candidates.data(), size_t(width), -1, false};
            llama_sampler_apply(own.chain, &array);
            if (array.selected < 0) std::abort();
        }
        taken = omp_get_wtime() - start;
    }
    std::sort(seconds.begin(), seconds.end());
    std::printf("%g 0\n", seconds[seconds.size() / 2]);
}
