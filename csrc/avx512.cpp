#include "module.h"

PYBIND11_MODULE(_avx512, module) { organic::bind(module); }
