#include "module.h"

PYBIND11_MODULE(_avx2, module) { organic::bind(module); }
