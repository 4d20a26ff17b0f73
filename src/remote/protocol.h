// The protocol between a client and `kiln serve`. The server first sends the greeting. Each message is then its length,
// in eight little-endian bytes, and a record, followed by the bytes of the arrays that it lists. The reply to a request
// is any number of {"alive"} and {"print"} messages, and then a {"result"} or an {"error"}.
#pragma once

#include "kiln/memory.h"
#include "support/records.h"

namespace kiln::remote {

inline constexpr std::string_view greeting = "kiln serve, protocol ";
inline constexpr char protocol_version = '1';
inline constexpr std::uint64_t max_message_bytes = std::uint64_t{1} << 31;

/// A byte stream. `read` and `write` transfer all of `bytes`, or throw.

class Channel {
 public:
  virtual ~Channel() = default;
  virtual void read(std::span<char> bytes) = 0;
  virtual void write(std::span<const char> bytes) = 0;

  void send(Record message);
  Record receive();
};

/// An array's contents as the contiguous host bytes that are transferred.
class StagingBuffer {
 public:
  explicit StagingBuffer(const ArrayView& view);

  void copy_from_array(Host* host) const;
  void copy_to_array(Host* host) const;
  [[nodiscard]] std::span<char> bytes() const;

 private:
  ArrayView contents_;
  std::optional<Array> dense_copy_;  ///< Nullopt if the contents are already row-major on the host.
};

Record serialize_error(const std::exception& error);
[[noreturn]] void throw_remote_error(const Record& error);

}  // namespace kiln::remote
