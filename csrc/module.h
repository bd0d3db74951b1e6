// The Python module. setup.py compiles it once for each instruction set, and backends/cpu/kernels.py chooses.
#pragma once

#include "bind_descent.h"
#include "bind_training.h"

namespace organic {

// Runs the micro-kernel on operands that stay in the first cache, and returns the operations done: the core's peak.
inline double spin(Index repeats) {
    constexpr Index DEPTH = 128;
    const Buffer<> a(DEPTH * MAX_ROWS, 0.3f), b(DEPTH * PANEL, 0.7f);
    Buffer<> c(MAX_ROWS * PANEL);
    for (Index i = 0; i < repeats; ++i)
        micro_kernel<Format, 1, MAX_ROWS, 2>({a.data(), MAX_ROWS, b.data(), PANEL, c.data(), PANEL, DEPTH});
    return 2.0 * repeats * DEPTH * MAX_ROWS * PANEL * Format::DEPTH;
}

inline void bind(py::module_& module) {
    bind_likelihood(module);
    bind_descent(module);
    bind_networks(module);
    bind_training(module);
    module.def("spin", spin, py::call_guard<py::gil_scoped_release>());
}

}  // namespace organic
