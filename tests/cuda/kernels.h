#pragma once

#include <cstddef>
#include <map>
#include <string>

struct Kernel {
    size_t parameter_bytes;
    void (*run)(const void* parameter);
};

extern const std::map<std::string, Kernel> KERNELS;
