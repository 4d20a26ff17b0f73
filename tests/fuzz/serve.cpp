// Fuzzes the requests that `kiln serve` receives after it loads a module. The input is either an encoded list of
// requests and raw payloads, or raw bytes.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver/func_records.h"
#include "fuzz.h"
#include "remote/protocol.h"

namespace kiln::fuzz {
namespace {

struct Transcript final : remote::Channel {
  std::string bytes;

  void read(std::span<char> /*bytes*/) override {}
  void write(std::span<const char> data) override { bytes.append(data.begin(), data.end()); }
};

Transcript record_load_request() {
  const Func func = Func::parse(R"(
def first(x: kiln.Var[("a", "b"), "float32", "input"], y: kiln.Var[("c",), "float32", "inout"], n: int):
    y[n] += x[0, 0]
    print(n)
)");
  const Record module{{"platform", nullptr}, {"parts", {save_func(func)}}, {"code", Record::array()}};
  Transcript transcript;
  transcript.send(
      {{"request", "load"}, {"file", add_module_header(encode_record(module))}, {"name", ""}, {"device", nullptr}});
  return transcript;
}

}  // namespace

void try_input(std::string_view input) {
  static const Transcript initial_transcript = record_load_request();
  static const int request_fd = memfd_create("requests", 0);
  static const int reply_fd = open("/dev/null", O_WRONLY);
  Transcript transcript = initial_transcript;
  try {
    for (const Record& message : decode_record(input))
      message.is_string() ? transcript.write(message.get<std::string>()) : transcript.send(message);
  } catch (const Record::exception&) {
    transcript.write(input);
  }
  if (ftruncate(request_fd, 0) != 0 || pwrite(request_fd, transcript.bytes.data(), transcript.bytes.size(), 0) < 0)
    std::abort();
  lseek(request_fd, 0, SEEK_SET);
  const DeviceScope scope(Device("interpreter"));
  serve(request_fd, reply_fd);
}

}  // namespace kiln::fuzz
