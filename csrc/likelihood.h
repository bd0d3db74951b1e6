// fdata and its gradient, from the image on. The twin is physics.likelihood.PlainLikelihood.
#pragma once

#include "fourier.h"
#include "misfit.h"
#include "sparco.h"

namespace organic {

// All that is fixed by the data and the pixels. Any number of threads may share it.
struct Geometry {
    FourierPlan fourier;
    MisfitPlan misfit;
    SampleCoordinates coordinates;

    Index samples() const { return fourier.samples; }
    Index points() const { return misfit.v2.count + misfit.cp.count; }
    Index pixels() const { return Index(fourier.npix) * fourier.npix; }
};

class Likelihood {
  public:
    const Geometry& geometry;
    Fourier fourier;
    Misfit misfit;
    ComplexList image;  // visibilities of the image, then their gradient

    explicit Likelihood(const Geometry& geometry, bool mirrored = false)
        : geometry(geometry),
          fourier(geometry.fourier, mirrored),
          misfit(geometry.misfit),
          image(geometry.samples()),
          offset(geometry.samples()),
          share(offset.re.size()),
          disc(share.size()) {}

    // `centred` is (samples,): the visibility of the primary's uniform disc.
    void set_disc(const float* centred) { std::copy_n(centred, geometry.samples(), disc.begin()); }

    void set_stars(Team& team, const float* sparco) {
        std::copy_n(sparco, SPARCO_SIZE, stars);
        log_wave0 = std::log(stars[WAVE0] * 1e6);
        team.each(share.size() / LANES, [&](Index i) {
            const Components parts = components(i * LANES);
            offset.set(i * LANES, parts.offset());
            store(&share[i * LANES], parts.share[Components::IMAGE]);
        });
    }

    // Calls take(s, visibilities) at each vector of samples, for the image with its stars.
    template <class Take>
    void transform(Team& team, const float* flux, Take take) {
        const Index pixels = geometry.pixels();
        normalise = 1 / team.total(pixels, [&](Index i) { return load_some(flux + i, pixels - i); });
        fourier.forward(team, flux, image);
        team.each(share.size() / LANES, [&](Index i) {
            image.set(i * LANES, splat(normalise) * image.get(i * LANES));
            take(i * LANES, visibility(i * LANES));
        });
    }

    void observe(Team& team, const float* flux) {
        transform(team, flux, [&](Index s, Complex total) INLINE_LAMBDA { misfit.set(s, total); });
    }

    // Returns the sum of the points' terms times `weights`. Call `gradient` next, if it is wanted.
    double evaluate(Team& team, const float* flux, const float* weights) {
        observe(team, flux);
        return misfit.evaluate(team, weights);
    }

    // Writes `factor` times the gradient of what `evaluate` returned. `of_sparco` may be null.
    void gradient(Team& team, float factor, float* of_flux, float* of_sparco) {
        const auto slope = [&](Index s) INLINE_LAMBDA { return splat(factor) * misfit.gradient(s, visibility(s)); };
        pull_back(team, slope, of_flux, of_sparco);
    }

    // The adjoint of the last `transform`, given slope(s), the gradient of each vector of its visibilities.
    template <class Slope>
    void pull_back(Team& team, Slope slope, float* of_flux, float* of_sparco) {
        constexpr Index CHUNK = 512;
        const Index chunks = ceil_div(share.size(), CHUNK);
        partial.resize(chunks);
        team.each(chunks, [&](Index chunk) {
            Vec sums[SPARCO_SIZE + 1] = {};
            for (Index s = chunk * CHUNK; s < std::min<Index>(share.size(), (chunk + 1) * CHUNK); s += LANES) {
                const Complex g = slope(s), own = image.get(s);
                if (of_sparco) components(s).add_gradient(own, g, sums);
                const Complex of_image = load(&share[s]) * normalise * g;
                sums[SPARCO_SIZE] -= dot(of_image, own);  // through the division by the total flux
                image.set(s, of_image);
            }
            for (int i = of_sparco ? 0 : SPARCO_SIZE; i <= SPARCO_SIZE; ++i) partial[chunk][i] = sum(sums[i]);
        });
        std::array<double, SPARCO_SIZE + 1> totals{};
        for (const auto& chunk : partial)
            for (int i = 0; i <= SPARCO_SIZE; ++i) totals[i] += chunk[i];
        if (of_sparco) std::copy_n(totals.begin(), SPARCO_SIZE, of_sparco);
        fourier.adjoint(team, image, totals[SPARCO_SIZE], of_flux);
    }

  private:
    INLINE Components components(Index s) const { return {geometry.coordinates, s, stars, log_wave0, load(&disc[s])}; }
    INLINE Complex visibility(Index s) const { return offset.get(s) + load(&share[s]) * image.get(s); }

    float stars[SPARCO_SIZE] = {}, log_wave0 = 0, normalise = 0;
    ComplexList offset;  // the total visibility is offset + share * image
    Buffer<> share, disc;
    std::vector<std::array<float, SPARCO_SIZE + 1>> partial;
};

}  // namespace organic
