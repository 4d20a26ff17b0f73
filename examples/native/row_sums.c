/* Uses the C API to parse, schedule and launch a kernel. */
#include <kiln/c_api.h>
#include <stdio.h>

static const char* const source =
    "def row_sums(x, y, scale):\n"
    "    for i in range(x.shape[0]):\n"
    "        y[i] = 0\n"
    "        for j in range(x.shape[1]):\n"
    "            y[i] += scale * x[i, j]\n";

int main(void) {
  float values[2][3] = {{1, 2, 3}, {4, 5, 6}};
  float sums[2];
  const int64_t shape[] = {2, 3};
  const kiln_array x = {values, KILN_FLOAT32, 2, shape};
  const kiln_array y = {sums, KILN_FLOAT32, 1, shape};
  const kiln_argument arguments[] = {{KILN_ARRAY, &x}, {KILN_ARRAY, &y}, {KILN_REAL, .real = 0.5}};

  kiln_object* kernel = kiln_parse(source, "row_sums.py", NULL);
  kiln_object* func = kiln_specialize(kernel, arguments, 3);
  kiln_object* scheduled = kiln_schedule(func, "s.parallelize('i'); s.vectorize('j')", NULL, 0);
  const kiln_status status = kiln_launch(scheduled, NULL, arguments, 3);
  kiln_release(scheduled);
  kiln_release(func);
  kiln_release(kernel);

  if (status != KILN_OK || sums[0] != 3 || sums[1] != 7.5) return printf("wrong row sums: %s\n", kiln_last_error()), 1;
  puts("row sums: correct");
}
