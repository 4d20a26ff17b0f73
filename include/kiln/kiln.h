// All of Kiln's C++ API.
#pragma once

#include "kiln/benchmark.h"
#include "kiln/binding.h"
#include "kiln/device.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/format.h"
#include "kiln/host_program.h"
#include "kiln/kernel.h"
#include "kiln/memory.h"
#include "kiln/module.h"
#include "kiln/ops.h"
#include "kiln/remote.h"
#include "kiln/schedule.h"
#include "kiln/tensor.h"
#include "kiln/tensor_map.h"
#include "kiln/vta.h"
