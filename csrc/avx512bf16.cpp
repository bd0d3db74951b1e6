#include "module.h"

PYBIND11_MODULE(_avx512bf16, module) { organic::bind(module); }
