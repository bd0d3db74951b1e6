// Whole steps of one run, with no allocation after the first. The twin is reference._Run.advance.
#pragma once

#include <optional>

#include "discriminator.h"
#include "generator.h"
#include "likelihood.h"

namespace organic {

constexpr int POLES = 8;  // as in backends/collapsed.py

// The prior. Any number of threads may share it.
struct Model {
    GeneratorShape shape;
    int latent;
    const float* dense;       // (features / 64, latent, 64)
    const float* statistics;  // batch norm's stored means and variances
    std::optional<DiscriminatorWeights> discriminator;
};

struct Run {
    Parameters latent, features, convs, norms, output, shifts;
    const float* collapse;  // (2, POLES) poles and weights if the dense layer is tuned, else null
    float* sums;            // (POLES, features) for a chain, else null
    const float* mix;       // (1 + free, 3, samples): the mix table, then its change for a unit of each shift
    const float* limits;    // (2, free padded to whole vectors): the lowest and the highest shifts
    Index free;
    Loss loss;
    float mu;
};

struct Stage {
    float latent, features, convs, norms, output, shifts;  // learning rates; `features` also serves the dense layer
    Optimiser optimiser;
    bool own_statistics, log_data;
    float latent_penalty;
};

// The working memory of one team. It serves one run at a time.
class Stepper {
  public:
    const Model& model;
    Likelihood likelihood;

    Stepper(const Model& model, const Geometry& geometry)
        : model(model),
          likelihood(geometry),
          generator(model.shape),
          flux(model.shape.pixels()),
          of_flux(flux.size()),
          of_latent(round_up(model.latent, 16)) {
        if (model.discriminator) discriminator.emplace(model.shape.npix, *model.discriminator);
    }

    void render(Team& team, const Run& run, bool own_statistics, float* out) {
        generator.forward(team, run.features.value, run.convs.value, run.norms.value, run.output.value,
                          own_statistics ? nullptr : model.statistics, out);
    }

    // scales is (count,), masks (count, mask_size) and losses (count, 2).
    void advance(Team& team, const Run& run, const Stage& stage, Index count, const float* scales, const float* masks,
                 Index mask_size, float* losses) {
        const bool fitting = run.shifts.tuned();
        const Index table = 3 * likelihood.geometry.samples();
        if (fitting) mix.resize(table), of_mix.resize(table), of_shifts.resize(round_up(run.free, 16));
        for (Index i = 0; i < count; ++i) {
            const auto adam = [&](const Parameters& p, float rate) {
                return Adam{p, stage.optimiser, rate * scales[i]};
            };
            if (fitting) shift_mix(team, run);
            render(team, run, stage.own_statistics, flux.data());
            const float fdata = losses[2 * i] =
                likelihood.evaluate(team, flux.data(), fitting ? mix.data() : run.mix, run.loss);
            likelihood.gradient(team, stage.log_data ? 1 / fdata : 1, of_flux.data(),
                                fitting ? of_mix.data() : nullptr);
            losses[2 * i + 1] = run.mu == 0 ? 0
                                            : discriminator->regularise(team, generator.scratch, flux.data(),
                                                                        masks + i * mask_size, run.mu, of_flux.data());
            generator.backward(
                team,
                [&](Index pixel, Index n) {
                    const Vec f = load_some(&flux[pixel], n);
                    return load_some(&of_flux[pixel], n) * f * (1 - f);
                },
                adam(run.convs, stage.convs), adam(run.norms, stage.norms), adam(run.output, stage.output));

            const Stored* of_features = generator.feature_gradient();
            if (run.latent.tuned())
                move_latent(team, run, of_features, stage.latent_penalty, adam(run.latent, stage.latent));
            if (run.features.tuned()) move_features(team, run, of_features, adam(run.features, stage.features));
            if (fitting) move_shifts(team, run, adam(run.shifts, stage.shifts));
        }
    }

  private:
    static constexpr int BLOCK = 64, VECTORS = BLOCK / LANES, GROUP = 32;  // GROUP blocks share a partial sum

    void move_features(Team& team, const Run& run, const Stored* g, const Adam& adam) const {
        const Index count = model.shape.features();
        team.split(count / LANES, [&, adam](Index begin, Index end, int) {
            for (Index i = begin * LANES; i < end * LANES; i += LANES) {
                if (!run.collapse) {
                    adam(i, load(g + i));
                    continue;
                }
                const auto [m, root] = adam.moments(i, load(g + i));
                Vec h = load(adam.p.value + i);
                UNROLL for (int k = 0; k < POLES; ++k) {
                    const Vec term = m * adam.rate / (root + run.collapse[k] * adam.o.eps);
                    h -= term * run.collapse[POLES + k];
                    if (run.sums) store(run.sums + k * count + i, load(run.sums + k * count + i) + term);
                }
                store(adam.p.value + i, h);
            }
        });
    }

    // The features are linear in z, so they follow each change of it and are never recomputed.
    void move_latent(Team& team, const Run& run, const Stored* g, float penalty, const Adam& adam) {
        const Index latent = model.latent, count = model.shape.features();
        const Index blocks = ceil_div(count, BLOCK), groups = ceil_div(blocks, GROUP);
        generator.scratch.reserve(team, groups * latent * LANES, 0);
        float* partial = generator.scratch.shared.data();
        team.each(groups, [&](Index group) {
            float* out = partial + group * latent * LANES;
            std::fill_n(out, latent * LANES, 0.f);
            for (Index block = group * GROUP; block < std::min(blocks, (group + 1) * GROUP); ++block) {
                Vec gs[VECTORS];
                UNROLL for (int j = 0; j < VECTORS; ++j)
                    gs[j] = block * BLOCK + j * LANES < count ? load(g + block * BLOCK + j * LANES) : Vec{};
                for (Index k = 0; k < latent; ++k) {
                    Vec total = load(out + k * LANES);
                    UNROLL for (int j = 0; j < VECTORS; ++j)
                        total += gs[j] * load(model.dense + (block * latent + k) * BLOCK + j * LANES);
                    store(out + k * LANES, total);
                }
            }
        });
        float* z = adam.p.value;
        for (Index k = 0; k < latent; ++k) {
            Vec total{};
            for (Index group = 0; group < groups; ++group) total += load(partial + (group * latent + k) * LANES);
            of_latent[k] = sum(total) + penalty * z[k];
        }
        for (Index k = 0; k < latent; k += LANES) {
            const Vec step = adam.step(k, load(&of_latent[k]));
            store(z + k, load(z + k) - step), store(&of_latent[k], step);
        }
        team.split(blocks, [&](Index begin, Index end, int) {
            for (Index block = end - 1; block >= begin; --block) {  // backward, to start on weights still in cache
                Vec change[VECTORS] = {};
                for (Index k = 0; k < latent; ++k)
                    UNROLL for (int j = 0; j < VECTORS; ++j)
                        change[j] += of_latent[k] * load(model.dense + (block * latent + k) * BLOCK + j * LANES);
                float* h = run.features.value + block * BLOCK;
                UNROLL for (int j = 0; j < VECTORS; ++j)
                    if (block * BLOCK + j * LANES < count) store(h + j * LANES, load(h + j * LANES) - change[j]);
            }
        });
    }

    void shift_mix(Team& team, const Run& run) {
        const Index size = mix.size();
        team.each(ceil_div(size, LANES), [&](Index i) {
            const Index at = i * LANES, left = size - at;
            Vec total = load_some(run.mix + at, left);
            for (Index k = 0; k < run.free; ++k)
                total += run.shifts.value[k] * load_some(run.mix + (k + 1) * size + at, left);
            store_some(&mix[at], total, left);
        });
    }

    void move_shifts(Team& team, const Run& run, const Adam& adam) {
        const Index size = mix.size(), padded = of_shifts.size();
        for (Index k = 0; k < run.free; ++k)
            of_shifts[k] = team.total(size, [&](Index at) {
                return load_some(&of_mix[at], size - at) * load_some(run.mix + (k + 1) * size + at, size - at);
            });
        for (Index k = 0; k < run.free; k += LANES) {
            const Vec moved = load(adam.p.value + k) - adam.step(k, load(&of_shifts[k]));
            store(adam.p.value + k, min(load(run.limits + padded + k), max(load(run.limits + k), moved)));
        }
    }

    Generator generator;
    std::optional<Discriminator> discriminator;
    Buffer<> flux, of_flux, of_latent, mix, of_mix, of_shifts;
};

}  // namespace organic
