// What the tests use of HIP, without its headers.
#define DEVICE __attribute__((device))
#define KERNEL extern "C" __attribute__((global)) void
#define SHARED __attribute__((shared))
#define CALLED DEVICE __attribute__((noinline))
#define INLINE static DEVICE inline __attribute__((always_inline))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define THREADS __builtin_amdgcn_workgroup_size_x()
#define INDEX (BLOCK * THREADS + THREAD)

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long;
using u64 = unsigned long;
using f16 = _Float16;
using bf16 = __bf16;
using f32 = float;
using f64 = double;
template <class T, int N> using vec = T __attribute__((ext_vector_type(N)));

INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
