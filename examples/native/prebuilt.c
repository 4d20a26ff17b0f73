/* Calls a kernel that `kiln compile` compiled ahead of time to an object file and a header. */
#include <math.h>
#include <stdio.h>

#include "softmax.h"

int main(void) {
  float values[2][2] = {{0, logf(3)}, {7, 7}};
  float result[2][2];
  const int64_t shape[] = {2, 2};
  const kiln_array x = {values, KILN_FLOAT32, 2, shape};
  const kiln_array y = {result, KILN_FLOAT32, 2, shape};

  if (softmax(kiln_blocks(1, 1, 1), &x, &y) != KILN_OK) return puts(kiln_last_error()), 1;
  if (!(fabs(result[0][1] - 0.75) < 1e-6) || result[1][0] != 0.5) return puts("wrong softmax result"), 1;
  puts("prebuilt softmax: correct");
}
