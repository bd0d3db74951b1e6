// The reconstruction's side of the Python module; backends/cpu/ is its only caller.
#pragma once

#include <pybind11/stl.h>

#include "bind_likelihood.h"
#include "step.h"

namespace organic {

inline void check_widths(int npix, const std::vector<int>& widths, int halvings) {
    require(halvings >= 1 && halvings <= 8 && npix >= 2 && npix <= 1024 && npix % (1 << halvings) == 0,
            "npix does not suit the number of layers");
    for (int width : widths) require(width > 0 && width <= 4096 && width % 16 == 0, "widths must be multiples of 16");
}

// From a GeneratorSpec.
inline GeneratorShape make_shape(py::handle spec) {
    const GeneratorShape shape{spec.attr("npix").cast<int>(), spec.attr("widths").cast<std::vector<int>>(),
                               spec.attr("slope").cast<float>(), spec.attr("norm_eps").cast<float>(),
                               spec.attr("output_kernel").cast<int>()};
    check_widths(shape.npix, shape.widths, shape.depth());
    require(shape.output_kernel == 2 || shape.output_kernel == 3 || shape.output_kernel == 5,
            "output_kernel must be 2, 3 or 5");
    return shape;
}

// In the order of layout.discriminator_weights.
template <class T, class Read>
DiscriminatorArrays<T> discriminator_arrays(Index npix, const std::vector<int>& widths, const py::tuple& given,
                                            Read read) {
    const int depth = widths.size();
    DiscriminatorArrays<T> arrays{read(given[0], "first", {3, 3, widths[0]}),
                                  read(given[1], "biases", {std::accumulate(widths.begin(), widths.end(), 0)}),
                                  read(given[2], "dense", {(npix * npix >> 2 * depth) * widths.back()}),
                                  {}};
    for (int l = 1; l < depth; ++l)
        arrays.convs.push_back(read(given[2 + l], "convs", {strided_weight_count(widths[l], widths[l - 1])}));
    return arrays;
}

// From layout.discriminator.
inline DiscriminatorWeights make_discriminator(int npix, const py::tuple& given) {
    const auto widths = given[0].attr("widths").cast<std::vector<int>>();
    check_widths(npix, widths, widths.size());
    return {discriminator_arrays<const float>(npix, widths, given[1], input<float>), widths,
            given[0].attr("slope").cast<float>(), given[2].cast<float>()};
}

inline Run make_run(const Stepper& stepper, const py::dict& given) {
    const Model& model = stepper.model;
    const Geometry& geometry = stepper.likelihood.geometry;
    Run run{};
    run.convs = parameters(given["convs"], "convs", model.shape.conv_at(model.shape.depth() + 1));
    run.norms = parameters(given["norms"], "norms", model.shape.norm_at(model.shape.depth() + 1));
    run.output = parameters(given["output"], "output", model.shape.output_count());
    run.latent = parameters(given["latent"], "latent", round_up(model.latent, 16));
    run.features = parameters(given["features"], "features", model.shape.features());
    run.free = Index(py::len(given["mix"])) - 1;
    require(run.free >= 0, "mix is empty");
    run.mix = input(given["mix"], "mix", {1 + run.free, 3, geometry.samples()});
    run.shifts = parameters(given["shifts"], "shifts", round_up(run.free, 16));
    run.limits = input(given["limits"], "limits", {2, round_up(run.free, 16)});
    if (given.contains("collapse")) run.collapse = input(given["collapse"], "collapse", {2, POLES});
    if (given.contains("sums")) run.sums = output(given["sums"], "sums", {POLES, model.shape.features()});
    run.loss = make_loss(geometry, given["loss"]);
    run.mu = *input(given["mu"], "mu", {1});
    require(run.mu == 0 || model.discriminator, "mu needs a discriminator");
    return run;
}

// From a backends.interface.Stage.
inline Stage make_stage(py::handle given) {
    const auto number = [](py::handle owner, const char* name) { return owner.attr(name).cast<double>(); };
    const py::object rates = given.attr("rates");
    const double beta1 = number(given, "beta1"), beta2 = number(given, "beta2");
    Stage stage{};
    stage.latent = number(rates, "latent"), stage.features = number(rates, "features") + number(rates, "dense");
    stage.convs = number(rates, "convs"), stage.norms = number(rates, "norms"), stage.output = number(rates, "output");
    stage.shifts = number(rates, "sparco");
    stage.optimiser = {float(beta1), float(1 - beta1), float(beta2), float(1 - beta2), float(number(given, "eps"))};
    stage.own_statistics = given.attr("norm").cast<std::string>() == "image";
    stage.log_data = given.attr("log_data").cast<bool>();
    stage.latent_penalty = number(given, "latent_penalty");
    return stage;
}

inline void bind_networks(py::module_& module) {
    py::class_<Model>(module, "Model", py::module_local())
        .def(py::init(
                 [](py::handle spec, py::handle dense, py::handle statistics, const std::optional<py::tuple>& critic) {
                     Model model{make_shape(spec), spec.attr("latent").cast<int>(), nullptr, nullptr, {}};
                     const GeneratorShape& shape = model.shape;
                     require(model.latent > 0, "latent must be positive");
                     model.dense = input(dense, "dense", {ceil_div(shape.features(), 64), model.latent, 64});
                     model.statistics = input(statistics, "statistics", {shape.norm_at(shape.depth() + 1)});
                     if (critic) model.discriminator = make_discriminator(shape.npix, *critic);
                     return model;
                 }),
             py::keep_alive<1, 3>(), py::keep_alive<1, 4>(), py::keep_alive<1, 5>());

    py::class_<Stepper>(module, "Stepper", py::module_local())
        .def(py::init([](const Model& model, const Geometry& geometry) {
                 require(model.shape.npix == geometry.fourier.npix, "the model and the geometry differ in npix");
                 return new Stepper(model, geometry);
             }),
             py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
        .def("render",
             [](Stepper& self, int threads, const py::dict& state, bool own_statistics, py::handle flux) {
                 const Run run = make_run(self, state);
                 float* out = output(flux, "flux", {self.model.shape.npix, self.model.shape.npix});
                 const py::gil_scoped_release release;
                 Team team(checked_threads(threads));
                 self.render(team, run, own_statistics, out);
             })
        .def("advance", [](Stepper& self, int threads, const py::dict& state, py::handle settings, py::handle scales,
                           py::handle masks, py::handle losses) {
            const Run run = make_run(self, state);
            const Stage stage = make_stage(settings);
            const Index count = py::len(scales);
            Index mask_size = 0;
            if (run.mu != 0)
                for (int width : self.model.discriminator->widths) mask_size += width;
            const float* scale = input(scales, "scales", {count});
            const float* mask = mask_size ? input(masks, "masks", {count, mask_size}) : nullptr;
            float* out = output(losses, "losses", {count, 2});
            const py::gil_scoped_release release;
            Team team(checked_threads(threads));
            self.advance(team, run, stage, count, scale, mask, mask_size, out);
        });
}

}  // namespace organic
