/* Kiln's C API, for C and for languages with a C foreign function interface. Link with -lkiln -lkiln_runtime. The C++
 * headers document each operation in more detail.
 *
 * On failure a function returns null or an error status, and `kiln_last_error` returns the message. A function that
 * receives such a null handle also fails and preserves the message, so a chain of calls needs only one check. All
 * strings are UTF-8. */
#pragma once
// NOLINTBEGIN(readability-identifier-naming,modernize-use-using)

#include "kiln/c_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An opaque handle to a kernel, function, compiled program, module, device, allocation, term or tensor. Handles may be
 * released in any order. */
typedef struct kiln_object kiln_object;
/* Releases a handle that a function of this API returned. */
void kiln_release(kiln_object* object);

/* Selects which fields of a `kiln_argument` hold its value. */
typedef enum kiln_argument_kind {
  KILN_ARRAY,    /* `pointer` points to a `kiln_array`. */
  KILN_INTEGER,  /* The value is in `integer`. */
  KILN_REAL,     /* The value is in `real`. */
  KILN_CONSTANT, /* `pointer` points to a kernel-language expression, such as "[5, 104]" or "None". */
  KILN_STRUCT    /* For CUDA C++ kernels: `pointer` points to a struct whose size in bytes is `integer`. */
} kiln_argument_kind;

/* One argument of a kernel. `kind` is a `kiln_argument_kind`. */
typedef struct kiln_argument {
  int32_t kind;
  const void* pointer;
  int64_t integer;
  double real;
} kiln_argument;

/* Parses `text` and returns the kernel `name`, or the last function if `name` is null. Diagnostics use `file` as the
 * file name. */
kiln_object* kiln_parse(const char* text, const char* file, const char* name);
/* Type-checks `kernel` for the dtypes, ranks and constants of the `count` arguments, and returns the function. */
kiln_object* kiln_specialize(kiln_object* kernel, const kiln_argument* arguments, int count);
/* Returns `func` transformed by schedule primitives, one per line, such as `outer, inner = s.split("i", 32)`. The lines
 * may refer to the `count` `tensors` by name, as in `y.axis[0]`. */
kiln_object* kiln_schedule(kiln_object* func, const char* steps, kiln_object* const* tensors, int count);
/* Runs `kernel` with `count` arguments. A null `grid` launches one block. */
kiln_status kiln_launch(kiln_object* kernel, const kiln_grid* grid, const kiln_argument* arguments, int count);
/* Returns `func` as kernel language if `target` is null, and otherwise as the generated code for `target`. The string
 * is valid until the next call of this function on the same thread. */
const char* kiln_text(kiln_object* func, const char* target);

/* Compiles the CUDA C++ source `text` to object code. A nonzero `lto` enables link-time optimization. */
kiln_object* kiln_compile_cuda(const char* text, const char* file, int lto);
/* Links `count` functions and compiled programs into a module. */
kiln_object* kiln_link(kiln_object* const* parts, int count);
/* Like `kiln_link`, and also compiles the functions for the device named `target`, or the current device if null. */
kiln_object* kiln_build(kiln_object* const* parts, int count, const char* target);
/* Writes `module` to the file at `path`. */
kiln_status kiln_save(kiln_object* module, const char* path);
/* Loads the module saved at `path`. `device` may be null. */
kiln_object* kiln_load(const char* path, kiln_object* device);
/* Returns the kernel `name` of `module`. */
kiln_object* kiln_get_kernel(kiln_object* module, const char* name);

/* Returns the device `name`, such as "cpu" or "cuda:0". A nonzero `check` enables the race and bounds checker. */
kiln_object* kiln_device(const char* name, int check);
/* Makes `device` the current device of this thread until the matching `kiln_exit`. */
kiln_status kiln_enter(kiln_object* device);
kiln_status kiln_exit(void);
/* Waits for all work launched on `device`. */
kiln_status kiln_synchronize(kiln_object* device);
/* Stores the simulator counter `name` of `device` in `*value`. */
kiln_status kiln_statistic(kiln_object* device, const char* name, int64_t* value);
/* Writes the timeline of an accelerator's launches to `path`: SVG if it ends in ".svg", and Perfetto JSON otherwise. */
kiln_status kiln_save_trace(kiln_object* device, const char* path);
/* Allocates row-major memory for `array` on `device` and sets its `data` and `place`. The result owns the memory. */
kiln_object* kiln_allocate(kiln_object* device, kiln_array* array);
/* Copies the elements of the second array to the first. The shapes must be equal. */
kiln_status kiln_copy(const kiln_array* to, const kiln_array* from);

/* Tensor expressions. A shape or an index is an array of terms. */

/* These return a term for an integer constant, a float constant, and a symbolic extent called `name`. */
kiln_object* kiln_integer(int64_t value);
kiln_object* kiln_real(double value);
kiln_object* kiln_extent(const char* name);
/* Applies `function` to `count` operands. It is an operator such as "+", an element-wise function such as "exp", or the
 * name of a dtype to convert to. */
kiln_object* kiln_evaluate(const char* function, kiln_object* const* operands, int count);
/* Returns a reduction index that ranges over [0, extent). */
kiln_object* kiln_reduce_axis(kiln_object* extent, const char* name);
/* Reduces `value` over `count` reduction indices. `reduction` is "sum", "prod", "max" or "min". */
kiln_object* kiln_reduce(const char* reduction, kiln_object* value, kiln_object* const* axes, int count);
/* Returns an input tensor. `dtype` is a `kiln_dtype`. */
kiln_object* kiln_placeholder(kiln_object* const* shape, int rank, int32_t dtype, const char* name);
/* Returns the term for the element of `tensor` at `indices`. */
kiln_object* kiln_element(kiln_object* tensor, kiln_object* const* indices, int rank);
/* A callback that defines one element. It borrows `indices` and returns a new term, which Kiln releases. */
typedef kiln_object* (*kiln_formula)(kiln_object* const* indices, void* context);
/* Returns a tensor whose elements `formula` defines. `context` is passed to `formula`. */
kiln_object* kiln_compute(kiln_object* const* shape, int rank, kiln_formula formula, void* context, const char* name);
/* Returns `tensor` padded with zeros. `before` and `after` hold one element count per axis. */
kiln_object* kiln_pad(kiln_object* tensor, const int64_t* before, const int64_t* after, const char* name);
/* Returns the function whose parameters are the `count` `tensors`. It reads the placeholders and writes the others. */
kiln_object* kiln_func(kiln_object* const* tensors, int count, const char* name);

#ifdef __cplusplus
}
#endif
// NOLINTEND(readability-identifier-naming,modernize-use-using)
