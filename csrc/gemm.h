// The one register-blocked product behind every convolution and Fourier transform.
#pragma once

#include "team.h"

namespace organic {

constexpr int MAX_ROWS = REGISTERS == 32 ? 12 : 6;  // with two vectors a row, as many sums as registers allow
constexpr int PANEL = 2 * LANES;

// c[row][column] = sum over k < depth of a(row, k) * b[k][column]. With Run = 1, a(row, k) is a[k * a_step + row].
// Otherwise a holds runs of words: a(row, k) is a[k / Run * a_step + row * Run + k % Run].
struct Operands {
    const float* a;
    Index a_step;
    const float* b;
    Index b_step;
    float* c;
    Index c_step;
    Index depth;
};

template <class F, int Run, int Rows, int Vectors>
__attribute__((noinline)) void micro_kernel(const Operands& o) {
    Vec total[Rows][Vectors] = {};
    const float *a = o.a, *b = o.b;
    for (Index left = o.depth; left > 0; left -= Run, a += o.a_step) {
        UNROLL_TWICE for (int k = 0; k < Run; ++k, b += o.b_step) {
            Vec columns[Vectors];
            UNROLL for (int j = 0; j < Vectors; ++j)
                columns[j] = load(b + j * LANES);
            UNROLL for (int i = 0; i < Rows; ++i) {
                const Vec word = splat(a[i * Run + k]);
                UNROLL for (int j = 0; j < Vectors; ++j)
                    total[i][j] = F::dot(total[i][j], word, columns[j]);
            }
        }
    }
    UNROLL for (int i = 0; i < Rows; ++i)
        UNROLL for (int j = 0; j < Vectors; ++j)
            store(o.c + i * o.c_step + j * LANES, total[i][j]);
}

using Kernel = void (*)(const Operands&);

// The kernel for up to MAX_ROWS rows, and for one vector of columns or, if there are more, two.
template <class F, int Run, int Rows = MAX_ROWS>
Kernel kernel_for(Index rows, Index columns) {
    if constexpr (Rows > 1)
        if (rows < Rows) return kernel_for<F, Run, Rows - 1>(rows, columns);
    return columns > LANES ? micro_kernel<F, Run, Rows, 2> : micro_kernel<F, Run, Rows, 1>;
}

// Splits `count` rows into the fewest blocks that the kernel takes, as evenly as it can.
struct RowBlocks {
    Index count, blocks, most;
    explicit RowBlocks(Index count) : count(count), blocks(ceil_div(count, MAX_ROWS)), most(ceil_div(count, blocks)) {}
    Index first(Index block) const { return count * block / blocks; }
    Index rows(Index block) const { return first(block + 1) - first(block); }
};

// Rows are padded with zeros to whole vectors.
struct Matrix {
    Index rows, columns, pitch;
    Buffer<> values;
    Matrix(Index rows, Index columns)
        : rows(rows), columns(columns), pitch(round_up(columns)), values(rows * pitch + LANES) {}
    float* operator[](Index row) { return &values[row * pitch]; }
    const float* operator[](Index row) const { return &values[row * pitch]; }
};

// c = transpose(a) b, in fp32.
inline void transposed_product(Team& team, const Matrix& a, const Matrix& b, Matrix& c) {
    const RowBlocks rows(a.columns);
    team.each(ceil_div(b.pitch, PANEL) * rows.blocks, [&](Index item) {
        const Index column = item / rows.blocks * PANEL, block = item % rows.blocks, row = rows.first(block);
        kernel_for<Fp32, 1>(rows.rows(block), b.pitch - column)(
            {a[0] + row, a.pitch, b[0] + column, b.pitch, c[row] + column, c.pitch, a.rows});
    });
}

}  // namespace organic
