// Small programs for nvcc and clang. test_programs.py has what each should compute.

#ifdef __clang__  // It compiles without CUDA's headers, so these stand in for them.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __syncwarp() __nvvm_bar_warp_sync(~0u)
#define __syncthreads_count __nvvm_bar0_popc
#define __threadfence __nvvm_membar_gl
#define __shfl_xor_sync(mask, value, lanes) __nvvm_shfl_sync_bfly_i32(mask, value, lanes, 31)
#define __shfl_up_sync(mask, value, delta) __nvvm_shfl_sync_up_i32(mask, value, delta, 0)
#define __ballot_sync __nvvm_vote_ballot_sync
#define __popc __builtin_popcount
#define __clzll __builtin_clzll
#define atomicAdd __nvvm_atom_add_gen_i
#define atomicMax __nvvm_atom_max_gen_i
#define atomicCAS __nvvm_atom_cas_gen_i
#define atomicExch __nvvm_atom_xchg_gen_i
#define sqrt __builtin_sqrt
#define floor __builtin_floor
#define fabs __builtin_fabs
#include <__clang_cuda_builtin_vars.h>
#endif

#define KERNEL extern "C" __global__ void
#define CALLED __device__ __attribute__((noinline))

static __device__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL collatz(const int *x, int *y, int n) {
    for (int i = position(); i < n; i += gridDim.x * blockDim.x) {
        int steps = 0;
        for (long long value = x[i] % 50 + 1; value != 1; steps++) {
            if (steps == 40) break;
            if (value % 2 == 0) { value /= 2; continue; }
            value = 3 * value + 1;
        }
        y[i] = steps;
    }
}

KERNEL block_sums(const int *x, int *y, int n) {
    extern __shared__ int partial[];
    int total = 0;
    for (int i = position(); i < n; i += gridDim.x * blockDim.x)
        if (x[i] % 3) total += x[i];
    for (int lanes = 16; lanes; lanes /= 2) total += __shfl_xor_sync(~0u, total, lanes);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = total;
    __syncthreads();
    if (threadIdx.x) return;
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) total += partial[warp];
    y[blockIdx.x] = total;
}

KERNEL warp_scan(const int *x, int *y, int n) {
    __shared__ int sums[64];
    int value = x[position()], lane = threadIdx.x % 32;
    for (int delta = 1; delta < 32; delta *= 2) {
        int below = __shfl_up_sync(~0u, value, delta);
        if (lane >= delta) value += below;
    }
    sums[threadIdx.x] = value;
    __syncwarp();
    y[position()] = sums[threadIdx.x ^ 31];
}

KERNEL count_odd(const int *x, int *y, int n) {
    int odd = x[position()] & 1;
    y[position()] = 100 * __syncthreads_count(odd) + __popc(__ballot_sync(~0u, odd));
}

KERNEL histogram(const int *x, int *y, int n) {
    __shared__ int bins[16];
    if (threadIdx.x < 16) bins[threadIdx.x] = 0;
    __syncthreads();
    if (position() < n) {
        atomicAdd(&bins[x[position()] % 16], 1);
        atomicMax(&y[16], x[position()]);
    }
    __syncthreads();
    if (threadIdx.x < 16) atomicAdd(&y[threadIdx.x], bins[threadIdx.x]);
}

KERNEL locked_sum(const int *x, int *y, int n) {
    if (position() % 16) return;
    while (atomicCAS(&y[1], 0, 1)) {}
    *(volatile int *)y += x[position()];
    __threadfence();
    atomicExch(&y[1], 0);
}

KERNEL sort_eights(const int *x, int *y, int n) {
    if (8 * position() + 8 > n) return;
    int kept[8];
    for (int count = 0; count < 8; count++) {
        int value = x[8 * position() + count], place = count;
        for (; place > 0 && kept[place - 1] > value; place--) kept[place] = kept[place - 1];
        kept[place] = value;
    }
    for (int i = 0; i < 8; i++) y[8 * position() + i] = kept[i];
}

struct Mixed { char small; double real; short pair[2]; };
CALLED Mixed stir(Mixed mixed, int which) {
    mixed.pair[which] += mixed.small;
    mixed.real *= 0.5;
    return mixed;
}
CALLED int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
CALLED int twice(int n) { return 2 * n; }
__device__ int (*choices[2])(int) = {fibonacci, twice};

KERNEL calls(const int *x, int *y, int n) {
    int value = x[position()];
    Mixed mixed = stir({char(value % 100), 4.0 * value, {1, -2}}, value & 1);
    y[position()] = int(mixed.real) + mixed.pair[0] * mixed.pair[1] + choices[value >> 3 & 1](value & 7);
}

__constant__ short primes[5] = {2, 3, 5, -7, 11};
__device__ int squares[4] = {0, 1, 4, 9};
__device__ int *from_one = &squares[1];
CALLED int fetch(const int *from) { return *from; }

KERNEL any_space(const int *x, int *y, int n) {
    __shared__ int negated[64];
    int value = x[position()], own = value + 1;
    negated[threadIdx.x] = -value;
    __syncthreads();
    const int *from[4] = {&own, &negated[63 - threadIdx.x], x, from_one + value % 3};
    y[position()] = fetch(from[value % 4]) * primes[value % 5];
}

KERNEL cases(const int *x, int *y, int n) {
    int value = x[position()];
    switch (value % 9) {
    case 0: value += 7; break;
    case 1: value = value / 7;  // Falls through.
    case 2: value ^= 0x55; break;
    case 3: return;
    case 4: value = -value >> 2; break;
    case 5: value = value % 11; break;
    case 6: value = (signed char)value; break;
    case 7: value = (unsigned short)(value * 999); break;
    }
    y[position()] = value;
}

// The loop has two ways in, and its threads must still come together for the shuffle.
KERNEL tangle(const int *x, int *y, int n) {
    int value = x[position()] % 20, total = 0;
    if (value & 1) goto inside;
    while (value > 0) {
        total += value;
    inside:
        total += 1;
        value -= 3;
    }
    y[position()] = __shfl_xor_sync(~0u, total, 1);
}

KERNEL wide(const int *x, int *y, int n) {
    unsigned long long value = x[position()] * 0x9E3779B97F4A7C15ull | 1;
    unsigned long long high = (unsigned __int128)value * value >> 64;
    value = (value << 13 | value >> 51) / (x[position()] + 1) + high % 1000003;
    y[position()] = (value ^ value >> 32) + __clzll(value | 1);
}

KERNEL reals(const int *x, int *y, int n) {
    float ratio = float(x[position()]) / 7.0f;
    y[position()] = int(floor(sqrt(fabs(double(ratio) - 60.0)) * 1024.0));
}

struct alignas(16) Four { int part[4]; };
KERNEL reverse_fours(const int *x, int *y, int n) {
    if (4 * position() + 4 > n) return;
    Four four = ((const Four *)x)[position()];
    ((Four *)y)[position()] = {{four.part[3], four.part[2], four.part[1], four.part[0]}};
}

KERNEL transpose(const int *x, int *y, int n) {
    __shared__ int tile[8][9];
    tile[threadIdx.y][threadIdx.x] = x[(8 * blockIdx.y + threadIdx.y) * 16 + 8 * blockIdx.x + threadIdx.x];
    __syncthreads();
    y[(8 * blockIdx.x + threadIdx.y) * 24 + 8 * blockIdx.y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
