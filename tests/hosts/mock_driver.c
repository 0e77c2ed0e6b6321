// A driver that computes nothing, and tells the test of each launch. It is compiled against the vendor's own header.

#include <stdlib.h>
#include <string.h>

void (*mock_on_launch)(const char *entry, const unsigned *geometry, void *stream, const void *parameters, size_t bytes);
const void *mock_code;
int mock_modules;
int mock_calls_until_failure;  // 0 for never.

enum { FAILURE = 1, FIXED_SHARED = 1024, USUAL_SHARED = 48 * 1024, MOST_SHARED = 227 * 1024 };

typedef struct {
    const char *name;
    unsigned shared_limit;
} Function;

static int fails(void) { return mock_calls_until_failure && !--mock_calls_until_failure; }

static int load(void *module, const void *code) {
    if (fails()) return FAILURE;
    *(const void **)module = mock_code = code;
    mock_modules++;
    return 0;
}

static int find(void *found, const char *name, unsigned shared_limit) {
    if (fails()) return FAILURE;
    Function *function = *(Function **)found = malloc(sizeof *function);
    *function = (Function){name, shared_limit};
    return 0;
}

static int launch(const Function *function, const unsigned *geometry, void *stream, void *parameters, size_t bytes) {
    if (fails() || geometry[6] > function->shared_limit) return FAILURE;
    if (mock_on_launch) mock_on_launch(function->name, geometry, stream, parameters, bytes);
    return 0;
}

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

const char *hipGetErrorName(hipError_t error) { return "MOCK_FAILURE"; }
hipError_t hipModuleLoadData(hipModule_t *module, const void *code) { return load(module, code); }
hipError_t hipModuleUnload(hipModule_t module) { return mock_modules--, 0; }
hipError_t hipModuleGetFunction(hipFunction_t *f, hipModule_t module, const char *name) { return find(f, name, ~0u); }

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                                 unsigned shared, hipStream_t stream, void **parameters, void **extra) {
    if (parameters || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE ||
        extra[4] != HIP_LAUNCH_PARAM_END)
        return FAILURE;
    return launch((Function *)f, (unsigned[8]){x, y, z, i, j, k, shared}, stream, extra[1], *(size_t *)extra[3]);
}

#else
#include <cuda.h>

CUresult cuGetErrorName(CUresult error, const char **name) { return *name = "MOCK_FAILURE", 0; }
CUresult cuModuleLoadData(CUmodule *module, const void *code) { return load(module, code); }
CUresult cuModuleUnload(CUmodule module) { return mock_modules--, 0; }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) { return find(f, name, USUAL_SHARED); }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) { return *value = MOST_SHARED, 0; }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction f) { return *value = FIXED_SHARED, 0; }

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value) {
    ((Function *)f)->shared_limit = MOST_SHARED;
    return which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value != MOST_SHARED - FIXED_SHARED;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **parameters, void **extra) {
    const int overlaps = c->numAttrs && c->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                         c->attrs->value.programmaticStreamSerializationAllowed;
    const unsigned geometry[] = {c->gridDimX,  c->gridDimY,  c->gridDimZ,       c->blockDimX,
                                 c->blockDimY, c->blockDimZ, c->sharedMemBytes, overlaps};
    return extra ? FAILURE : launch((Function *)f, geometry, c->hStream, parameters, 0);
}

// A map's words are the address, its codes, and then each dimension's size, stride and side.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    cuuint64_t words[16] = {(cuuint64_t)address, type | swizzle << 8 | promotion << 16}, *word = words + 2;
    if ((size_t)map % 64 || (size_t)address % 16 || interleave || fill) return FAILURE;
    for (cuuint32_t i = 0; i < rank; i++) {
        if (!sizes[i] || steps[i] != 1 || (i && strides[i - 1] % 16)) return FAILURE;
        *word++ = sizes[i];
        if (i) *word++ = strides[i - 1];
        *word++ = box[i];
    }
    return memcpy(map, words, sizeof words), 0;
}

// What the examples need besides.
CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = NULL, 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuMemAlloc(CUdeviceptr *to, size_t bytes) { return *to = ((CUdeviceptr)calloc(bytes + 256, 1) | 255) + 1, 0; }
CUresult cuMemFree(CUdeviceptr address) { return 0; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return memcpy((void *)to, from, bytes), 0; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return memcpy(to, (void *)from, bytes), 0; }
#endif
