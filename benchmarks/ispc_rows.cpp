// Distributes the rows of fractal.ispc over the cores with OpenMP.
extern "C" void render(float* pixels, int width, int height, int row, bool is_julia);

extern "C" void render_all(float* pixels, int width, int height, bool is_julia) {
#pragma omp parallel for schedule(dynamic)
  for (int row = 0; row < height; ++row) render(pixels, width, height, row, is_julia);
}
