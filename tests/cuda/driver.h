// What the stand-in NCCL needs of the stand-in driver, with which it shares one library.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

// Tries to do its part, and says whether it could. The stream goes on only when it has.
using Work = std::function<bool()>;

// False with no current context, or no such stream.
bool queue_work(void* stream, Work work);
bool is_device_memory(const void* start, size_t len);
// That of the current context, or -1.
int current_device();
int setting(const char* name, int otherwise);
void log(const std::string& line);
