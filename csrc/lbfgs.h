// L-BFGS for one problem, in which every pass costs one evaluation. The twin is backends.lbfgs.Lbfgs.
#pragma once

#include "gemm.h"

namespace organic {

// The sum of a[i] * b[i].
inline float inner(const float* a, const float* b, Index count) {
    Vec totals[4] = {};
    Index i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLL for (int j = 0; j < 4; ++j)
            totals[j] += load(a + i + j * LANES) * load(b + i + j * LANES);
    for (; i < count; i += LANES) totals[0] += load_some(a + i, count - i) * load_some(b + i, count - i);
    return sum(totals[0] + totals[1] + (totals[2] + totals[3]));
}

// Adds weights[r] times row r to `out`, for each of the rows.
inline void add_rows(const float* weights, const float* rows, Index count, Index size, float* out) {
    constexpr int TOGETHER = 4;  // so that `out` is read and written a quarter as often
    Index r = 0;
    const auto add = [&](auto together) INLINE_LAMBDA {
        for (constexpr int ROWS = decltype(together)::value; r + ROWS <= count; r += ROWS)
            for (Index i = 0; i < size; i += LANES) {
                Vec total = load_some(out + i, size - i);
                UNROLL for (int j = 0; j < ROWS; ++j)
                    total += weights[r + j] * load_some(rows + (r + j) * size + i, size - i);
                store_some(out + i, total, size - i);
            }
    };
    add(std::integral_constant<int, TOGETHER>{}), add(std::integral_constant<int, 1>{});
}

// An objective is called with x and a place for its gradient, and returns its value.
class Lbfgs {
  public:
    Buffer<> x;

    Lbfgs(Index count, double reach, Index memory)
        : x(round_up(count, 16) | 16),  // an odd number of cache lines, so that the pairs spread over the cache's sets
          size(x.size()),
          memory(memory),
          reach(reach),
          gradient(size),
          trial(size),
          found(size),
          weights(2 * memory),
          inverse(memory * memory),
          changes(inverse.size()),
          curvatures(memory),
          along(2 * memory),
          of_change(2 * memory),
          first(memory),
          rest(memory) {
        pairs.reserve(2 * memory * size);
    }

    template <class Objective>
    void begin(Objective&& objective) {
        value = objective(x.data(), gradient.data()), length = 1;
        if (!(scale > 0)) scale = 0.1 / std::max<double>(norm(gradient), 1e-30);
        for (Index i = 0; i < 2 * known; ++i) along[i] = inner(gradient.data(), &pairs[i * size], size);
    }

    // Returns the value reached.
    template <class Objective>
    double step(Objective&& objective) {
        if (known == memory) known = 0;
        find_direction();
        const float taken = std::min<double>(length, reach / norm(trial));
        const double slope = taken * inner(trial.data(), gradient.data(), size);
        for (Index i = 0; i < size; ++i) trial[i] = x[i] + taken * trial[i];
        const double reached = objective(trial.data(), found.data()), rise = reached - value;
        if (rise <= ROUNDING * std::abs(value) + SUFFICIENT * std::min(slope, 0.0)) {
            remember();
            x.swap(trial), gradient.swap(found), value = reached, length = 1;
        } else {
            const double lowest = slope / (slope - rise);
            length = 0.5 * taken * (lowest > 0.1 ? std::min(lowest, 1.0) : 0.1);
        }
        return value;
    }

  private:
    static constexpr double SUFFICIENT = 1e-4, ROUNDING = 1e-6;
    static constexpr int HALVES = LANES == 16 ? 1 : 2;  // sums kept side by side, within a cache line

    double norm(const Buffer<>& v) const { return std::sqrt(double(inner(v.data(), v.data(), size))); }

    void remember() {
        const Index k = known++;
        pairs.resize(2 * known * size);
        float *step = &pairs[2 * k * size], *change = step + size;
        for (Index i = 0; i < size; ++i) step[i] = trial[i] - x[i], change[i] = found[i] - gradient[i];
        for (Index pair = k; pair >= 0; --pair) {  // backward, to start on the pairs that are still in cache
            const float* rows = &pairs[2 * pair * size];
            Vec totals[2][2][2] = {};
            for (Index i = 0; i < size; i += HALVES * LANES)
                UNROLL for (int half = 0; half < HALVES; ++half)
                    UNROLL for (int row = 0; row < 2; ++row) {
                        const Index at = i + half * LANES;
                        totals[row][0][half] += load(rows + row * size + at) * load(&found[at]);
                        totals[row][1][half] += load(rows + row * size + at) * load(change + at);
                    }
            for (int row = 0; row < 2; ++row) {
                along[2 * pair + row] = sum(totals[row][0][0] + totals[row][0][1]);
                of_change[2 * pair + row] = sum(totals[row][1][0] + totals[row][1][1]);
            }
        }
        const double curvature = curvatures[k] = of_change[2 * k], weight = curvature > 0 ? 1 / curvature : 0;
        for (Index i = 0; i <= k; ++i) {
            changes[i * memory + k] = changes[k * memory + i] = of_change[2 * i + 1];
            double total = i == k ? -1 : 0;
            for (Index j = i; j < k; ++j) total += inverse[i * memory + j] * of_change[2 * j];
            inverse[i * memory + k] = -weight * total;
        }
        scale = curvature > 0 ? curvature / of_change[2 * k + 1] : curvature < 0 ? 4 * scale : scale;
    }

    // Leaves it in `trial`.
    void find_direction() {
        for (Index i = 0; i < known; ++i) {
            first[i] = 0;
            for (Index j = i; j < known; ++j) first[i] += inverse[i * memory + j] * along[2 * j];
        }
        for (Index i = 0; i < known; ++i) rest[i] = along[2 * i + 1];
        for (Index j = 0; j < known; ++j)
            for (Index i = 0; i < known; ++i) rest[i] -= changes[j * memory + i] * first[j];
        for (Index i = 0; i < known; ++i) {
            rest[i] = scale * rest[i] - curvatures[i] * first[i];
            double second = 0;
            for (Index j = 0; j <= i; ++j) second += inverse[j * memory + i] * rest[j];
            weights[2 * i] = second, weights[2 * i + 1] = scale * first[i];
        }
        for (Index i = 0; i < size; ++i) trial[i] = float(-scale) * gradient[i];
        add_rows(weights.data(), pairs.data(), 2 * known, size, trial.data());
    }

    const Index size, memory;
    const double reach;
    Index known = 0;
    double value = 0, scale = 0, length = 1;
    Buffer<> gradient, trial, found, weights;
    Buffer<> pairs;  // each step s, and after it the change y in the gradient
    // The inverse of the upper triangle of s_i . y_j, then y_i . y_j and s_i . y_i.
    std::vector<double> inverse, changes, curvatures;
    std::vector<double> along, of_change;  // the pairs' products with the gradient, and with its last change
    std::vector<double> first, rest;
};

}  // namespace organic
