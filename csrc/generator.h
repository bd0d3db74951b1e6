// The generator from its features on, forward and backward. The twin is prior.networks.Generator.logits.
#pragma once

#include "adam.h"
#include "maths.h"
#include "thin.h"
#include "winograd.h"

namespace organic {

struct GeneratorShape {
    int npix;
    std::vector<int> widths;
    float slope, norm_eps;
    int output_kernel;

    int depth() const { return int(widths.size()) - 1; }
    Index pixels() const { return Index(npix) * npix; }
    Index features() const { return (pixels() >> 2 * depth()) * widths[0]; }
    Index output_count() const { return Index(output_kernel) * output_kernel * widths.back(); }
    // Where the values for layer l (from 1) start; with l = depth() + 1, how many there are. Norms are (2, channels).
    Index conv_at(int l) const {
        return l == 1 ? 0 : conv_at(l - 1) + strided_weight_count(widths[l - 2], widths[l - 1]);
    }
    Index norm_at(int l) const { return l == 1 ? 0 : norm_at(l - 1) + 2 * widths[l - 1]; }
};

class Generator {
  public:
    const GeneratorShape shape;

    explicit Generator(const GeneratorShape& shape) : shape(shape), output_gradient(shape.npix) {
        for (int l = 0; l <= shape.depth(); ++l) {
            layers.emplace_back(shape.npix >> (shape.depth() - l), shape.widths[l], shape.slope);
            means.emplace_back(shape.widths[l]), gains.emplace_back(shape.widths[l]);
        }
    }

    // `statistics` holds each layer's stored means and variances; without it, batch norm takes the image's own.
    void forward(Team& team, const float* features, const float* convs, const float* norms, const float* output,
                 const float* statistics, float* flux) {
        team.each(shape.features() / LANES,
                  [&](Index i) { store(&layers[0].y[i * LANES], load(features + i * LANES)); });
        for (int l = 1; l <= shape.depth(); ++l) {
            convolve_up<ReadActivation, WriteOutput>(team, scratch, layers[l - 1], layers[l], convs + shape.conv_at(l));
            normalise(l, norms + shape.norm_at(l), statistics ? statistics + shape.norm_at(l) : nullptr);
        }
        const int n = shape.npix;
        with_kernel([&](auto k) {
            to_one_channel<k(), ReadActivation>(
                team, scratch, layers.back(), output, 1, pad(),
                [&](int, int y, int x, Vec v) { store_some(flux + Index(y) * n + x, sigmoid(2 * v), n - x); });
        });
    }

    // Follows forward. logit_gradient(pixel, count) gives the gradient of the flux's logit at up to a vector of pixels.
    // Updates each group that is tuned, and returns the gradient of the features.
    template <class Get>
    const Stored* backward(Team& team, Get logit_gradient, const Adam& convs, const Adam& norms, const Adam& output) {
        const int n = shape.npix;
        team.each(n, [&](int y) {
            for (int x = 0; x < n; x += LANES)
                store_some(output_gradient[y] + x, 2 * logit_gradient(Index(y) * n + x, n - x), n - x);
        });
        with_kernel([&](auto k) {
            from_one_channel<k(), 1, WriteGradient>(team, output_gradient, layers.back(), output.p.value,
                                                    k() - 1 - pad(), true);
            if (output.p.tuned())
                thin_weight_gradient<k()>(team, scratch, layers.back(), output_gradient, pad(), output);
        });
        for (int l = shape.depth(); l > 0; --l) {
            normalise_backward(l, norms + shape.norm_at(l));
            const Adam weights = convs + shape.conv_at(l);
            convolve_down<ReadGradient, WriteGradient>(team, scratch, layers[l], layers[l - 1], weights.p.value);
            if (weights.p.tuned()) weight_gradient(team, scratch, layers[l - 1], layers[l], weights);
        }
        return layers[0].g.data();
    }

    Scratch scratch;

  private:
    int pad() const { return (shape.output_kernel - 1) / 2; }

    template <class Use>
    void with_kernel(Use use) {
        if (shape.output_kernel == 2) use(std::integral_constant<int, 2>{});
        else if (shape.output_kernel == 3) use(std::integral_constant<int, 3>{});
        else use(std::integral_constant<int, 5>{});
    }

    void normalise(int l, const float* norm, const float* stored) {
        Layer& layer = layers[l];
        const int channels = layer.channels;
        const double pixels = double(layer.size) * layer.size;
        layer.own_statistics = !stored;
        if (!stored) layer.totals(sums);
        for (int c = 0; c < channels; ++c) {
            const double mean = stored ? stored[c] : sums[c] / pixels;
            const double variance = stored ? stored[channels + c] : sums[channels + c] / pixels - mean * mean;
            means[l][c] = mean, gains[l][c] = 1 / std::sqrt(std::max(variance, 0.0) + shape.norm_eps);
            layer.scale[c] = norm[c] * gains[l][c];
            layer.shift[c] = norm[channels + c] - mean * layer.scale[c];
        }
    }

    void normalise_backward(int l, const Adam& norm) {
        Layer& layer = layers[l];
        const int channels = layer.channels;
        const double pixels = double(layer.size) * layer.size;
        layer.totals(sums);
        norm_gradient.resize(2 * channels);
        for (int c = 0; c < channels; ++c) {
            const double of_shift = sums[c], of_scale = gains[l][c] * (sums[channels + c] - means[l][c] * of_shift);
            norm_gradient[c] = of_scale, norm_gradient[channels + c] = of_shift;
            layer.g_gain[c] = -layer.scale[c] * gains[l][c] * of_scale / pixels;
            layer.g_bias[c] = -layer.scale[c] * of_shift / pixels - layer.g_gain[c] * means[l][c];
        }
        if (norm.p.tuned())
            for (int i = 0; i < 2 * channels; i += LANES) norm(i, load(&norm_gradient[i]));
    }

    std::vector<Layer> layers;
    std::vector<std::vector<double>> means, gains;  // a gain is 1 / sqrt(variance + eps)
    std::vector<double> sums;
    Buffer<> norm_gradient;
    Plane output_gradient;
};

}  // namespace organic
