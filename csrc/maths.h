// Elementary functions on vectors, good to a few fp32 roundings: Taylor series after range reduction.
#pragma once

#include "simd.h"

namespace organic {

constexpr float PI = 3.14159265358979f;

// c0 + c1 x + c2 x^2 ...
template <class... Rest>
INLINE Vec series(Vec x, float c0, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) return splat(c0);
    else return c0 + x * series(x, rest...);
}

// Adding this leaves no bits for a fraction, and the nearest integer in the low bits.
constexpr float ROUNDER = 0x1.8p23f;
INLINE Vec nearest(Vec x) { return (x + ROUNDER) - ROUNDER; }
INLINE Vec abs(Vec x) { return (Vec)((Ints)x & INT32_MAX); }

INLINE Vec exp(Vec x) {
    x = min(splat(87), max(splat(-87), x));  // in this order NaN passes through
    const Vec shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // log 2 in two parts, the first exact
    const Vec power = (Vec)((((Ints)shifted + 127) & 255) << 23);
    return power * series(r, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
}

// For x above zero and not denormal.
INLINE Vec log(Vec x) {
    const Ints exponent = ((Ints)x - 0x3f3504f3) >> 23;  // which leaves a factor from sqrt(1/2) to sqrt(2)
    const Vec m = (Vec)((Ints)x - (exponent << 23)), t = (m - 1) / (m + 1);
    const Vec whole = __builtin_convertvector(exponent, Vec) * 0.69314718f + 0 * x;  // the last term keeps NaN
    return whole + 2 * t * series(t * t, 1.f, 1.f / 3, 1.f / 5, 1.f / 7, 1.f / 9);
}

INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

struct Complex {
    Vec re, im;
};
INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
INLINE Complex operator*(Vec a, Complex b) { return {a * b.re, a * b.im}; }
INLINE Vec dot(Complex a, Complex b) { return a.re * b.re + a.im * b.im; }

// exp(i x) for |x| <= pi / 2.
INLINE Complex near_phasor(Vec x) {
    const Vec q = -x * x;
    return {series(q, 1.f, 1.f / 2, 1.f / 24, 1.f / 720, 1.f / 40320, 1.f / 3628800, 1.f / 479001600),
            x * series(q, 1.f, 1.f / 6, 1.f / 120, 1.f / 5040, 1.f / 362880, 1.f / 39916800)};
}

INLINE Vec wrapped(Vec angle) { return angle - nearest(angle * (0.5f / PI)) * (2 * PI); }

// The argument of z, and zero at the origin.
INLINE Vec angle(Complex z) {
    const Vec x = abs(z.re), y = abs(z.im), low = min(x, y), high = max(max(x, y), splat(1e-37f));
    const Ints upper = low > high * 0.41421356f;  // beyond pi / 8, measure from the diagonal
    const Vec t = (upper ? low - high : low) / (upper ? low + high : high);
    Vec a = t * series(-t * t, 1.f, 1.f / 3, 1.f / 5, 1.f / 7, 1.f / 9, 1.f / 11, 1.f / 13, 1.f / 15);
    a = upper ? a + PI / 4 : a;
    a = y > x ? PI / 2 - a : a;
    a = z.re < 0 ? PI - a : a;
    return (z.im < 0 ? -a : a) + 0 * (x + y);  // the last term keeps NaN
}

// A list of complex numbers as two arrays, padded so that a whole vector can be read from any of them on.
struct ComplexList {
    Buffer<> re, im;
    explicit ComplexList(Index count) : re(round_up(count) + LANES), im(re.size()) {}
    INLINE Complex get(Index i) const { return {load(&re[i]), load(&im[i])}; }
    INLINE void set(Index i, Complex z) { store(&re[i], z.re), store(&im[i], z.im); }
};

// A vector of samples from, and to, `count` pairs of a real and an imaginary part.
INLINE Complex load_pairs(const float* pairs, Index s, Index count) {
    const Index left = 2 * (count - s);
    const Vec a = load_some(pairs + 2 * s, left);
    const Vec b = left > LANES ? load_some(pairs + 2 * s + LANES, left - LANES) : Vec{};
    return {evens(a, b), odds(a, b)};
}
INLINE void store_pairs(float* pairs, Index s, Index count, Complex z) {
    for (int i = 0; i < std::min<Index>(LANES, count - s); ++i)
        pairs[2 * (s + i)] = z.re[i], pairs[2 * (s + i) + 1] = z.im[i];
}

}  // namespace organic
