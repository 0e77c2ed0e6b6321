#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Define this as nothing in one file to export the functions, as another language needs.
#ifndef KGEN_API
#define KGEN_API static inline
#endif

// A call goes through its steps twice, so that it launches nothing unless all of them are sound.
typedef enum { KGEN_MEASURING, KGEN_CHECKING, KGEN_LAUNCHING } kgen_pass;

typedef struct {
    kgen_pass pass;
    int is_repeat, skips;  // A repeat skips the launches of a stage that only prepares the workspace.
    const char *error;
    void *const *functions;
    void *stream;
    int64_t workspace, workspace_bytes, workspace_used;
} kgen_call;

typedef struct {
    int64_t grid[3], block[3], shared_bytes;
    int overlaps;
} kgen_geometry;

typedef struct {
    int64_t address, bytes, alignment;
    const char *if_misplaced, *if_overlapping;  // The second is NULL for an array that is only read.
} kgen_array;

typedef struct {
    const char *name;
    int has_dynamic_shared;
} kgen_entry;

static inline int kgen_require(kgen_call *call, int64_t holds, const char *message) {
    if (!holds && !call->error) call->error = message;
    return holds != 0;
}

// ---- Formulas. Division rounds down, and whatever C leaves undefined refuses the call.

static inline int kgen_fits(kgen_call *call, int fits) { return kgen_require(call, fits, "these sizes are too large"); }

static inline int64_t kgen_address(const void *pointer) { return (int64_t)(intptr_t)pointer; }

static inline int64_t kgen_min(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t kgen_max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t kgen_add(kgen_call *call, int64_t a, int64_t b) {
    return kgen_fits(call, b < 0 ? a >= INT64_MIN - b : a <= INT64_MAX - b) ? a + b : 0;
}

static inline int64_t kgen_sub(kgen_call *call, int64_t a, int64_t b) {
    return kgen_fits(call, b < 0 ? a <= INT64_MAX + b : a >= INT64_MIN + b) ? a - b : 0;
}

static inline int64_t kgen_mul(kgen_call *call, int64_t a, int64_t b) {
    const double estimate = (double)a * (double)b;
    return kgen_fits(call, -9.2e18 < estimate && estimate < 9.2e18) ? a * b : 0;
}

static inline int kgen_divides(kgen_call *call, int64_t a, int64_t b) {
    return kgen_require(call, b != 0, "at these sizes a formula divides by zero") && kgen_fits(call, a != INT64_MIN);
}

static inline int64_t kgen_div(kgen_call *call, int64_t a, int64_t b) {
    return kgen_divides(call, a, b) ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

static inline int64_t kgen_cdiv(kgen_call *call, int64_t a, int64_t b) {
    return kgen_divides(call, a, b) ? a / b + (a % b != 0 && (a < 0) == (b < 0)) : 0;
}

static inline int64_t kgen_mod(kgen_call *call, int64_t a, int64_t b) {
    return kgen_divides(call, a, b) ? a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0) : 0;
}

static inline int64_t kgen_pow2(kgen_call *call, int64_t a) {
    int64_t power = 1;
    while (power < a && kgen_fits(call, power <= INT64_MAX / 2)) power *= 2;
    return power;
}

// ---- Parameters, written into the block that the driver takes.

static inline void kgen_put_i64(kgen_call *call, char *at, int64_t value) {
    (void)call;
    memcpy(at, &value, sizeof value);
}

static inline void kgen_put_pointer(kgen_call *call, char *at, int64_t address) { kgen_put_i64(call, at, address); }

static inline void kgen_put_i32(kgen_call *call, char *at, int64_t value) {
    const int32_t narrow = (int32_t)value;
    if (kgen_fits(call, narrow == value)) memcpy(at, &narrow, sizeof narrow);
}

static inline void kgen_put_u32(kgen_call *call, char *at, int64_t value) {
    const uint32_t narrow = (uint32_t)value;
    if (kgen_fits(call, narrow == value)) memcpy(at, &narrow, sizeof narrow);
}

static inline void kgen_put_f64(kgen_call *call, char *at, double value) {
    (void)call;
    memcpy(at, &value, sizeof value);
}

static inline void kgen_put_f32(kgen_call *call, char *at, float value) {
    (void)call;
    memcpy(at, &value, sizeof value);
}

// Rounds to the nearest 16-bit float that has this many bits of fraction, with ties to even.
static inline void kgen_put_narrow(char *at, float value, int fraction) {
    const int64_t bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int64_t magnitude = bits & 0x7fffffff, field = magnitude >> 23;
    const int64_t significand = (magnitude & 0x7fffff) | (field ? 0x800000 : 0);
    const int64_t exponent = kgen_max(field, 1) - 127 + bias;
    const int64_t dropped = kgen_min(23 - fraction + kgen_max(1 - exponent, 0), 31);
    const int64_t kept = (significand + ((int64_t)1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped;
    const int64_t rounded = kgen_min((kgen_max(exponent - 1, 0) << fraction) + kept, infinity);
    const uint16_t narrow = (uint16_t)((bits >> 16 & 0x8000) | (magnitude > 0x7f800000 ? 0x7fff : rounded));
    memcpy(at, &narrow, sizeof narrow);
}

static inline void kgen_put_f16(kgen_call *call, char *at, float value) {
    (void)call;
    kgen_put_narrow(at, value, 10);
}

static inline void kgen_put_bf16(kgen_call *call, char *at, float value) {
    (void)call;
    kgen_put_narrow(at, value, 7);
}

// ---- The steps of a call.

static inline kgen_call kgen_begin(kgen_pass pass, void *const *functions, void *stream, void *workspace, size_t size) {
    const int64_t room = size > (uint64_t)INT64_MAX ? INT64_MAX : (int64_t)size;
    const kgen_call call = {pass, 0, 0, NULL, functions, stream, kgen_address(workspace), room, 0};
    return call;
}

// The address of the next part of the workspace.
static inline int64_t kgen_reserve(kgen_call *call, int64_t bytes) {
    const int64_t address = kgen_add(call, call->workspace, call->workspace_used);
    const int64_t units = kgen_cdiv(call, bytes, {{ alignment }});
    kgen_require(call, bytes >= 0, "at these sizes a workspace is negative");
    call->workspace_used = kgen_add(call, call->workspace_used, kgen_mul(call, units, {{ alignment }}));
    return address;
}

static inline void kgen_check_arrays(kgen_call *call, const kgen_array *arrays, size_t count) {
    for (const kgen_array *a = arrays; a < arrays + count; a++) {
        if (a->bytes == 0) continue;
        kgen_require(call, a->address != 0 && a->address % a->alignment == 0, a->if_misplaced);
        for (const kgen_array *b = arrays; a->if_overlapping && b < arrays + count; b++) {
            const int64_t gap = kgen_sub(call, b->address, a->address);
            kgen_require(call, a == b || b->bytes == 0 || gap >= a->bytes || gap <= -b->bytes, a->if_overlapping);
        }
    }
}

static inline int kgen_is_empty(const kgen_geometry *g) {
    return !(g->grid[0] && g->grid[1] && g->grid[2] && g->block[0] && g->block[1] && g->block[2]);
}

// Whether to launch now. A launch with a zero in its grid or block is skipped.
static inline int kgen_is_due(kgen_call *call, const kgen_geometry *geometry, const int64_t *largest_grid) {
    if (kgen_is_empty(geometry)) return 0;
    int fits = 0 <= geometry->shared_bytes && geometry->shared_bytes <= INT32_MAX;
    for (int axis = 0; axis < 3; axis++) {
        const int64_t blocks = geometry->grid[axis], threads = geometry->block[axis];
        fits = fits && 0 < blocks && blocks <= largest_grid[axis] && 0 < threads && threads <= 1024;
    }
    kgen_require(call, fits, "at these sizes a launch is larger than the GPU allows");
    return call->pass == KGEN_LAUNCHING && !call->error && !call->skips;
}
