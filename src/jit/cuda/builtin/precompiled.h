// The precompiled header that precedes a unit that needs no installed header. Everything that has a template or a named
// parameter is here, where the unit's own macros cannot affect it.
#pragma once

#include "complex.h"
#include "device_library.h"
#include "runtime_types.h"
#include "std_templates.h"
