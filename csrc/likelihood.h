// The loss and its gradient, from the image on. The twin is physics.likelihood.PlainLikelihood.
#pragma once

#include "fourier.h"
#include "misfit.h"

namespace organic {

// All that is fixed by the data and the pixels. Any number of threads may share it.
struct Geometry {
    FourierPlan fourier;  // at (nodes, samples) frequencies
    MisfitPlan misfit;
    std::vector<float> nodes;  // the weights that average a sample's nodes

    Index samples() const { return misfit.samples; }
    Index pixels() const { return Index(fourier.npix) * fourier.npix; }
};

// A mix table is (3, samples): a sample's visibility is row 0 times the image's, plus row 1, plus i times row 2.
class Likelihood {
  public:
    const Geometry& geometry;
    Fourier fourier;
    Misfit misfit;

    explicit Likelihood(const Geometry& geometry, bool mirrored = false)
        : geometry(geometry),
          fourier(geometry.fourier, mirrored),
          misfit(geometry.misfit),
          nodes(geometry.fourier.samples),
          image(geometry.samples()) {}

    // Calls take(s, visibilities) at each vector of samples. `table` must last until any gradient has been taken.
    template <class Take>
    void transform(Team& team, const float* flux, const float* table, Take take) {
        const Index pixels = geometry.pixels(), samples = geometry.samples();
        mix = table, normalise = 1 / team.total(pixels, [&](Index i) { return load_some(flux + i, pixels - i); });
        fourier.forward(team, flux, nodes);
        team.each(ceil_div(samples, LANES), [&](Index i) {
            Complex mean{};
            for (size_t k = 0; k < geometry.nodes.size(); ++k)
                mean = mean + splat(geometry.nodes[k] * normalise) * nodes.get(k * samples + i * LANES);
            image.set(i * LANES, mean);
            take(i * LANES, visibility(i * LANES));
        });
    }

    // Call `gradient` next, if it is wanted.
    double evaluate(Team& team, const float* flux, const float* table, const Loss& loss) {
        transform(team, flux, table, [&](Index s, Complex total) INLINE_LAMBDA { misfit.set(s, total); });
        return misfit.evaluate(team, loss);
    }

    // Writes `factor` times the gradient of what `evaluate` returned. `of_mix` may be null.
    void gradient(Team& team, float factor, float* of_flux, float* of_mix) {
        const auto slope = [&](Index s) INLINE_LAMBDA { return splat(factor) * misfit.gradient(s, visibility(s)); };
        pull_back(team, slope, of_flux, of_mix);
    }

    // The adjoint of the last `transform`, given slope(s), the gradient of each vector of its visibilities.
    template <class Slope>
    void pull_back(Team& team, Slope slope, float* of_flux, float* of_mix) {
        const Index samples = geometry.samples();
        const double of_total_flux = -team.total(samples, [&](Index s) INLINE_LAMBDA {
            const Index left = samples - s;
            const Complex g = slope(s), own = image.get(s), of_image = row(0, s) * normalise * g;
            if (of_mix) {
                store_some(of_mix + s, dot(g, own), left);
                store_some(of_mix + samples + s, g.re, left), store_some(of_mix + 2 * samples + s, g.im, left);
            }
            for (size_t k = 0; k < geometry.nodes.size(); ++k) {
                store_some(&nodes.re[k * samples + s], geometry.nodes[k] * of_image.re, left);
                store_some(&nodes.im[k * samples + s], geometry.nodes[k] * of_image.im, left);
            }
            return dot(of_image, own);
        });
        fourier.adjoint(team, nodes, of_total_flux, of_flux);
    }

  private:
    INLINE Vec row(int r, Index s) const { return load_some(mix + r * geometry.samples() + s, geometry.samples() - s); }
    INLINE Complex visibility(Index s) const { return Complex{row(1, s), row(2, s)} + row(0, s) * image.get(s); }

    const float* mix = nullptr;
    float normalise = 0;
    ComplexList nodes;  // the transform at every node, then its gradient
    ComplexList image;  // the image's visibilities
};

}  // namespace organic
