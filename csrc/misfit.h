// From visibilities to V2, closure phases and chi2, with the gradient. The twin is PlainLikelihood.residuals.
#pragma once

#include <numeric>

#include "maths.h"
#include "team.h"

namespace organic {

// One observable. Its arrays are padded to whole vectors, with points of infinite error.
struct Points {
    Index count;
    int legs;                    // samples in a point: 1 for V2, 3 for a closure phase
    Buffer<> value, precision;   // 1 / error^2
    std::vector<int32_t> links;  // (legs, padded count): 2 * sample, plus 1 where its phase counts negatively
    // The same links from the samples' side, so that the gradient is a gather: sample s has those from starts[s] on.
    std::vector<int32_t> starts, backlinks;

    Points(Index count, int legs, Index samples, const float* values, const float* errors, const int32_t* given)
        : count(count),
          legs(legs),
          value(round_up(count)),
          precision(round_up(count)),
          links(legs * round_up(count)),
          starts(round_up(samples) + 2),
          backlinks(legs * count) {
        for (Index p = 0; p < count; ++p) value[p] = values[p], precision[p] = 1 / (errors[p] * errors[p]);
        for (Index i = 0; i < legs * count; ++i) ++starts[given[i] / 2 + 2];
        std::partial_sum(starts.begin(), starts.end(), starts.begin());
        for (int leg = 0; leg < legs; ++leg)
            for (Index p = 0; p < count; ++p) {
                const int32_t link = links[leg * round_up(count) + p] = given[leg * count + p];
                backlinks[starts[link / 2 + 1]++] = 2 * p + link % 2;
            }
    }

    static INLINE float follow(const float* table, int32_t link) { return table[link >> 1] * (1 - 2 * (link & 1)); }

    // For a vector of points, the signed sum of `table` over each one's samples.
    INLINE Vec collect(const float* table, Index first) const {
        Vec total{};
        for (int leg = 0; leg < legs; ++leg) {
            Ints link;
            std::memcpy(&link, &links[leg * round_up(count) + first], sizeof link);
            Vec found{};
            UNROLL for (int i = 0; i < LANES; ++i)
                found[i] = table[links[leg * round_up(count) + first + i] >> 1];
            total += (link & 1) ? -found : found;
        }
        return total;
    }

    // Its transpose: for a vector of samples, the signed sum of `table` over each one's points.
    INLINE Vec distribute(const float* table, Index first) const {
        alignas(64) float totals[LANES];
        for (int i = 0; i < LANES; ++i) {
            float total = 0;
            KEEP_LOOP for (int32_t at = starts[first + i], end = starts[first + i + 1]; at < end; ++at) {
                total += follow(table, backlinks[at]);
                asm volatile("");  // lists are a link or two long, so a vectorised loop would only add set-up
            }
            totals[i] = total;
        }
        return load(totals);
    }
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

struct MisfitPlan {
    Index samples;
    Points v2, cp;
    bool low_cp_approx;
};

class Misfit {
  public:
    explicit Misfit(const MisfitPlan& plan)
        : plan(plan),
          power(round_up(plan.samples)),
          phase(power.size()),
          of_v2(plan.v2.value.size()),
          of_cp(plan.cp.value.size()) {}

    // Give every vector of samples, then evaluate, then take gradients.
    INLINE void set(Index s, Complex visibility) {
        store(&power[s], dot(visibility, visibility));
        if (plan.cp.count) store(&phase[s], angle(visibility));
    }

    // The same for all samples, from (samples, 2) `visibilities`.
    void set(Team& team, const float* visibilities) {
        team.each(power.size() / LANES,
                  [&](Index i) { set(i * LANES, load_pairs(visibilities, i * LANES, plan.samples)); });
    }

    // The sum of the points' terms times `weights`, which lists the V2 first.
    double evaluate(Team& team, const float* weights) {
        const Points &v2 = plan.v2, &cp = plan.cp;
        const double squared = team.total(v2.count, [&](Index p) {
            const Vec weight = load_some(weights + p, v2.count - p) * load(&v2.precision[p]);
            const Vec residual = v2.collect(power.data(), p) - load(&v2.value[p]);
            store(&of_v2[p], 2 * weight * residual);
            return weight * residual * residual;
        });
        return squared + team.total(cp.count, [&](Index p) {
            const Vec weight = load_some(weights + v2.count + p, cp.count - p) * load(&cp.precision[p]);
            Vec residual = wrapped(cp.collect(phase.data(), p) - load(&cp.value[p])), slope = splat(1);
            if (!plan.low_cp_approx) {
                const Complex half = near_phasor(residual * 0.5f);
                residual = 2 * half.im, slope = half.re;
            }
            store(&of_cp[p], 2 * weight * residual * slope);
            return weight * residual * residual;
        });
    }

    // Writes each point's V2 or closure phase.
    void observables(float* out) const {
        const Points &v2 = plan.v2, &cp = plan.cp;
        for (Index p = 0; p < v2.count; p += LANES) store_some(out + p, v2.collect(power.data(), p), v2.count - p);
        for (Index p = 0; p < cp.count; p += LANES)
            store_some(out + v2.count + p, wrapped(cp.collect(phase.data(), p)), cp.count - p);
    }

    // In place of `evaluate`: take gradients of the sum of the observables times `slopes`.
    void set_slopes(const float* slopes) {
        std::copy_n(slopes, plan.v2.count, of_v2.begin());
        std::copy_n(slopes + plan.v2.count, plan.cp.count, of_cp.begin());
    }

    INLINE Complex gradient(Index s, Complex visibility) const {
        const Vec squared = load(&power[s]), radial = 2 * plan.v2.distribute(of_v2.data(), s);
        const Vec around = squared > 0 ? plan.cp.distribute(of_cp.data(), s) / squared : Vec{};
        return {radial * visibility.re - around * visibility.im, radial * visibility.im + around * visibility.re};
    }

    // The same for all samples. Both arrays are (samples, 2).
    void gradient(Team& team, const float* visibilities, float* out) const {
        team.each(power.size() / LANES, [&](Index i) {
            const Index s = i * LANES;
            store_pairs(out, s, plan.samples, gradient(s, load_pairs(visibilities, s, plan.samples)));
        });
    }

  private:
    const MisfitPlan& plan;
    Buffer<> power, phase;  // of each sample
    Buffer<> of_v2, of_cp;  // the gradient of each point's observable
};

}  // namespace organic
