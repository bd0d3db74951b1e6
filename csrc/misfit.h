// From visibilities to observables and the loss, with the gradient. The twin is physics.likelihood.PlainMisfit.
#pragma once

#include "links.h"

namespace organic {

struct MisfitPlan {
    Index samples;
    std::vector<Links> tables;
    bool low_cp_approx;

    Index points() const {
        Index total = 0;
        for (const Links& table : tables) total += table.count;
        return total;
    }
    bool sums(Summed what) const {
        return std::any_of(tables.begin(), tables.end(), [&](const Links& table) { return table.summed == what; });
    }
};

// The rows of Geometry.loss in physics/geometry.py, each (points,). `common` may be null.
struct Loss {
    const float *measured, *factor, *common;

    Loss operator+(Index p) const { return {measured + p, factor + p, common ? common + p : nullptr}; }
};

class Misfit {
  public:
    explicit Misfit(const MisfitPlan& plan)
        : plan(plan),
          power(round_up(plan.samples)),
          log_power(plan.sums(Summed::LOG_POWER) ? power.size() : 0),
          phase(plan.sums(Summed::PHASE) ? power.size() : 0) {
        for (const Links& table : plan.tables) slopes.emplace_back(round_up(table.count));
    }

    // Give every vector of samples, then evaluate or observe, then take gradients.
    INLINE void set(Index s, Complex visibility) {
        const Vec squared = dot(visibility, visibility);
        store(&power[s], squared);
        if (!log_power.empty()) store(&log_power[s], log(max(splat(FAINTEST), squared)));
        if (!phase.empty()) store(&phase[s], angle(visibility));
    }

    // The same for all samples, from (samples, 2) `visibilities`.
    void set(Team& team, const float* visibilities) {
        team.each(power.size() / LANES,
                  [&](Index i) { set(i * LANES, load_pairs(visibilities, i * LANES, plan.samples)); });
    }

    double evaluate(Team& team, const Loss& all) {
        double total = 0;
        each_table(team, [&](const Links& table, Index first, float* slope, auto value) {
            const Loss loss = all + first;
            if (loss.common && Index(residuals.size()) < round_up(table.count))
                residuals.resize(round_up(table.count)), rises.resize(residuals.size());
            total += team.total(table.count, [&](Index p) INLINE_LAMBDA {
                auto [residual, rise] = value(p);
                residual -= load_some(loss.measured + p, table.count - p);
                if (table.summed == Summed::PHASE) {
                    residual = wrapped(residual);
                    if (!plan.low_cp_approx) {
                        const Complex half = near_phasor(residual * 0.5f);
                        residual = 2 * half.im, rise = half.re;
                    }
                }
                if (loss.common) return store(&residuals[p], residual), store(&rises[p], rise), Vec{};
                const Vec weighted = load_some(loss.factor + p, table.count - p) * residual;
                store(slope + p, 2 * weighted * rise);
                return weighted * residual;
            });
            if (loss.common) total += with_common_errors(team, table, loss, slope);
        });
        return total;
    }

    // Writes each point's observable. With `of_values`, gradients are then those of their sum times it.
    void observe(Team& team, float* out, const float* of_values) {
        each_table(team, [&](const Links& table, Index first, float* slope, auto value) {
            team.each(ceil_div(table.count, LANES), [&](Index i) {
                const Index p = i * LANES, left = table.count - p;
                const auto [observable, rise] = value(p);
                store_some(out + first + p, table.summed == Summed::PHASE ? wrapped(observable) : observable, left);
                if (of_values) store(slope + p, load_some(of_values + first + p, left) * rise);
            });
        });
    }

    INLINE Complex gradient(Index s, Complex visibility) const {
        const Vec squared = load(&power[s]), inverse = squared > FAINTEST ? 1 / squared : Vec{};
        Vec radial{}, around{};
        for (size_t i = 0; i < slopes.size(); ++i) {
            const Links& table = plan.tables[i];
            const Vec slope = table.distribute(slopes[i].data(), s);
            if (table.summed == Summed::PHASE) around += slope * inverse;
            else radial += table.summed == Summed::POWER ? 2 * slope : 2 * table.exponent * slope * inverse;
        }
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
    static constexpr float FAINTEST = 1e-30f;

    // Calls use(table, first point, slopes, value) for each table. value(p) gives a vector of observables, and how fast
    // each rises with its sum. `use` writes the slope of each sum, which is then taken back through any trends.
    template <class Use>
    INLINE void each_table(Team& team, Use use) {
        Index first = 0;
        for (size_t i = 0; i < slopes.size(); first += plan.tables[i++].count) {
            const Links& table = plan.tables[i];
            const bool is_phase = table.summed == Summed::PHASE, is_log = table.summed == Summed::LOG_POWER;
            const float* summed = (is_phase ? phase : is_log ? log_power : power).data();
            const auto sum = [&](Index p) INLINE_LAMBDA { return table.exponent * table.collect(summed, p); };
            float* slope = slopes[i].data();  // it holds the sums until their slopes are known
            const Index groups = table.trends.groups();
            if (groups) {
                team.each(ceil_div(table.count, LANES), [&](Index v) { store(slope + v * LANES, sum(v * LANES)); });
                team.each(groups, [&](Index group) { table.trends.apply(group, is_phase, slope); });
            }
            use(table, first, slope, [&](Index p) INLINE_LAMBDA {
                const Vec x = groups ? load(slope + p) : sum(p);
                if (!is_log) return std::pair{x, splat(1)};
                const Vec amplitude = exp(x);
                return std::pair{amplitude, amplitude};
            });
            if (groups) team.each(groups, [&](Index group) { table.trends.transpose(group, slope); });
        }
    }

    // The loss once each block's common error has taken its most likely size.
    double with_common_errors(Team& team, const Links& table, const Loss& loss, float* slope) const {
        const Index count = table.blocks.size() - 1;
        return team.total(count, [&](Index first) {
            Vec terms{};
            for (Index b = first; b < std::min(count, first + LANES); ++b) {
                float pull = 0, stiffness = 1;
                for (Index i = table.blocks[b]; i < table.blocks[b + 1]; ++i) {
                    const Index p = table.by_block[i];
                    const float weight = loss.factor[p] * loss.common[p];
                    pull += weight * residuals[p], stiffness += weight * loss.common[p];
                }
                const float size = pull / stiffness;
                float term = size * size;
                for (Index i = table.blocks[b]; i < table.blocks[b + 1]; ++i) {
                    const Index p = table.by_block[i];
                    const float rest = residuals[p] - size * loss.common[p];
                    slope[p] = 2 * loss.factor[p] * rest * rises[p], term += loss.factor[p] * rest * rest;
                }
                terms[b - first] = term;
            }
            return terms;
        });
    }

    const MisfitPlan& plan;
    Buffer<> power, log_power, phase;  // of each sample
    std::vector<Buffer<>> slopes;      // for each table, the gradient of each point's sum
    Buffer<> residuals, rises;
};

}  // namespace organic
