#include "module.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// The modules that this processor can run, fastest first. It asks the processor itself: __builtin_cpu_supports needs a
// library that Clang does not link on Windows.
static std::vector<std::string> instruction_sets() {
    std::vector<std::string> sets{"portable"};
#if defined(__x86_64__)
    const auto all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !all(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return sets;
    // The operating system must save the wide registers too.
    constexpr unsigned YMM = 0x06, ZMM = 0xe6;
    asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !all(b, bit_AVX2) || !all(saved, YMM)) return sets;
    sets.insert(sets.begin(), "avx2");
    if (!all(b, bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ) || !all(saved, ZMM)) return sets;
    sets.insert(sets.begin(), "avx512");
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && all(a, bit_AVX512BF16))
        sets.insert(sets.begin(), "avx512bf16");
#endif
    return sets;
}

PYBIND11_MODULE(_portable, module) {
    organic::bind(module);
    module.def("instruction_sets", instruction_sets);
}
