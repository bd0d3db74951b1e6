// The tables of physics/links.py, which lead from the samples to the points of one observable.
#pragma once

#include <numeric>

#include "maths.h"
#include "team.h"

namespace organic {

constexpr int RANK = 3;  // as in physics/links.py

// The twin is physics.likelihood._Detrend.
struct Trends {
    std::vector<int32_t> starts, members, followed;
    Buffer<> basis, dual, target;

    Index groups() const { return starts.empty() ? 0 : starts.size() - 1; }

    void apply(Index group, bool is_phase, float* x) const {
        float last = 0;
        for (Index m = starts[group]; m < starts[group + 1]; ++m) {
            float& d = x[members[m]] -= target[m];
            if (is_phase) d -= 2 * PI * std::nearbyint((d - last) / (2 * PI));
            if (followed[m]) last = d;
        }
        project(group, dual, basis, x);
        for (Index m = starts[group]; m < starts[group + 1]; ++m) x[members[m]] += target[m];
    }

    void transpose(Index group, float* slopes) const { project(group, basis, dual, slopes); }

  private:
    // x -= onto (from^T x)
    void project(Index group, const Buffer<>& from, const Buffer<>& onto, float* x) const {
        double trend[RANK] = {};
        for (Index m = starts[group]; m < starts[group + 1]; ++m)
            for (int k = 0; k < RANK; ++k) trend[k] += double(from[m * RANK + k]) * x[members[m]];
        for (Index m = starts[group]; m < starts[group + 1]; ++m)
            for (int k = 0; k < RANK; ++k) x[members[m]] -= onto[m * RANK + k] * trend[k];
    }
};

// What is summed over a point's samples.
enum class Summed { POWER, LOG_POWER, PHASE };

struct Links {
    Index count;
    int legs;
    Summed summed;
    float exponent;              // a LOG_POWER point is exp(exponent * sum)
    std::vector<int32_t> links;  // (legs, padded count): 2 * sample, plus 1 where it counts negatively
    // The same links from the samples' side, so that the gradient is a gather: sample s has those from starts[s] on.
    std::vector<int32_t> starts, backlinks;
    std::vector<int32_t> blocks, by_block;  // block b holds the points from by_block[blocks[b]] on
    Trends trends;

    Links(Index count, int legs, Index samples, Summed summed, float exponent, const int32_t* given)
        : count(count),
          legs(legs),
          summed(summed),
          exponent(exponent),
          links(legs * round_up(count)),
          starts(round_up(samples) + 2),
          backlinks(legs * count) {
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

}  // namespace organic
