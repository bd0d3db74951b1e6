// From an image to its visibilities and back, by the plan of physics/gridding.py. The twin is physics.fourier.Fourier.
//
// The image is folded into its four parts that are even or odd along each axis. Each part needs only cosines or only
// sines, over half of the pixels and half of the frequencies, which is an eighth of a plain complex product's work.
#pragma once

#include <array>

#include "gemm.h"
#include "maths.h"

namespace organic {

// Cosines and sines of one axis as (distance from the origin, frequency), and their transposes.
struct FourierAxis {
    std::vector<Matrix> forward, backward;

    // `basis` is (frequencies, npix) complex.
    FourierAxis(const float* basis, int frequencies, int npix) {
        const int half = npix / 2 + 1;
        for (int odd = 0; odd < 2; ++odd) {
            Matrix &there = forward.emplace_back(half, frequencies), &back = backward.emplace_back(frequencies, half);
            for (int k = 0; k < frequencies; ++k)
                for (int d = 0; d < half; ++d)
                    there[d][k] = back[k][d] = basis[2 * (Index(k) * npix + npix / 2 - d) + odd];
        }
    }
};

struct FourierPlan {
    int npix, width;
    Index samples;
    int columns, rows;  // the grid has `columns` values of ku, and kv from 1 - rows to rows - 1
    FourierAxis east, north;
    std::vector<int32_t> cells;  // (samples,) the place of the first cell in the grid, in floats
    Buffer<> taps;               // (samples, 2, width); both are padded to whole vectors of samples

    Index pitch() const { return round_up(2 * columns, 16) | 16; }
    Index grid_size() const { return pitch() * (2 * rows - 1); }
};

class Fourier {
  public:
    // With `mirrored`, images are in FITS orientation: east lies along falling columns.
    Fourier(const FourierPlan& plan, bool mirrored)
        : plan(plan),
          mirrored(mirrored),
          half(plan.npix / 2 + 1),
          parts(4, Matrix(half, half)),
          spectra(4, Matrix(plan.rows, plan.columns)),
          by_column(half, plan.rows),
          by_frequency(plan.columns, half),
          zeros(plan.npix) {}

    // The visibilities of `flux`, not yet divided by its sum.
    void forward(Team& team, const float* flux, ComplexList& out) {
        scratch.reserve(team, plan.grid_size(), plan.grid_size());
        team.each(half, [&](int d) { mirrored ? fold<-1>(flux, d) : fold<1>(flux, d); });
        for (int part = 0; part < 4; ++part) {
            transposed_product(team, parts[part], plan.north.forward[part / 2], by_column);
            transposed_product(team, by_column, plan.east.forward[part % 2], spectra[part]);
        }
        float* grid = scratch.shared.data();
        team.each(plan.rows, [&](int k) {
            const float *cc = spectra[0][k], *cs = spectra[1][k], *sc = spectra[2][k], *ss = spectra[3][k];
            for (float sign : {-1.f, 1.f}) {
                float* __restrict row = grid + (plan.rows - 1 + int(sign) * k) * plan.pitch();
                for (int j = 0, n = plan.columns; j < n; ++j)
                    row[2 * j] = cc[j] - sign * ss[j], row[2 * j + 1] = -cs[j] - sign * sc[j];
            }
        });
        team.each(ceil_div(plan.samples, LANES), [&](Index i) {
            out.set(i * LANES, plan.width == 8 ? gather_wide(grid, i * LANES) : gather_bilinear(grid, i * LANES));
        });
    }

    // flux = the adjoint of forward applied to `in`, plus `constant`.
    void adjoint(Team& team, const ComplexList& in, float constant, float* flux) {
        scratch.reserve(team, plan.grid_size(), plan.grid_size());
        team.each(team.size(), [&](int member) {
            float* grid = scratch.own[member].data();
            std::fill_n(grid, plan.grid_size(), 0.f);
            const Index begin = plan.samples * member / team.size(), end = plan.samples * (member + 1) / team.size();
            plan.width == 8 ? scatter_wide(in, begin, end, grid) : scatter_bilinear(in, begin, end, grid);
        });
        team.each(plan.rows, [&](int k) {
            float* __restrict cc = spectra[0][k], * __restrict cs = spectra[1][k];
            float* __restrict sc = spectra[2][k], * __restrict ss = spectra[3][k];
            for (int j = 0; j < plan.columns; j += LANES) {
                Complex sides[2] = {};
                for (int side = 0; side < (k ? 2 : 1); ++side)
                    for (int member = 0; member < team.size(); ++member) {
                        const Index kv = side ? -k : k;
                        const float* row = &scratch.own[member][(plan.rows - 1 + kv) * plan.pitch() + 2 * j];
                        const Vec a = load(row), b = 2 * j + LANES < plan.pitch() ? load(row + LANES) : Vec{};
                        sides[side] = sides[side] + Complex{evens(a, b), odds(a, b)};
                    }
                store(cc + j, sides[0].re + sides[1].re), store(ss + j, sides[1].re - sides[0].re);
                store(cs + j, -sides[0].im - sides[1].im), store(sc + j, sides[1].im - sides[0].im);
            }
        });
        for (int part = 0; part < 4; ++part) {
            transposed_product(team, spectra[part], plan.north.backward[part / 2], by_frequency);
            transposed_product(team, by_frequency, plan.east.backward[part % 2], parts[part]);
        }
        team.each(half, [&](int d) { mirrored ? unfold<-1>(d, constant, flux) : unfold<1>(d, constant, flux); });
    }

  private:
    // Distances from the origin that occur on both of its sides lie below this.
    int paired() const { return plan.npix - plan.npix / 2; }

    // East is the step in memory that goes one pixel to the east.
    template <int East>
    void fold(const float* flux, int d) {
        const int n = plan.npix, origin = n / 2, middle = East > 0 ? origin : n - 1 - origin;
        const float* __restrict south = flux + Index(origin - d) * n + middle;
        const float* __restrict north = (d && d < paired() ? flux + Index(origin + d) * n : zeros.data()) + middle;
        for (int odd = 0; odd < 2; ++odd) {
            const float sign = odd ? -1 : 1;
            const auto at = [&](int x) { return north[East * x] + sign * south[East * x]; };
            float* __restrict even_x = parts[2 * odd][d], * __restrict odd_x = parts[2 * odd + 1][d];
            for (int x = 0, end = paired(); x < end; ++x) {
                const float east = at(x), west = at(-x);
                even_x[x] = east + west, odd_x[x] = east - west;
            }
            even_x[0] /= 2;
            if (n % 2 == 0) odd_x[origin] = -(even_x[origin] = at(-origin));
        }
    }

    template <int East>
    void unfold(int d, float constant, float* flux) const {
        const int n = plan.npix, origin = n / 2, middle = East > 0 ? origin : n - 1 - origin;
        const float *cc = parts[0][d], *cs = parts[1][d], *sc = parts[2][d], *ss = parts[3][d];
        for (float sign : {-1.f, 1.f}) {
            if (sign > 0 && d >= paired()) break;
            float* __restrict row = flux + Index(origin + int(sign) * d) * n + middle;
            for (int x = 0, end = paired(); x < end; ++x)
                row[East * x] = cc[x] + cs[x] + sign * (sc[x] + ss[x]) + constant;
            for (int x = 1; x <= origin; ++x) row[-East * x] = cc[x] - cs[x] + sign * (sc[x] - ss[x]) + constant;
        }
    }

    static constexpr int WIDE = 16 / LANES;  // vectors in a row of eight complex cells
    static constexpr int AHEAD = 64;         // samples; large data sets' taps come from main memory

    INLINE Complex gather_wide(const float* grid, Index first) const {
        const Index pitch = plan.pitch();
        Vec pairs[LANES], re[LANES / 2], im[LANES / 2];
        for (int s = 0; s < LANES; ++s) {
            const float *cell = grid + plan.cells[first + s], *taps = &plan.taps[(first + s) * 16];
            __builtin_prefetch(&plan.taps[std::min(first + s + AHEAD, plan.samples - 1) * 16]);
            pairs[s] = Vec{};
            UNROLL for (int j = 0; j < WIDE; ++j) {
                Vec column = load(cell + j * LANES) * taps[8];
                UNROLL for (int i = 1; i < 8; ++i)
                    column += load(cell + i * pitch + j * LANES) * taps[8 + i];
                pairs[s] += column * each_twice(load(taps + j * LANES / 2));
            }
        }
        UNROLL for (int s = 0; s < LANES / 2; ++s)
            re[s] = evens(pairs[2 * s], pairs[2 * s + 1]), im[s] = odds(pairs[2 * s], pairs[2 * s + 1]);
        return {sum_each<LANES / 2>(re), sum_each<LANES / 2>(im)};
    }

    // Neighbouring samples share cells, and would wait for each other's stores. So several stretches take turns.
    // That is more streams than the processor follows by itself, so the next turn's samples are fetched by hand.
    template <int Width, class Add>
    INLINE void interleaved(const ComplexList& in, Index begin, Index end, Add add) const {
        constexpr int STRETCHES = 8, LINE = 16;  // floats in a cache line
        const Index length = (end - begin) / (STRETCHES * LINE) * LINE;
        for (Index first = begin; first < begin + length; first += LINE)
            for (int i = 0; i < LINE; ++i)
                for (int stretch = 0; stretch < STRETCHES; ++stretch) {
                    const Index s = first + i + stretch * length, ahead = std::min(s + LINE, end - 1);
                    __builtin_prefetch(&plan.taps[ahead * 2 * Width]);
                    if (i == 0) {
                        __builtin_prefetch(&plan.cells[ahead]);
                        __builtin_prefetch(&in.re[ahead]), __builtin_prefetch(&in.im[ahead]);
                    }
                    add(s);
                }
        for (Index s = begin + STRETCHES * length; s < end; ++s) add(s);
    }

    void scatter_wide(const ComplexList& in, Index begin, Index end, float* grid) const {
        const Index pitch = plan.pitch();
        Ints is_odd;
        for (int i = 0; i < LANES; ++i) is_odd[i] = i % 2;
        interleaved<8>(in, begin, end, [&](Index s) INLINE_LAMBDA {
            float* cell = grid + plan.cells[s];
            const float* taps = &plan.taps[s * 16];
            const Vec value = is_odd ? splat(in.im[s]) : splat(in.re[s]);
            UNROLL for (int j = 0; j < WIDE; ++j) {
                const Vec row = value * each_twice(load(taps + j * LANES / 2));
                UNROLL for (int i = 0; i < 8; ++i) {
                    float* at = cell + i * pitch + j * LANES;
                    store(at, load(at) + row * taps[8 + i]);
                }
            }
        });
    }

    typedef float Cells __attribute__((vector_size(16), aligned(4)));  // two complex numbers

    INLINE Complex gather_bilinear(const float* grid, Index first) const {
        alignas(64) float pairs[4 * LANES];
        for (int s = 0; s < LANES; ++s) {
            const float *cell = grid + plan.cells[first + s], *t = &plan.taps[(first + s) * 4];
            const Cells column = *(const Cells*)cell * t[2] + *(const Cells*)(cell + plan.pitch()) * t[3];
            *(Cells*)(pairs + 4 * s) = column * Cells{t[0], t[0], t[1], t[1]};
        }
        const Vec a = load(pairs), b = load(pairs + LANES), c = load(pairs + 2 * LANES), d = load(pairs + 3 * LANES);
        const Vec re[] = {evens(a, b), evens(c, d)}, im[] = {odds(a, b), odds(c, d)};
        return {sum_each<2>(re), sum_each<2>(im)};
    }

    void scatter_bilinear(const ComplexList& in, Index begin, Index end, float* grid) const {
        const Index pitch = plan.pitch();
        interleaved<2>(in, begin, end, [&](Index s) INLINE_LAMBDA {
            float* cell = grid + plan.cells[s];
            const float* t = &plan.taps[s * 4];
            const Cells row = Cells{in.re[s], in.im[s], in.re[s], in.im[s]} * Cells{t[0], t[0], t[1], t[1]};
            *(Cells*)cell += row * t[2];
            *(Cells*)(cell + pitch) += row * t[3];
        });
    }

    const FourierPlan& plan;
    const bool mirrored;
    const int half;
    std::vector<Matrix> parts, spectra;  // in the order (north, east) = cos cos, cos sin, sin cos, sin sin
    Matrix by_column, by_frequency;
    Buffer<> zeros;
    Scratch scratch;  // the grid, and for the adjoint a grid for each thread
};

}  // namespace organic
