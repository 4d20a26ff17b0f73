/* Types shared by the C API and by ahead-of-time compiled kernels, which link only -lkiln_runtime and -lm. */
#pragma once
// NOLINTBEGIN(readability-identifier-naming,modernize-use-using)

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The result of a call. The `kiln` command uses the same values as exit codes. */
typedef enum kiln_status {
  KILN_OK = 0,
  KILN_KERNEL_ERROR = 1,  /* The kernel failed at run time. */
  KILN_LAUNCH_ERROR = 2,  /* An argument or file is invalid, or a limit is exceeded. Nothing has run. */
  KILN_COMPILE_ERROR = 3, /* The source is invalid, or a schedule primitive was rejected. */
  KILN_OTHER_ERROR = 4
} kiln_status;

/* Returns the message of the most recent error on this thread. It is valid until the next error. */
const char* kiln_last_error(void);

/* The element type of an array. */
typedef enum kiln_dtype {
  KILN_BOOL,
  KILN_INT8,
  KILN_INT16,
  KILN_INT32,
  KILN_INT64,
  KILN_UINT8,
  KILN_UINT16,
  KILN_UINT32,
  KILN_UINT64,
  KILN_FLOAT16,
  KILN_BFLOAT16,
  KILN_FLOAT32,
  KILN_FLOAT64
} kiln_dtype;

/* A non-owning view of an array. `dtype` is a `kiln_dtype`. The fields after `shape` may be left zero. */
typedef struct kiln_array {
  void* data;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In bytes. Null for row-major. */
  int32_t place;          /* The device: 0 for host memory, and n + 1 for "cuda:n". */
  int32_t read_only;
} kiln_array;

/* The dimensions of a launch. `shared_bytes` is the dynamic shared memory per block. */
typedef struct kiln_grid {
  int64_t blocks[3];  /* Block counts. Use 1 for an unused axis; 0 launches nothing. */
  int64_t threads[3]; /* Threads per block. All zero for a kernel that does not use threads. */
  int64_t shared_bytes;
} kiln_grid;

/* Returns a grid of `x` by `y` by `z` blocks, for a kernel that does not use threads. */
static inline kiln_grid kiln_blocks(int64_t x, int64_t y, int64_t z) {
  const kiln_grid grid = {{x, y, z}, {0, 0, 0}, 0};
  return grid;
}

/* Used by the headers that `kiln compile` generates. Each of `arguments` points to a `kiln_array` or a scalar. */
typedef struct kiln_prebuilt kiln_prebuilt;
kiln_status kiln_launch_prebuilt(kiln_prebuilt* code, const kiln_grid* grid, const void* const* arguments);

#ifdef __cplusplus
/* For a `catch` block. Returns the status of the current exception, and stores its message for `kiln_last_error`. */
kiln_status kiln_record_current_exception() noexcept;
}
#endif
// NOLINTEND(readability-identifier-naming,modernize-use-using)
