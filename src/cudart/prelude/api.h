// The CUDA runtime API on the CPU. Every operation completes before its call returns, which is a valid order for
// streams. A function that is not defined here is an undefined reference when the program is linked.
#pragma once

#include "blas.h"
#include "devices.h"
#include "driver.h"
#include "launches.h"
#include "memory.h"
#include "streams.h"
#include "textures.h"
