// The likelihood's side of the Python module, which ops/cpu.py and backends/cpu call.
#pragma once

#include "arrays.h"
#include "likelihood.h"

namespace organic {

inline int checked_threads(int threads) {
    require(threads >= 1 && threads <= 1024, "threads must be from 1 to 1024");
    return threads;
}

// `corner` counts rows from kv = 0, and columns from the first frequency of `east`.
inline FourierPlan make_fourier(int npix, py::handle east, py::handle north, py::handle corner, py::handle taps) {
    const int columns = py::len(east), rows = py::len(north);
    const Index samples = py::len(corner);
    const int width = checked<float>(taps, "taps", {samples, 2, ANY}).shape(2);
    require(npix >= 2 && samples > 0 && columns > 0 && rows > 0, "the plan is empty");
    require(width == 2 || width == 8, "taps must be 2 or 8 wide");
    const float* weights = input(taps, "taps", {samples, 2, width});
    FourierPlan plan{npix,
                     width,
                     samples,
                     columns,
                     rows,
                     {input(east, "east", {columns, npix, 2}), columns, npix},
                     {input(north, "north", {rows, npix, 2}), rows, npix},
                     std::vector<int32_t>(round_up(samples)),
                     padded_copy(weights, samples * 2 * width, round_up(samples) * 2 * width)};
    require(plan.grid_size() < INT32_MAX, "the grid is too large");
    const int32_t* cell = input<int32_t>(corner, "corner", {samples, 2});
    for (Index s = 0; s < samples; ++s, cell += 2) {
        if (cell[0] < 0 || cell[0] > columns - width || cell[1] <= -rows || cell[1] > rows - width)
            throw std::invalid_argument("a sample lies outside the grid");
        plan.cells[s] = (cell[1] + rows - 1) * plan.pitch() + 2 * cell[0];
    }
    return plan;
}

// `points` is (value, error, links).
inline Points make_points(const py::tuple& points, int legs, Index samples) {
    const Index count = py::len(points[0]);
    require(count < INT32_MAX / 4, "there are too many points");
    const int32_t* links = input<int32_t>(points[2], "links", {legs, count});
    require(std::all_of(links, links + legs * count, [&](int32_t link) { return link >= 0 && link < 2 * samples; }),
            "a link points outside the samples");
    return {count, legs, samples, input(points[0], "value", {count}), input(points[1], "error", {count}), links};
}

inline float* optional_output(py::handle object, const char* name, std::initializer_list<Index> shape) {
    return object.is_none() ? nullptr : output(object, name, shape);
}

// Returns fdata. Either gradient may be None, and the second needs the first.
inline double evaluate_image(Likelihood& self, int threads, py::handle flux, py::handle weights, py::handle of_flux,
                             py::handle of_sparco) {
    const Index n = self.geometry.fourier.npix;
    const float *image = input(flux, "flux", {n, n}), *w = input(weights, "weights", {self.geometry.points()});
    float* g = optional_output(of_flux, "of_flux", {n, n});
    float* stars = optional_output(of_sparco, "of_sparco", {SPARCO_SIZE});
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    const double fdata = self.evaluate(team, image, w);
    if (g) self.gradient(team, 1, g, stars);
    return fdata;
}

// Writes the visibilities and, unless `of_flux` is None, the gradients of their sum times `slopes`.
inline void transform_image(Likelihood& self, int threads, py::handle flux, py::handle visibilities, py::handle slopes,
                            py::handle of_flux, py::handle of_sparco) {
    const Index n = self.geometry.fourier.npix, samples = self.geometry.samples();
    const float* image = input(flux, "flux", {n, n});
    float* out = output(visibilities, "visibilities", {samples, 2});
    float* g = optional_output(of_flux, "of_flux", {n, n});
    float* stars = optional_output(of_sparco, "of_sparco", {SPARCO_SIZE});
    const float* given = g ? input(slopes, "slopes", {samples, 2}) : nullptr;
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    self.transform(team, image, [&](Index s, Complex total) INLINE_LAMBDA { store_pairs(out, s, samples, total); });
    if (g)
        self.pull_back(
            team, [&](Index s) INLINE_LAMBDA { return load_pairs(given, s, samples); }, g, stars);
}

// Returns the fdata of given visibilities. Their gradient may be None.
inline double evaluate_samples(Likelihood& self, int threads, py::handle visibilities, py::handle weights,
                               py::handle of_visibilities) {
    const float* given = input(visibilities, "visibilities", {self.geometry.samples(), 2});
    const float* w = input(weights, "weights", {self.geometry.points()});
    float* g = optional_output(of_visibilities, "of_visibilities", {self.geometry.samples(), 2});
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    self.misfit.set(team, given);
    const double fdata = self.misfit.evaluate(team, w);
    if (g) self.misfit.gradient(team, given, g);
    return fdata;
}

// Writes the observables and, unless `of_visibilities` is None, the gradient of their sum times `slopes`.
inline void observe_samples(Likelihood& self, int threads, py::handle visibilities, py::handle values,
                            py::handle slopes, py::handle of_visibilities) {
    const float* given = input(visibilities, "visibilities", {self.geometry.samples(), 2});
    float* out = output(values, "values", {self.geometry.points()});
    float* g = optional_output(of_visibilities, "of_visibilities", {self.geometry.samples(), 2});
    const float* of_values = g ? input(slopes, "slopes", {self.geometry.points()}) : nullptr;
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    self.misfit.set(team, given);
    self.misfit.observables(out);
    if (!g) return;
    self.misfit.set_slopes(of_values);
    self.misfit.gradient(team, given, g);
}

inline void bind_likelihood(py::module_& module) {
    py::class_<Geometry>(module, "Geometry", py::module_local())
        .def(py::init([](int npix, py::handle east, py::handle north, py::handle corner, py::handle taps,
                         py::handle coordinates, const py::tuple& v2, const py::tuple& cp, bool low_cp_approx) {
            FourierPlan fourier = make_fourier(npix, east, north, corner, taps);
            const Index n = fourier.samples;
            const float* at = input(coordinates, "coordinates", {3, n});
            const auto row = [&](int i) { return padded_copy(at + i * n, n, round_up(n)); };
            return new Geometry{std::move(fourier),
                                {n, make_points(v2, 1, n), make_points(cp, 3, n), low_cp_approx},
                                {row(0), row(1), row(2)}};
        }));

    py::class_<Likelihood>(module, "Likelihood", py::module_local())
        .def(py::init<const Geometry&, bool>(), py::arg("geometry"), py::arg("mirrored") = false,
             py::keep_alive<1, 2>())
        .def(
            "set_stars",
            [](Likelihood& self, py::handle sparco, py::handle disc, int threads) {
                const float* centred = input(disc, "disc", {self.geometry.samples()});
                const float* values = input(sparco, "sparco", {SPARCO_SIZE});
                const py::gil_scoped_release release;
                Team team(checked_threads(threads));
                self.set_disc(centred);
                self.set_stars(team, values);
            },
            py::arg("sparco"), py::arg("disc"), py::arg("threads") = 1)
        .def("observables",
             [](Likelihood& self, py::handle flux, py::handle values) {
                 const Index n = self.geometry.fourier.npix;
                 const float* image = input(flux, "flux", {n, n});
                 float* out = output(values, "values", {self.geometry.points()});
                 const py::gil_scoped_release release;
                 Team team(1);
                 self.observe(team, image);
                 self.misfit.observables(out);
             })
        .def("evaluate", evaluate_image)
        .def("transform", transform_image)
        .def("evaluate_samples", evaluate_samples)
        .def("observe_samples", observe_samples);
}

}  // namespace organic
