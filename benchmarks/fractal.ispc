// Renders one row of an image of examples/fractal.py.
export void render(uniform float pixels[], uniform int width, uniform int height, uniform int row, uniform bool is_julia) {
  foreach (column = 0 ... width) {
    float u = (float)column / width, v = (float)row / height;
    float x = is_julia ? 4.0f * u - 2.0f : 0.0f, y = is_julia ? 2.0f * v - 1.0f : 0.0f;
    float cx = is_julia ? -0.8f : 3.5f * u - 2.5f, cy = is_julia ? 0.156f : 2.0f * v - 1.0f;
    int step;
    for (step = 0; step < 1000; ++step) {
      if (x * x + y * y > 4.0f) break;
      float next_x = x * x - y * y + cx;
      unmasked {
        y = 2.0f * x * y + cy;
        x = next_x;
      }
    }
    float intensity = step == 1000 ? 0.0f : sqrt(step / 1000.0f);
    int offset = 4 * (row * width + column);
    pixels[offset] = min(1.0f, 6.0f * intensity * intensity);
    pixels[offset + 1] = min(1.0f, 1.8f * intensity);
    pixels[offset + 2] = min(1.0f, 3.2f * intensity * (1.0f - intensity));
    pixels[offset + 3] = 1.0f;
  }
}
