// Numbers: math.rs, rule.rs and Philox again, operation for operation. Built with contraction off.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__

enum DType : u32 { F32, F16, BF16 };

constexpr int INFINITY_KEY = 0x7f800000, LEAST_KEY = -0x7fffffff - 1;
constexpr u32 SIGN = 0x80000000u;
constexpr float LN_2 = 0.6931472f, LOG2_E = 1.442695f, ROUNDER = 12582912.0f;

INLINE u32 lesser(u32 a, u32 b) { return a < b ? a : b; }
INLINE int greater(int a, int b) { return a > b ? a : b; }
INLINE u32 round_up(u32 value, u32 unit) { return (value + unit - 1) / unit * unit; }
INLINE int mirror(int bits) { return bits < 0 ? int(SIGN - u32(bits)) : bits; }
INLINE int key_of(float value) { return mirror(int(__float_as_uint(value))); }
INLINE float value_of(int key) { return __uint_as_float(u32(mirror(key))); }
INLINE float power_of_two(int twos) { return __uint_as_float(u32(twos + 127) << 23); }

INLINE float widen(u32 narrow, u32 dtype) {
    if (dtype == BF16) return __uint_as_float(narrow << 16);
    u32 moved = (narrow & 0x7fff) << 13;
    u32 size = moved >= 0x0f800000 ? moved | INFINITY_KEY : __float_as_uint(__uint_as_float(moved) * power_of_two(112));
    return __uint_as_float(size | (narrow & 0x8000) << 16);
}

// To the nearest, ties to even.
INLINE u16 narrow(float value, u32 dtype) {
    u32 bits = __float_as_uint(value), size = bits & ~SIGN;
    if (dtype == BF16) return u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    u32 half = size > u32(INFINITY_KEY) ? 0x7e00
             : size >= 0x477ff000       ? 0x7c00
             : size < 0x38800000        ? __float_as_uint(__uint_as_float(size) + 0.5f) - 0x3f000000
                                        : (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    return u16(half | (bits & SIGN) >> 16);
}

INLINE float load(const void* values, u64 place, u32 dtype) {
    if (dtype == F32) return __ldg(static_cast<const float*>(values) + place);
    return widen(__ldg(static_cast<const u16*>(values) + place), dtype);
}

INLINE float polynomial(float, float sum) { return sum; }

template <class... Rest>
INLINE float polynomial(float x, float sum, float coefficient, Rest... rest) {
    return polynomial(x, __fmaf_rn(sum, x, coefficient), rest...);
}

INLINE float two_to_the(float x) {
    x = x > -64.0f ? x : -64.0f;
    float rounded = x + ROUNDER;
    float near_one = polynomial(x - (rounded - ROUNDER), 0.00015353365f, 0.0013398881f, 0.009618438f, 0.055503324f,
                                0.24022648f, LN_2, 1.0f);
    return __uint_as_float(__float_as_uint(near_one) + (__float_as_uint(rounded) << 23));
}

INLINE float logarithm(float twos, float s) {
    return __fmaf_rn(twos, LN_2, s * polynomial(s * s, 0.29872274f, 0.39977524f, 0.66666776f, 2.0f));
}

INLINE float ln(float x) {
    int twos = (int(__float_as_uint(x)) - 0x3f3504f3) >> 23;
    float rest = __uint_as_float(__float_as_uint(x) - (u32(twos) << 23));
    return logarithm(float(twos), __fdiv_rn(rest - 1.0f, rest + 1.0f));
}

INLINE float softplus(float x) {
    float small = two_to_the(__uint_as_float(__float_as_uint(x) | SIGN) * LOG2_E);
    float twos = small > 0.414f ? 1.0f : 0.0f;
    return (x < 0.0f ? 0.0f : x) + logarithm(twos, __fdiv_rn(small - twos, small + (2.0f + twos)));
}

INLINE float sin_pi(float x) {
    return x * polynomial(x * x, 0.07756018f, -0.59824204f, 2.5500698f, -5.16771f, 3.1415927f);
}

INLINE void normal_pair(u32 radius_word, u32 angle, float& first, float& second) {
    float square = -2.0f * ln(float(int(radius_word >> 1 | 1)) * power_of_two(-31));
    float radius = __fsqrt_rn(__uint_as_float(__float_as_uint(square) & ~SIGN));
    float turn = float(int((angle << 1 | 1) & 0x7fffff)) * power_of_two(-24);
    first = __uint_as_float(__float_as_uint(radius * sin_pi(turn)) | (angle & SIGN));
    second = __uint_as_float(__float_as_uint(radius * sin_pi(0.5f - turn)) | (angle << 1 & SIGN));
}

// A weight's mass, for a row whose greatest weight has the exponent `top`. The scale may be too large for one float.
struct Scale {
    float first, second;
    INLINE explicit Scale(int top) : first(power_of_two((166 - top) / 2)), second(power_of_two(166 - top - (166 - top) / 2)) {}
    INLINE float unrounded(float weight) const { return weight * first * second; }
    INLINE u64 mass(float weight) const { return __float2ull_rn(unrounded(weight)); }
};

INLINE int exponent_of(int key) { return key < 1 << 23 ? 1 : key >> 23; }

struct Words {
    u32 a, b, c, d;
};

INLINE Words philox(Words words, u32 low_key, u32 high_key) {
    for (u32 round = 0; round < 10; round++) {
        u64 low = 0xD2511F53ull * words.a, high = 0xCD9E8D57ull * words.c;
        words = {u32(high >> 32) ^ words.b ^ (low_key + round * 0x9E3779B9u), u32(high),
                 u32(low >> 32) ^ words.d ^ (high_key + round * 0xBB67AE85u), u32(low)};
    }
    return words;
}
