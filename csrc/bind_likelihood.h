// The likelihood's side of the Python module, which backends/cpu/likelihood.py calls.
#pragma once

#include <pybind11/stl.h>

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

inline std::vector<int32_t> indices(py::handle object, const char* name, Index end, bool rising) {
    const int32_t* first = input<int32_t>(object, name, {ANY});
    const std::vector<int32_t> copy(first, first + py::len(object));
    require(std::all_of(copy.begin(), copy.end(), [&](int32_t i) { return i >= 0 && i < end; }) &&
                (!rising || (!copy.empty() && std::is_sorted(copy.begin(), copy.end()))),
            std::string(name) + " points outside its table");
    return copy;
}

// From layout._links: (links, what is summed, exponent, blocks, points by block, trends or None).
inline Links make_links(const py::tuple& given, Index samples) {
    const py::array array = checked<int32_t>(given[0], "links", {ANY, ANY});
    const Index legs = array.shape(0), count = array.shape(1);
    require(legs <= 8 && count < INT32_MAX / 16, "there are too many points");
    const int32_t* links = input<int32_t>(array, "links", {legs, count});
    require(std::all_of(links, links + legs * count, [&](int32_t link) { return link >= 0 && link < 2 * samples; }),
            "a link points outside the samples");
    const int summed = given[1].cast<int>();
    require(summed >= 0 && summed <= int(Summed::PHASE), "there is no such sum");
    Links table(count, legs, samples, Summed(summed), given[2].cast<float>(), links);
    table.blocks = indices(given[3], "blocks", count + 1, true);
    table.by_block = indices(given[4], "by_block", count, false);
    require(Index(table.by_block.size()) == count, "by_block has the wrong shape");
    if (given[5].is_none()) return table;
    const py::tuple trends = given[5];
    const Index n = py::len(trends[1]);
    table.trends = {indices(trends[0], "starts", n + 1, true), indices(trends[1], "members", count, false),
                    indices(trends[5], "followed", 2, false),
                    padded_copy(input(trends[2], "basis", {n, RANK}), n * RANK, n * RANK),
                    padded_copy(input(trends[3], "dual", {n, RANK}), n * RANK, n * RANK),
                    padded_copy(input(trends[4], "target", {n}), n, n)};
    require(Index(table.trends.followed.size()) == n, "followed has the wrong shape");
    return table;
}

inline Loss make_loss(const Geometry& geometry, py::handle table) {
    const Index points = geometry.misfit.points();
    const float* rows = input(table, "loss", {ANY, points});
    require(py::len(table) == 2 || py::len(table) == 3, "loss must have 2 or 3 rows");
    return {rows, rows + points, py::len(table) == 3 ? rows + 2 * points : nullptr};
}

inline float* optional_output(py::handle object, const char* name, std::initializer_list<Index> shape) {
    return object.is_none() ? nullptr : output(object, name, shape);
}

// Returns the loss. Either gradient may be None, and the second needs the first.
inline double evaluate_image(Likelihood& self, int threads, py::handle flux, py::handle mix, py::handle table,
                             py::handle of_flux, py::handle of_mix) {
    const Index n = self.geometry.fourier.npix, samples = self.geometry.samples();
    const float *image = input(flux, "flux", {n, n}), *mixed = input(mix, "mix", {3, samples});
    const Loss loss = make_loss(self.geometry, table);
    float *g = optional_output(of_flux, "of_flux", {n, n}), *h = optional_output(of_mix, "of_mix", {3, samples});
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    const double value = self.evaluate(team, image, mixed, loss);
    if (g) self.gradient(team, 1, g, h);
    return value;
}

// Writes the visibilities and, unless `of_flux` is None, the gradients of their sum times `slopes`.
inline void transform_image(Likelihood& self, int threads, py::handle flux, py::handle mix, py::handle visibilities,
                            py::handle slopes, py::handle of_flux, py::handle of_mix) {
    const Index n = self.geometry.fourier.npix, samples = self.geometry.samples();
    const float *image = input(flux, "flux", {n, n}), *mixed = input(mix, "mix", {3, samples});
    float* out = output(visibilities, "visibilities", {samples, 2});
    float *g = optional_output(of_flux, "of_flux", {n, n}), *h = optional_output(of_mix, "of_mix", {3, samples});
    const float* given = g ? input(slopes, "slopes", {samples, 2}) : nullptr;
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    self.transform(team, image, mixed,
                   [&](Index s, Complex total) INLINE_LAMBDA { store_pairs(out, s, samples, total); });
    if (g)
        self.pull_back(
            team, [&](Index s) INLINE_LAMBDA { return load_pairs(given, s, samples); }, g, h);
}

// Returns the loss of given visibilities. Their gradient may be None.
inline double evaluate_samples(Likelihood& self, int threads, py::handle visibilities, py::handle table,
                               py::handle of_visibilities) {
    const float* given = input(visibilities, "visibilities", {self.geometry.samples(), 2});
    const Loss loss = make_loss(self.geometry, table);
    float* g = optional_output(of_visibilities, "of_visibilities", {self.geometry.samples(), 2});
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    self.misfit.set(team, given);
    const double value = self.misfit.evaluate(team, loss);
    if (g) self.misfit.gradient(team, given, g);
    return value;
}

// Writes the observables and, unless `of_visibilities` is None, the gradient of their sum times `slopes`.
inline void observe_samples(Likelihood& self, int threads, py::handle visibilities, py::handle values,
                            py::handle slopes, py::handle of_visibilities) {
    const Index points = self.geometry.misfit.points();
    const float* given = input(visibilities, "visibilities", {self.geometry.samples(), 2});
    float* out = output(values, "values", {points});
    float* g = optional_output(of_visibilities, "of_visibilities", {self.geometry.samples(), 2});
    const float* of_values = g ? input(slopes, "slopes", {points}) : nullptr;
    const py::gil_scoped_release release;
    Team team(checked_threads(threads));
    self.misfit.set(team, given);
    self.misfit.observe(team, out, of_values);
    if (g) self.misfit.gradient(team, given, g);
}

inline void bind_likelihood(py::module_& module) {
    py::class_<Geometry>(module, "Geometry", py::module_local())
        .def(py::init([](int npix, py::handle east, py::handle north, py::handle corner, py::handle taps,
                         const std::vector<float>& nodes, const std::vector<py::tuple>& links, bool low_cp_approx) {
            FourierPlan fourier = make_fourier(npix, east, north, corner, taps);
            require(!nodes.empty() && fourier.samples % nodes.size() == 0, "every sample needs as many nodes");
            MisfitPlan misfit{fourier.samples / Index(nodes.size()), {}, low_cp_approx};
            for (const py::tuple& table : links) misfit.tables.push_back(make_links(table, misfit.samples));
            return new Geometry{std::move(fourier), std::move(misfit), nodes};
        }));

    py::class_<Likelihood>(module, "Likelihood", py::module_local())
        .def(py::init<const Geometry&, bool>(), py::arg("geometry"), py::arg("mirrored") = false,
             py::keep_alive<1, 2>())
        .def("evaluate", evaluate_image)
        .def("transform", transform_image)
        .def("evaluate_samples", evaluate_samples)
        .def("observe_samples", observe_samples);
}

}  // namespace organic
