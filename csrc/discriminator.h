// The regulariser -log D and its gradient. The twin is prior.networks.Discriminator.
#pragma once

#include "thin.h"
#include "winograd.h"

namespace organic {

struct DiscriminatorWeights {
    std::vector<int> widths;
    float slope;
    const float* first;               // (3, 3, widths[0])
    std::vector<const float*> convs;  // the later 3x3 kernels, padded to 4x4 and laid out for winograd.h
    const float *biases, *dense;
    float dense_bias;
};

class Discriminator {
  public:
    Discriminator(int npix, const DiscriminatorWeights& weights)
        : npix(npix), w(weights), image(npix), adjoint_taps(16 * w.widths[0]) {
        for (size_t l = 0; l < w.widths.size(); ++l) layers.emplace_back(npix >> (l + 1), w.widths[l], w.slope);
        // Pixel 2p + a of the image gets tap 2 + a of output p - 1 and tap a of output p: a 2x2 kernel for each a.
        for (int slot = 0; slot < 16; ++slot) {
            const int row = (slot >> 3) + (slot & 2 ? 0 : 2), column = (slot >> 2 & 1) + (slot & 1 ? 0 : 2);
            if (row < 3 && column < 3)
                std::copy_n(w.first + (3 * row + column) * w.widths[0], w.widths[0], &adjoint_taps[slot * w.widths[0]]);
        }
    }

    // Returns -log D(2 flux - 1), and adds mu times its gradient to `gradient`. `masks` holds the dropout factors.
    float regularise(Team& team, Scratch& scratch, const float* flux, const float* masks, float mu, float* gradient) {
        const int n = npix;
        const float* bias = w.biases;
        for (Layer& layer : layers)
            for (int c = 0; c < layer.channels; ++c) layer.scale[c] = *masks, layer.shift[c] = *masks++ * *bias++;
        team.each(n, [&](int y) {
            for (int x = 0; x < n; ++x) image[y][x] = 2 * flux[Index(y) * n + x] - 1;
        });
        from_one_channel<3, 2, WriteOutput>(team, image, layers[0], w.first, 0, false);
        for (size_t l = 1; l < layers.size(); ++l)
            convolve_down<ReadActivation, WriteOutput>(team, scratch, layers[l - 1], layers[l], w.convs[l - 1]);

        Layer& last = layers.back();
        const double logit = w.dense_bias + team.total(last.count(), [&](uint32_t i) {
            const int c = i % last.channels;
            return ReadActivation(last, c)(i - c) * load(w.dense + i);
        });
        const float slope = -mu / (1 + std::exp(logit));
        team.each(last.count() / LANES, [&](uint32_t vector) {
            const uint32_t i = vector * LANES, c = i % last.channels;
            WriteGradient(last, c)(i - c, slope * load(w.dense + i));
        });

        for (size_t l = layers.size() - 1; l > 0; --l)
            convolve_up<ReadGradient, WriteGradient>(team, scratch, layers[l], layers[l - 1], w.convs[l - 1]);
        to_one_channel<2, ReadGradient>(team, scratch, layers[0], adjoint_taps.data(), 4, 1,
                                        [&](int phase, int y, int x, Vec v) {
                                            float* out = gradient + Index(2 * y + phase / 2) * n + 2 * x + phase % 2;
                                            for (int i = 0; i < std::min(LANES, n / 2 - x); ++i) out[2 * i] += 2 * v[i];
                                        });
        return std::max(-logit, 0.0) + std::log1p(std::exp(-std::fabs(logit)));
    }

  private:
    const int npix;
    const DiscriminatorWeights w;
    std::vector<Layer> layers;
    Plane image;
    Buffer<> adjoint_taps;
};

}  // namespace organic
