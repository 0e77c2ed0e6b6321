#include <cuda.h>

static inline const char *kgen_cuda_error(CUresult status) {
    const char *name = NULL;
    if (status == CUDA_SUCCESS) return NULL;
    return cuGetErrorName(status, &name) == CUDA_SUCCESS ? name : "CUDA_ERROR_UNKNOWN";
}

// A kernel gets much dynamic shared memory only if it has asked. Asking for all of it, once, lets threads share it.
static inline CUresult kgen_cuda_allow_shared(CUfunction function) {
    CUdevice device = 0;
    int limit = 0, fixed = 0;
    CUresult status = cuCtxGetDevice(&device);
    if (!status) status = cuDeviceGetAttribute(&limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    if (!status) status = cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    if (status || limit <= 48 * 1024) return status;  // Before sm_70 there is no more to ask for.
    return cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit - fixed);
}

static inline const char *kgen_cuda_load(CUmodule *module, const void *code) {
    return kgen_cuda_error(cuModuleLoadData(module, code));
}

static inline const char *kgen_cuda_find(CUmodule module, const kgen_entry *entry, void **found) {
    CUfunction function = NULL;
    CUresult status = cuModuleGetFunction(&function, module, entry->name);
    if (!status && entry->has_dynamic_shared) status = kgen_cuda_allow_shared(function);
    *found = function;
    return kgen_cuda_error(status);
}

static inline void kgen_cuda_unload(CUmodule module) { (void)cuModuleUnload(module); }

typedef struct {
    int64_t address, sizes[5], strides[4];
    cuuint32_t rank, box[5];
    int type, swizzle, promotion;
} kgen_tensor;

static inline void kgen_put_tensor_map(kgen_call *call, char *at, const kgen_geometry *g, const kgen_tensor *tensor) {
    char room[2 * sizeof(CUtensorMap)];  // C99 cannot align a variable.
    CUtensorMap *map = (CUtensorMap *)(void *)(room + (0 - (uintptr_t)room) % sizeof *map);
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    cuuint64_t sizes[5], strides[4];
    if (call->pass == KGEN_MEASURING || call->error || kgen_is_empty(g)) return;
    memcpy(sizes, tensor->sizes, sizeof sizes);
    memcpy(strides, tensor->strides, sizeof strides);
    call->error = kgen_cuda_error(cuTensorMapEncodeTiled(
        map, (CUtensorMapDataType)tensor->type, tensor->rank, (void *)(intptr_t)tensor->address, sizes, strides,
        tensor->box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, (CUtensorMapSwizzle)tensor->swizzle,
        (CUtensorMapL2promotion)tensor->promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    if (!call->error) memcpy(at, map, sizeof *map);
}

// The driver is given each parameter apart, since where it puts a tensor map depends on the chip.
static inline void kgen_cuda_launch(kgen_call *call, int entry, const kgen_geometry *g, void **parameters) {
    const int64_t largest_grid[] = {INT32_MAX, 65535, 65535};
    if (!kgen_is_due(call, g, largest_grid)) return;
    CUlaunchAttribute overlap;
    memset(&overlap, 0, sizeof overlap);
    overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config = {
        (unsigned)g->grid[0], (unsigned)g->grid[1], (unsigned)g->grid[2],
        (unsigned)g->block[0], (unsigned)g->block[1], (unsigned)g->block[2],
        (unsigned)g->shared_bytes, (CUstream)call->stream, &overlap, g->overlaps ? 1u : 0u,
    };
    call->error = kgen_cuda_error(cuLaunchKernelEx(&config, (CUfunction)call->functions[entry], parameters, NULL));
}
