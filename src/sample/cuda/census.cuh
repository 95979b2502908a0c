// Top-p with no pass for each attempt. The pass that adds up a row's masses also counts them in narrow classes, which
// bound the mass behind any token to within 1% and the mass of its own class. A token that lies so near the limit needs
// a pass of its own.

// A class is a float's exponent and the 7 bits after it, from 2^8 to 2^40. The first also has all that is less.
constexpr u32 CLASSES = 4096, CLASS_SHIFT = 16, FIRST_CLASS = (127 + 8) << 7;
static_assert(CLASSES * sizeof(u32) <= SPARE_BYTES, "");
// In units of the last place. `two_to_the` is right to a few, so it may give a greater key a slightly lesser mass.
constexpr int DISORDER = 256;

INLINE u32* class_counts() { return reinterpret_cast<u32*>(&on_chip() + 1); }
INLINE u32 class_of(int bits) { return greater((bits >> CLASS_SHIFT) - int(FIRST_CLASS), 0); }

// It is a whole number, so rounding takes no mass across it.
INLINE u64 start_of_class(u32 number) { return number ? __float2ull_rz(__uint_as_float((FIRST_CLASS + number) << CLASS_SHIFT)) : 0; }

struct Census {
    Row& row;
    Masses masses;
    // If not, it only adds up.
    bool counts;

    INLINE u64 mass(u32, int key) const { return masses.of(key); }

    INLINE u64 add_up() const {
        if (counts) {
            __syncthreads();
            for (u32 number = threadIdx.x; number < CLASSES; number += THREADS) class_counts()[number] = 0;
            __syncthreads();
        }
        return row.sum_groups(masses.least_kept, [&](const Group& group) {
            float unrounded[GROUP];
            masses.unrounded(group.keys, unrounded);
            if (counts) {
#pragma unroll
                for (float mass : unrounded) atomicAdd(class_counts() + class_of(int(__float_as_uint(mass))), 1u);
            }
            u64 total = 0;
#pragma unroll
            for (float mass : unrounded) total += __float2ull_rn(mass);
            return total;
        });
    }

    // Top-p keeps a token if it and those behind it in the order have at least the mass `needed`.
    INLINE Verdict judge(int key, u64 needed) const {
        if (!counts) return UNKNOWN;
        int bits = int(__float_as_uint(masses.unrounded(key)));
        if (mass_of_classes(class_of(bits - DISORDER), 0) + masses.of(key) >= needed) return KEPT;
        return mass_of_classes(lesser(class_of(bits + DISORDER) + 1, CLASSES), 1) < needed ? REFUSED : UNKNOWN;
    }

    // Of the first `classes`: at least this with an `edge` of 0, and at most this with 1.
    INLINE u64 mass_of_classes(u32 classes, u32 edge) const {
        u64 own = 0;
#pragma unroll 2
        for (u32 number = threadIdx.x; number < classes; number += THREADS) own += class_counts()[number] * start_of_class(number + edge);
        return row.team.over_warps(Sum(), over_warp(Sum(), own)).total;
    }
};
