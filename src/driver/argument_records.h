// Serialization of a launch's arguments.
#pragma once

#include "driver/launch_device.h"
#include "support/records.h"

namespace kiln {

/// A function is serialized as an opaque description, not as code.
void to_json(Record& record, const Constant& constant);
void from_json(const Record& record, Constant& constant);

/// Serializes the dtype, shape and strides. A deserialized view has a null address and spans at most 2**48 bytes.
void to_json(Record& record, const ArrayView& view);
void from_json(const Record& record, ArrayView& view);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceSettings, name, check, machine)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Grid, blocks, threads, shared_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Parameter, name, keyword_only, default_value, read, written)

}  // namespace kiln
