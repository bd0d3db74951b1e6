// Threads that share one run. They live for one call from Python, so a forked child inherits none.
#pragma once

#include <atomic>
#include <thread>

#include "simd.h"

namespace organic {

// Denormal numbers, which faint pixels produce, are many times slower on x86 and change nothing that matters.
struct FlushDenormals {
#if defined(__SSE2__)
    const unsigned saved = _mm_getcsr();
    FlushDenormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#else
    FlushDenormals() {}
#endif
};

class Team {
  public:
    explicit Team(int threads) {
        try {
            for (int member = 1; member < threads; ++member) helpers.emplace_back([this, member] { serve(member); });
        } catch (...) {
            dismiss();
            throw;
        }
    }
    ~Team() { dismiss(); }

    int size() const { return int(helpers.size()) + 1; }

    // Calls work(begin, end, member) on even shares of [0, count), and waits for all. `work` must not throw.
    template <class Work>
    void split(Index count, Work&& work) {
        const auto share = [&, n = size()](int member) {
            const Index begin = count * member / n, end = count * (member + 1) / n;
            if (begin < end) work(begin, end, member);
        };
        task = &share;
        call = [](const void* task, int member) { (*static_cast<decltype(&share)>(task))(member); };
        busy = size() - 1;
        ++round;
        call(task, 0);
        wait_until([&] { return busy == 0; });
    }

    template <class Work>
    void each(Index count, Work&& work) {
        split(count, [&](Index begin, Index end, int) {
            for (Index i = begin; i < end; ++i) work(i);
        });
    }

    // Calls work(i) at each vector of `count` elements, and adds up the lanes of what it returns. The terms are
    // grouped in fixed chunks, so that the sum does not depend on the team's size.
    template <class Work>
    double total(Index count, Work&& work) {
        constexpr Index CHUNK = 512;
        partial.resize(ceil_div(count, CHUNK));
        each(partial.size(), [&](Index chunk) {
            Vec terms{};
            for (Index i = chunk * CHUNK; i < std::min(count, (chunk + 1) * CHUNK); i += LANES) terms += work(i);
            partial[chunk] = sum(terms);
        });
        double result = 0;
        for (float term : partial) result += term;
        return result;
    }

  private:
    // Phases last tens of microseconds, too short to sleep between. Yielding keeps a busy machine usable.
    template <class Ready>
    static void wait_until(Ready ready) {
        for (int spins = 0; !ready();) {
            if (spins == 200) {
                std::this_thread::yield();
            } else {
                ++spins;
#if defined(__SSE2__)
                _mm_pause();
#endif
            }
        }
    }

    void serve(int member) {
        const FlushDenormals flush;
        for (uint64_t served = 0;; ++served) {
            wait_until([&] { return round != served; });
            if (!call) return;
            call(task, member);
            --busy;
        }
    }

    void dismiss() {
        call = nullptr;
        ++round;
        for (auto& helper : helpers) helper.join();
    }

    const FlushDenormals flush;
    std::vector<std::thread> helpers;
    std::vector<float> partial;
    const void* task = nullptr;
    void (*call)(const void*, int) = nullptr;
    alignas(64) std::atomic<uint64_t> round{0};
    alignas(64) std::atomic<int> busy{0};
};

// Working memory: a part that the team shares, and a part for each member. It grows in the first step, then stays.
struct Scratch {
    Buffer<> shared;
    std::vector<Buffer<>> own;

    void reserve(const Team& team, Index shared_size, Index own_size) {
        if (Index(shared.size()) < shared_size) shared.resize(shared_size);
        if (int(own.size()) < team.size()) own.resize(team.size());
        for (auto& buffer : own)
            if (Index(buffer.size()) < own_size) buffer.resize(own_size);
    }
};

}  // namespace organic
