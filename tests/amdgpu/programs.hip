#include "prelude.h"

template <int control, int rows = 15> INLINE f32 add_moved(f32 x) {
  return x + __builtin_amdgcn_update_dpp(0.f, x, control, rows, 15, false);
}

INLINE f32 wave_sum(f32 x) {
  x = add_moved<0xb1>(x);      // Neighbours.
  x = add_moved<0x4e>(x);      // Quads.
  x = add_moved<0x141>(x);     // Half rows, by mirror.
  x = add_moved<0x140>(x);     // Rows.
  x = add_moved<0x142, 10>(x); // Each even row into the next.
  x = add_moved<0x143, 12>(x);
  return __builtin_bit_cast(f32, __builtin_amdgcn_readlane(__builtin_bit_cast(i32, x), 63));
}

KERNEL row_sums(const f16 *x, f32 *sums, u64 columns) {
  SHARED f32 partial[16];
  f32 total = 0;
  for (u64 i = THREAD; i < columns; i += THREADS) total += x[BLOCK * columns + i];
  total = wave_sum(total);
  if (THREAD % 64 == 0) partial[THREAD / 64] = total;
  barrier();
  if (THREAD) return;
  for (u32 wave = 1; wave < THREADS / 64; wave++) total += partial[wave];
  sums[BLOCK] = total;
}

KERNEL wave_scans(const i32 *x, i32 *scan, i32 *largest, u64 *odd) {
  u32 lane = __builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0));
  i32 total = x[INDEX], most = total;
  odd[INDEX] = __builtin_amdgcn_ballot_w64(total & 1);
  for (u32 step = 1; step < 64; step *= 2) {
    i32 below = __builtin_amdgcn_ds_bpermute((lane - step) * 4, total);
    if (lane >= step) total += below;
    most = __builtin_elementwise_max(most, __builtin_amdgcn_ds_bpermute((lane ^ step) * 4, most));
  }
  scan[INDEX] = total;
  largest[INDEX] = most;
}

// Tiles of 16 by 16, through LDS, over a grid of two dimensions.
KERNEL multiply(const f64 *a, const f64 *b, f64 *c, i32 n) {
  SHARED f64 left[16][16], right[16][17];
  i32 x = THREAD, y = __builtin_amdgcn_workitem_id_y();
  i32 column = BLOCK * 16 + x, row = __builtin_amdgcn_workgroup_id_y() * 16 + y;
  f64 total = 0;
  for (i32 start = 0; start < n; start += 16) {
    left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
    right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
    barrier();
    for (i32 k = 0; k < 16; k++) total += left[y][k] * right[k][x];
    barrier();
  }
  if (row < n && column < n) c[row * n + column] = total;
}

KERNEL reverse(vec<u32, 4> *x) {
  extern SHARED vec<u32, 4> held[];
  held[THREAD] = x[INDEX];
  barrier();
  x[INDEX] = held[THREADS - 1 - THREAD].wzyx;
}

KERNEL collatz(const u32 *start, u32 *steps) {
  u32 count = 0;
  for (u64 x = start[INDEX]; x != 1; count++) x = x % 2 ? 3 * x + 1 : x / 2;
  steps[INDEX] = count;
}

#define ATOMIC(verb, place, value) __hip_atomic_fetch_##verb(place, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)

KERNEL atomics(const u8 *x, u32 *histogram, i32 *extremes, f32 *singles, f64 *doubles, u64 *wide, u32 *tickets) {
  SHARED u32 counts[64];
  SHARED f32 block_total;
  if (THREAD < 64) counts[THREAD] = 0;
  if (THREAD == 0) block_total = 0;
  barrier();
  i32 value = x[INDEX];
  ATOMIC(add, &counts[value / 4], 1u);
  ATOMIC(add, &block_total, (f32)value);
  ATOMIC(min, extremes, value - 100);
  ATOMIC(max, extremes + 1, value - 100);
  ATOMIC(xor, extremes + 2, value);
  ATOMIC(add, doubles + value % 2, (f64)value);
  ATOMIC(max, singles + 1 + THREAD % 64, (f32)value); // A loop of compare and swap.
  ATOMIC(add, wide, (u64)value << 30);
  tickets[INDEX] = __builtin_amdgcn_atomic_inc32(histogram + 64, 99, __ATOMIC_SEQ_CST, "agent");
  barrier();
  if (THREAD < 64) ATOMIC(add, histogram + THREAD, counts[THREAD]);
  if (THREAD == 0) ATOMIC(add, singles, block_total);
}

// The first block waits for the last.
KERNEL handshake(u32 *flag, u32 last) {
  if (BLOCK == 0) {
    while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {}
    flag[2] = flag[1];
  }
  asm volatile("");
  if (BLOCK == last) {
    flag[1] = 42;
    __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  }
}

__attribute__((constant)) i16 primes[] = {2, 3, 5, 7, -11};
__attribute__((constant)) const char greeting[] = "a;\"b\n#//\377";
DEVICE i32 launches = 5;
CALLED i32 fibonacci(i32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
CALLED i32 prime(i32 n) { return primes[n % 5]; }
CALLED i32 letter(i32 n) { return (u8)greeting[n]; }
DEVICE i32 (*choices[])(i32) = {fibonacci, prime, letter};

KERNEL calls(const i32 *x, i32 *y) { y[INDEX] = choices[INDEX % 3](x[INDEX]); }
KERNEL count_launches(i32 *y) { *y = launches++; }

// One pointer reaches scratch, LDS or global memory, by lane.
CALLED void bump(i32 *place, i32 by) { *place += by; }
KERNEL generic(i32 *x, i32 *y) {
  SHARED i32 shared[128];
  i32 own = 1000;
  shared[THREAD] = 2000;
  bump(THREAD % 3 == 0 ? &own : THREAD % 3 == 1 ? shared + THREAD : x + INDEX, THREAD);
  y[INDEX] = own + shared[THREAD];
}

KERNEL sort_privately(i16 *x, i32 n) {
  i16 held[300];
  for (i32 i = 0; i < n; i++) {
    i32 j = i;
    i16 value = x[INDEX * n + i];
    for (; j > 0 && held[j - 1] > value; j--) held[j] = held[j - 1];
    held[j] = value;
  }
  for (i32 i = 0; i < n; i++) x[INDEX * n + i] = held[i];
}

KERNEL index_registers(const vec<i32, 32> *x, i32 *y, i32 from, i32 to) {
  vec<i32, 32> held = x[INDEX], common = x[0];
  held[to] = -1;
  common[to] = from;
  y[INDEX] = held[from] + held[THREAD % 32] + common[from];
}

// Too few registers for what it holds, so it spills.
extern "C" __attribute__((global, amdgpu_num_vgpr(24), amdgpu_flat_work_group_size(1, 64))) void spill(volatile i32 *x) {
  i32 held[60];
#pragma unroll
  for (i32 i = 0; i < 60; i++) held[i] = x[i * 64 + THREAD];
#pragma unroll
  for (i32 i = 0; i < 60; i++) x[i * 64 + THREAD] = held[59 - i];
}

struct Block {
  u8 small;
  f64 wide;
  i16 list[6];
};
KERNEL by_value(u8 flag, Block block, f64 *y) { y[THREAD] = flag + block.small + block.wide + block.list[THREAD % 6]; }

KERNEL masked_copy(f32 *x, f32 *y, i32 loaded, i32 stored) {
  auto from = __builtin_amdgcn_make_buffer_rsrc(x, 0, loaded * 4, 0x27000);
  auto to = __builtin_amdgcn_make_buffer_rsrc(y, 0, stored * 4, 0x27000);
  __builtin_amdgcn_raw_buffer_store_b128(__builtin_amdgcn_raw_buffer_load_b128(from, INDEX * 16, 0, 0), to, INDEX * 16, 0, 0);
}

KERNEL neighbours(const f16 *x, f16 *y) { y[INDEX] = x[INDEX] + x[(u64)INDEX + 1]; }
