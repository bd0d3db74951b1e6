// Vectors of the instruction set that this module is compiled for, and the number format of its convolutions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>
#if defined(__SSE2__)
#include <immintrin.h>
#endif
#if defined(__linux__)
#include <sys/mman.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 64")
#define UNROLL_TWICE _Pragma("GCC unroll 2")
#define KEEP_LOOP _Pragma("GCC unroll 1")

namespace organic {

#if defined(__AVX512F__)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int LANES = 8, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int LANES = 4, REGISTERS = 32;
#else
constexpr int LANES = 4, REGISTERS = 16;
#endif

using Index = std::ptrdiff_t;
typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
// Accesses through this type may be unaligned, and alias floats only, so a store leaves other values in registers.
typedef float LooseVec __attribute__((vector_size(4 * LANES), aligned(4)));

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b = LANES) { return ceil_div(a, b) * b; }

INLINE Vec load(const float* p) { return *reinterpret_cast<const LooseVec*>(p); }
INLINE void store(float* p, Vec v) { *reinterpret_cast<LooseVec*>(p) = v; }
INLINE Vec splat(float x) { return x - Vec{}; }
INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }

// The first `count` elements, for the ends of arrays that we do not own.
INLINE Vec load_some(const float* p, Index count) {
    if (count >= LANES) return load(p);
    Vec v{};
    std::memcpy(&v, p, count * sizeof(float));
    return v;
}
INLINE void store_some(float* p, Vec v, Index count) {
    if (count >= LANES) return store(p, v);
    std::memcpy(p, &v, count * sizeof(float));
}

INLINE Vec sqrt(Vec v) {
    for (int i = 0; i < LANES; ++i) v[i] = std::sqrt(v[i]);
    return v;
}

// Lane i of the result is lane (First + i * Stride / Repeat) of a followed by b.
template <int First, int Stride, int Repeat, int... I>
INLINE Vec pick(Vec a, Vec b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (First + I * Stride / Repeat)...);
#else
    return __builtin_shuffle(a, b, Ints{(First + I * Stride / Repeat)...});
#endif
}
using EachLane = std::make_integer_sequence<int, LANES>;
INLINE Vec evens(Vec a, Vec b) { return pick<0, 2, 1>(a, b, EachLane{}); }
INLINE Vec odds(Vec a, Vec b) { return pick<1, 2, 1>(a, b, EachLane{}); }
INLINE Vec each_twice(Vec a) { return pick<0, 1, 2>(a, a, EachLane{}); }

// Adds neighbouring lanes until N vectors are one. With N = LANES, lane i of the result is the sum of v[i].
template <int N>
INLINE Vec sum_each(const Vec* v) {
    if constexpr (N == 1) {
        return v[0];
    } else {
        const Vec a = sum_each<N / 2>(v), b = sum_each<N / 2>(v + N / 2);
        return evens(a, b) + odds(a, b);
    }
}

INLINE float sum(Vec v) {
    UNROLL for (int n = LANES; n > 1; n /= 2)
        v = evens(v, v) + odds(v, v);
    return v[0];
}

INLINE void transpose(Vec* v) {
    UNROLL for (int n = LANES; n > 1; n /= 2) {
        Vec next[LANES];
        UNROLL for (int i = 0; i < LANES / 2; ++i) {
            next[i] = evens(v[2 * i], v[2 * i + 1]);
            next[i + LANES / 2] = odds(v[2 * i], v[2 * i + 1]);
        }
        UNROLL for (int i = 0; i < LANES; ++i)
            v[i] = next[i];
    }
}

// A product's operands are 32-bit words that each hold DEPTH numbers of the summed dimension.
struct Fp32 {
    using Stored = float;
    static constexpr int DEPTH = 1;
    static INLINE Vec pack(Vec a, Vec) { return a; }
    static INLINE Vec dot(Vec total, Vec a, Vec b) { return total + a * b; }
};

#if defined(__AVX512BF16__)
struct Format {
    using Stored = uint16_t;
    static constexpr int DEPTH = 2;
    static INLINE Vec pack(Vec a, Vec b) {
        typedef uint16_t Shorts __attribute__((vector_size(64)));
        const Shorts interleave = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                   8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
        return (Vec)_mm512_permutexvar_epi16((__m512i)interleave, (__m512i)_mm512_cvtne2ps_pbh(b, a));
    }
    static INLINE Vec dot(Vec total, Vec a, Vec b) { return _mm512_dpbf16_ps(total, (__m512bh)a, (__m512bh)b); }
};
typedef uint16_t LooseHalves __attribute__((vector_size(2 * LANES), aligned(2)));
INLINE Vec load(const uint16_t* p) {
    return (Vec)((Ints)_mm512_maskz_cvtepu16_epi32(0xffff, (__m256i) * reinterpret_cast<const LooseHalves*>(p)) << 16);
}
INLINE void store(uint16_t* p, Vec v) { *reinterpret_cast<LooseHalves*>(p) = (LooseHalves)_mm512_cvtneps_pbh(v); }
#else
using Format = Fp32;
#endif
using Stored = Format::Stored;  // of activations and their gradients

template <class T>
struct CacheAligned {
    using value_type = T;
    CacheAligned() = default;
    template <class U>
    CacheAligned(const CacheAligned<U>&) {}
    T* allocate(size_t n) {
        const size_t unit = alignment(n), bytes = round_up(n * sizeof(T), unit);
        void* p = ::operator new(bytes, std::align_val_t{unit});
#if defined(MADV_HUGEPAGE)
        if (unit == HUGE_PAGE) madvise(p, bytes, MADV_HUGEPAGE);
#endif
        return static_cast<T*>(p);
    }
    void deallocate(T* p, size_t n) { ::operator delete(p, std::align_val_t{alignment(n)}); }
    // Large buffers get huge pages, which spread evenly over the cache's sets and spare the TLB.
    static constexpr size_t HUGE_PAGE = 2 << 20;
    static size_t alignment(size_t n) { return n * sizeof(T) >= HUGE_PAGE / 4 ? HUGE_PAGE : 64; }
    bool operator==(const CacheAligned&) const { return true; }
    bool operator!=(const CacheAligned&) const { return false; }
};
template <class T = float>
using Buffer = std::vector<T, CacheAligned<T>>;

}  // namespace organic
