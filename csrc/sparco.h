// The stars and the background beside the image. The twin is PlainLikelihood.stars.
#pragma once

#include "maths.h"

namespace organic {

// The order of physics.sparco.PARAMETERS, padded to whole vectors.
enum { WAVE0, FSTAR, DSTAR, XSTAR, YSTAR, DENV, UDSTAR, FSEC, DSEC, XSEC, YSEC, FBKG, DBKG, SPARCO_SIZE = 16 };

// Each is (samples,), padded with zeros to whole vectors.
struct SampleCoordinates {
    Buffer<> u, v;      // cycles per mas
    Buffer<> log_wave;  // of the wavelength in micron
};

// The components at one vector of samples.
struct Components {
    enum { PRIMARY, SECONDARY, IMAGE, BACKGROUND };
    static constexpr int INDEX[] = {DSTAR, DSEC, DENV, DBKG};

    Vec u, v, log_colour;
    Vec spectrum[4], share[4];  // flux over the total flux: per unit of the component's fraction, and as it is
    Complex star[2];            // the visibility of each star alone

    // `disc` is the primary's visibility if it were centred.
    INLINE Components(const SampleCoordinates& at, Index s, const float* p, float log_wave0, Vec disc)
        : u(load(&at.u[s])), v(load(&at.v[s])), log_colour(load(&at.log_wave[s]) - log_wave0) {
        const float fraction[] = {p[FSTAR], p[FSEC], 1 - p[FSTAR] - p[FSEC] - p[FBKG], p[FBKG]};
        Vec total{};
        UNROLL for (int i = 0; i < 4; ++i)
            spectrum[i] = exp(log_colour * p[INDEX[i]]), total += fraction[i] * spectrum[i];
        total = 1 / total;
        UNROLL for (int i = 0; i < 4; ++i)
            spectrum[i] *= total, share[i] = fraction[i] * spectrum[i];
        star[PRIMARY] = disc * phasor(-(u * p[XSTAR] + v * p[YSTAR]));
        star[SECONDARY] = phasor(-(u * p[XSEC] + v * p[YSEC]));
    }

    INLINE Complex offset() const { return share[PRIMARY] * star[PRIMARY] + share[SECONDARY] * star[SECONDARY]; }

    // Adds to `out` the gradient of the SPARCO values, given the gradient g of the total visibility.
    INLINE void add_gradient(Complex image, Complex g, Vec* out) const {
        const Vec mean = dot(g, offset() + share[IMAGE] * image);
        const Vec of_flux[] = {dot(g, star[PRIMARY]) - mean, dot(g, star[SECONDARY]) - mean, dot(g, image) - mean,
                               -mean};
        const Vec from_image = of_flux[IMAGE] * spectrum[IMAGE];
        out[FSTAR] += of_flux[PRIMARY] * spectrum[PRIMARY] - from_image;
        out[FSEC] += of_flux[SECONDARY] * spectrum[SECONDARY] - from_image;
        out[FBKG] += of_flux[BACKGROUND] * spectrum[BACKGROUND] - from_image;
        UNROLL for (int i = 0; i < 4; ++i)
            out[INDEX[i]] += of_flux[i] * share[i] * log_colour;
        UNROLL for (int i = 0; i < 2; ++i) {
            const Vec turn = 2 * PI * share[i] * cross(g, star[i]);
            out[i ? XSEC : XSTAR] += turn * u, out[i ? YSEC : YSTAR] += turn * v;
        }
    }
};

// Keeps the fitted flux fractions at or above zero, and the sum of all at or below `most`.
inline void limit_fractions(float* p, const float* rates, float most) {
    float fitted = 0;
    for (int i : {FSTAR, FSEC, FBKG}) {
        if (rates[i] > 0) fitted += p[i] = std::max(p[i], 0.f);
        else most -= p[i];
    }
    most = std::max(most, 0.f);
    for (int i : {FSTAR, FSEC, FBKG})
        if (rates[i] > 0 && fitted > most) p[i] *= most / fitted;
}

}  // namespace organic
