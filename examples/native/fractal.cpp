// Compiles a library's CUDA kernel once, links it with each of two device functions, and writes PGM images.
#include <kiln/kiln.h>

#include <complex>
#include <cstdio>
#include <fstream>

constexpr const char* library_source = R"(
extern __device__ int escape_time(float u, float v);

__global__ void render(unsigned char* pixels, int width, int height) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (column >= width || row >= height) return;
  const int steps = escape_time((float)column / width, (float)row / height);
  pixels[row * width + column] = steps == 1000 ? 0 : fminf(255.0f, 16.0f * sqrtf(steps));
})";

constexpr const char* fractal_source = R"(
__device__ int escape_time(float u, float v) {
  float START;
  int steps = 0;
  for (; steps < 1000 && x * x + y * y <= 4.0f; ++steps) {
    const float next_x = x * x - y * y + cx;
    y = 2.0f * x * y + cy;
    x = next_x;
  }
  return steps;
})";

/// Computes a pixel on the host. Returns nothing after 20 iterations, because a longer orbit may be chaotic.
std::optional<int> compute_shade(std::complex<float> z, std::complex<float> c) {
  for (int steps = 0; steps < 20; ++steps, z = (z * z) + c) {
    if (std::norm(z) > 4) return static_cast<int>(16 * std::sqrt(steps));
  }
  return std::nullopt;
}

int main() {
  constexpr std::int64_t width = 1024;
  constexpr std::int64_t height = 512;
  const std::map<std::string, std::string> initializers{
      {"mandelbrot", "x = 0, y = 0, cx = 3.5f * u - 2.5f, cy = 2 * v - 1"},
      {"julia", "x = 4 * u - 2, y = 2 * v - 1, cx = -0.8f, cy = 0.156f"}};

  const kiln::ObjectCode renderer = kiln::Program({library_source}).compile();
  const kiln::Array pixels({height, width}, kiln::DType::UInt8);
  for (const auto& [name, initializer] : initializers) {
    const kiln::Module module =
        kiln::link({renderer, kiln::Program({fractal_source, "art.cu", {{"START", initializer}}}).compile()});
    const auto render = module.get_kernel("render")[kiln::Grid(width / 16, height / 16).of({16, 16})];
    const kiln::Timing timing = kiln::benchmark([&] { render(pixels, width, height); });

    std::vector<std::uint8_t> bytes(width * height);
    pixels.copy_to({bytes.data(), {height, width}});
    for (int column = 0; column < width; ++column) {
      const float u = static_cast<float>(column) / width;
      const auto expected = name == "julia" ? compute_shade({(4 * u) - 2, -0.5}, {-0.8, 0.156})
                                            : compute_shade(0, {(3.5F * u) - 2.5F, -0.5});
      if (expected && bytes[(height / 4 * width) + column] != expected) return std::puts("wrong pixel value"), 1;
    }
    std::ofstream(name + ".pgm", std::ios::binary) << "P5 1024 512 255\n" << std::string(bytes.begin(), bytes.end());
    std::printf("%s.pgm: correct, %.1f ms per image\n", name.c_str(), 1e3 * timing.median);
  }
}
