// NumPy arrays as raw buffers. Nothing is converted or copied: a wrong dtype, shape or stride raises.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>

#include "adam.h"

namespace organic {

namespace py = pybind11;

constexpr Index ANY = -1;

inline void require(bool condition, const std::string& message) {
    if (!condition) throw std::invalid_argument(message);
}

template <class T>
py::array checked(py::handle object, const char* name, std::initializer_list<Index> shape) {
    if (!py::isinstance<py::array_t<T, py::array::c_style>>(object))
        throw py::type_error(std::string(name) + " must be a C-contiguous array of " +
                             std::string(py::str(py::dtype::of<T>())));
    const auto array = py::reinterpret_borrow<py::array>(object);
    const auto fits = [](Index wanted, Index actual) { return wanted == ANY || wanted == actual; };
    if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), fits))
        throw std::invalid_argument(std::string(name) + " has the wrong shape");
    return array;
}

template <class T = float>
const T* input(py::handle object, const char* name, std::initializer_list<Index> shape) {
    return static_cast<const T*>(checked<T>(object, name, shape).data());
}

inline float* output(py::handle object, const char* name, std::initializer_list<Index> shape) {
    return static_cast<float*>(checked<float>(object, name, shape).mutable_data());
}

inline Buffer<> padded_copy(const float* values, Index count, Index padded) {
    Buffer<> copy(padded);
    std::copy_n(values, count, copy.begin());
    return copy;
}

// One row of values, or three with Adam's moments, or four with AMSGrad's maximum.
inline Parameters parameters(py::handle object, const char* name, Index size) {
    float* p = output(object, name, {ANY, size});
    const Index rows = py::len(object);
    require(rows == 1 || rows == 3 || rows == 4, std::string(name) + " must have 1, 3 or 4 rows");
    return {p, rows > 1 ? p + size : nullptr, rows > 1 ? p + 2 * size : nullptr, rows > 3 ? p + 3 * size : nullptr};
}

}  // namespace organic
