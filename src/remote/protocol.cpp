#include "remote/protocol.h"

#include <bit>

#include "kiln/staged_arguments.h"

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Remark, message, file, line, column, excerpt)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Diagnostic, kind, error, notes)

namespace remote {

static_assert(std::endian::native == std::endian::little);
using Length = std::array<char, sizeof(std::uint64_t)>;

void Channel::send(Record message) {
  const std::string bytes = encode_record(std::move(message));
  const auto length = std::bit_cast<Length>(std::uint64_t{bytes.size()});
  write(std::string(length.data(), length.size()) + bytes);
}

Record Channel::receive() {
  Length length_bytes{};
  read(length_bytes);
  const auto length = std::bit_cast<std::uint64_t>(length_bytes);
  check_record(length <= max_message_bytes, "a message is longer than 2 GB");
  // Grow the buffer as bytes arrive, so that a corrupt length cannot cause a large allocation.
  std::string bytes;
  for (std::size_t start = 0; start < length; start = bytes.size()) {
    bytes.resize(std::min<std::size_t>(length, (2 * start) + (1 << 16)));
    read(std::span(bytes).subspan(start));
  }
  return decode_record(bytes);
}

StagingBuffer::StagingBuffer(const ArrayView& view) : contents_(get_minimal_copy_view(view)) {
  contents_.read_only = false;
  if (contents_.gpu_index || !contents_.is_row_major())
    dense_copy_.emplace(std::span<const std::int64_t>(contents_.shape).first(contents_.rank), contents_.dtype,
                        Device("cpu"));
}

void StagingBuffer::copy_from_array(Host* host) const {
  if (dense_copy_) dense_copy_->copy_from(contents_, host);
}

void StagingBuffer::copy_to_array(Host* host) const {
  if (dense_copy_) dense_copy_->copy_to(contents_, host);
}

std::span<char> StagingBuffer::bytes() const {
  return {static_cast<char*>(dense_copy_ ? dense_copy_->view().data : contents_.data),
          static_cast<std::size_t>(contents_.size() * get_dtype_size(contents_.dtype))};
}

Record serialize_error(const std::exception& error) {
  const auto* kiln_error = dynamic_cast<const Error*>(&error);
  return {{"class", kiln_error != nullptr ? get_error_class_name(*kiln_error) : "Error"},
          {"diagnostic", kiln_error != nullptr ? kiln_error->diagnostic() : Diagnostic{"internal", {error.what()}}}};
}

void throw_remote_error(const Record& error) {
  const Diagnostic diagnostic = error.at("diagnostic");
  const std::string error_class = error.at("class");
  if (error_class == "CompileError") throw CompileError(diagnostic);
  if (error_class == "LaunchError") throw LaunchError(diagnostic);
  if (error_class == "KernelError") throw KernelError(diagnostic);
  if (error_class == "ScheduleError") throw ScheduleError(diagnostic);
  throw Error(diagnostic);
}

}  // namespace remote
}  // namespace kiln
