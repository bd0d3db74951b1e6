// The side of the Python module that backends/cpu/descent.py calls.
#pragma once

#include "bind_likelihood.h"
#include "descent.h"

namespace organic {

// One run's state.
struct Descent {
    Index size;
    Lbfgs optimiser;
};

// `given` holds the arrays of a backends.descent.Terms, and then those of its Mix.
inline Terms make_terms(const Cost& cost, const py::tuple& given, Index size) {
    require(given.size() == 13, "there must be 13 terms");
    const Geometry& geometry = cost.likelihood.geometry;
    const Index n = cost.npix, w = cost.waves, latents = py::len(given[1]), unknowns = py::len(given[10]);
    require(size == w * w + latents + unknowns, "the terms belong to another run");
    return {latents,
            unknowns,
            input(given[0], "logarithm", {n, n}),
            input(given[1], "modes", {latents, n, n}),
            input(given[2], "weights", {w, w}),
            input(given[3], "stretch", {w, w}),
            input(given[4], "means", {w, w}),
            input(given[5], "rates", {latents}),
            input(given[6], "limits", {latents}),
            input(given[7], "offsets", {latents}),
            make_loss(geometry, given[8]),
            input(given[9], "mix", {3, geometry.samples()}),
            input(given[10], "slopes", {unknowns, 3, geometry.samples()}),
            input(given[11], "low", {unknowns}),
            input(given[12], "high", {unknowns})};
}

// Takes a pass for each of `costs`, and writes where they end to `x`. With `afresh`, they begin at `x`.
inline void descend(Descent& run, Cost& cost, int threads, const py::tuple& given, bool afresh, py::handle x,
                    py::handle costs) {
    const Terms terms = make_terms(cost, given, run.size);
    float *place = output(x, "x", {run.size}), *reached = output(costs, "costs", {ANY});
    const Index count = py::len(costs);
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    const auto objective = [&](const float* at, float* gradient) { return cost(team, terms, at, gradient); };
    if (afresh) std::copy_n(place, run.size, run.optimiser.x.data()), run.optimiser.begin(objective);
    for (Index i = 0; i < count; ++i) reached[i] = run.optimiser.step(objective);
    std::copy_n(run.optimiser.x.data(), run.size, place);
}

inline void bind_descent(py::module_& module) {
    py::class_<Cost>(module, "Cost", py::module_local())
        .def(py::init([](const Geometry& geometry, bool mirrored, py::handle basis) {
                 const Index npix = geometry.fourier.npix, waves = checked<float>(basis, "basis", {npix, ANY}).shape(1);
                 require(waves > 0, "the basis is empty");
                 return new Cost(geometry, mirrored, input(basis, "basis", {npix, waves}), waves);
             }),
             py::keep_alive<1, 2>());

    py::class_<Descent>(module, "Descent", py::module_local())
        .def(py::init([](Index size, double reach, Index memory) {
            require(size > 0 && memory > 0 && memory <= 1024, "size must be above 0, and memory from 1 to 1024");
            return new Descent{size, Lbfgs(size, reach, memory)};
        }))
        .def("advance", descend);
}

}  // namespace organic
