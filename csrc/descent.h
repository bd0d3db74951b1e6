// The cost of an image made of an outline and a pixel field, and its gradient. The twin is PlainDescent.cost.
#pragma once

#include "lbfgs.h"
#include "likelihood.h"

namespace organic {

// The arrays of backends.descent.Terms and Mix.
struct Terms {
    Index latents, unknowns;
    const float *logarithm, *modes, *weights, *stretch, *means, *rates, *limits, *offsets;
    Loss loss;
    const float *mix, *slopes, *low, *high;
};

// The working memory of one thread. It serves one run at a time.
class Cost {
  public:
    const Index npix, waves;
    Likelihood likelihood;

    // `given` is the (npix, waves) basis of the field.
    Cost(const Geometry& geometry, bool mirrored, const float* given, Index waves)
        : npix(geometry.fourier.npix),
          waves(waves),
          likelihood(geometry, mirrored),
          basis(npix, waves),
          transposed(waves, npix),
          coefficients(waves, waves),
          by_wave(waves, npix),
          by_pixel(npix, waves),
          plane(npix, npix),
          image(npix * npix),
          of_image(image.size()),
          mix(3 * geometry.samples()),
          of_mix(mix.size()) {
        for (Index i = 0; i < npix; ++i)
            for (Index k = 0; k < waves; ++k) basis[i][k] = transposed[k][i] = given[i * waves + k];
    }

    double operator()(Team& team, const Terms& t, const float* x, float* gradient) {
        const Index field = waves * waves, pixels = image.size(), table = mix.size();
        const float* shifts = x + field + t.latents;
        nudges.resize(t.latents), within.resize(t.unknowns);
        for (Index k = 0; k < t.latents; ++k) nudges[k] = std::tanh(x[field + k] * t.rates[k]) * t.limits[k];
        for (Index k = 0; k < t.unknowns; ++k) within[k] = std::clamp(shifts[k], t.low[k], t.high[k]);
        draw(team, t, x);
        std::copy_n(t.mix, table, mix.data());
        add_rows(within.data(), t.slopes, t.unknowns, table, mix.data());
        double cost = likelihood.evaluate(team, image.data(), mix.data(), t.loss);
        likelihood.gradient(team, 1, of_image.data(), t.unknowns ? of_mix.data() : nullptr);

        for (Index i = 0; i < pixels; ++i) of_image[i] *= image[i];
        for (Index i = 0; i < npix; ++i) std::copy_n(&of_image[i * npix], npix, plane[i]);
        transposed_product(team, plane, basis, by_pixel);
        transposed_product(team, by_pixel, basis, coefficients);
        for (Index i = 0; i < field; ++i) gradient[i] = x[i] * t.stretch[i] - t.means[i];
        cost += 0.5 * inner(gradient, gradient, field);
        for (Index row = 0; row < waves; ++row)
            for (Index k = 0, i = row * waves; k < waves; ++k, ++i)
                gradient[i] = gradient[i] * t.stretch[i] + coefficients[row][k] * t.weights[i];
        for (Index k = t.latents - 1; k >= 0; --k) {
            const float latent = nudges[k] + t.offsets[k], bent = nudges[k] / t.limits[k];
            const float pull = latent + inner(of_image.data(), t.modes + k * pixels, pixels);
            gradient[field + k] = pull * t.rates[k] * (t.limits[k] - nudges[k] * bent), cost += 0.5 * latent * latent;
        }
        for (Index k = 0; k < t.unknowns; ++k) {
            const float slope = inner(of_mix.data(), t.slopes + k * table, table);
            gradient[field + t.latents + k] = (slope > 0 ? shifts[k] > t.low[k] : shifts[k] < t.high[k]) ? slope : 0;
        }
        return cost;
    }

  private:
    static constexpr float BRIGHTEST = 60;  // as in backends/descent.py

    void draw(Team& team, const Terms& t, const float* x) {
        const Index pixels = image.size();
        for (Index row = 0; row < waves; ++row)
            for (Index k = 0, i = row * waves; k < waves; ++k, ++i) coefficients[row][k] = x[i] * t.weights[i];
        transposed_product(team, coefficients, transposed, by_wave);
        transposed_product(team, by_wave, transposed, plane);
        for (Index row = 0; row < npix; ++row)
            for (Index k = 0, i = row * npix; k < npix; ++k, ++i) image[i] = plane[row][k] + t.logarithm[i];
        add_rows(nudges.data(), t.modes, t.latents, pixels, image.data());
        for (Index i = 0; i < pixels; i += LANES) {
            const Vec logarithm = min(splat(BRIGHTEST), max(splat(-BRIGHTEST), load_some(&image[i], pixels - i)));
            store_some(&image[i], exp(logarithm), pixels - i);
        }
    }

    Matrix basis, transposed, coefficients, by_wave, by_pixel, plane;
    Buffer<> image, of_image, mix, of_mix;
    std::vector<float> nudges, within;
};

}  // namespace organic
