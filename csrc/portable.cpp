#include "module.h"

// The modules that this processor can run, fastest first.
static std::vector<std::string> instruction_sets() {
    std::vector<std::string> sets{"portable"};
#if defined(__x86_64__)
    const auto add = [&](bool supported, const char* name) {
        if (supported) sets.insert(sets.begin(), name);
        return supported;
    };
    if (add(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), "avx2") &&
        add(__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq"),
            "avx512")) {
#if __GNUC__ >= 10 || __clang_major__ >= 10
        add(__builtin_cpu_supports("avx512bf16"), "avx512bf16");
#endif
    }
#endif
    return sets;
}

PYBIND11_MODULE(_portable, module) {
    organic::bind(module);
    module.def("instruction_sets", instruction_sets);
}
